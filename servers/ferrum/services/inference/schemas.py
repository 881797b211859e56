"""JSON Schemas: reading a caller's, and holding a reply to one."""

import json
from collections.abc import Iterator
from typing import Any

from ferrum.client import InvalidArgumentError, LimitExceededError, UnavailableError
from ferrum.services.inference.engine import Schema

MAX_DEPTH = 32
MAX_BYTES = 100_000

_MATCH_SECONDS = 0.2


def read(given: object, field: str) -> Schema:
    """From JSON text, or from an object, which has lost the order of its keys on the way."""
    import regex
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError
    from jsonschema.validators import validator_for

    try:
        schema = json.loads(given) if isinstance(given, str) else given
        size = len(json.dumps(schema, allow_nan=False, ensure_ascii=False).encode())
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"`{field}` is not JSON: {error}", field=field) from None
    if not isinstance(schema, dict):
        raise InvalidArgumentError(f"`{field}` must be a JSON Schema object", field=field)
    if size > MAX_BYTES:
        raise LimitExceededError(f"`{field}` is over {MAX_BYTES:,} bytes", field=field)
    for part in _objects(schema, field):
        # Validators and grammar makers would fetch any other.
        for target in (part.get("$ref"), part.get("$dynamicRef")):
            if isinstance(target, str) and not target.startswith("#"):
                message = f"`{field}` refers to {target[:100]}; a $ref must begin with #"
                raise InvalidArgumentError(message, field=field)
    try:
        if not isinstance(schema.get("$schema", ""), str):
            raise SchemaError("$schema must be text")
        # As `check` reads patterns. `re` would refuse JavaScript's \p{L}.
        formats = FormatChecker(())
        formats.checks("regex", raises=regex.error)(_is_pattern)
        validator_for(schema, Draft202012Validator).check_schema(schema, formats)  # type: ignore[call-arg]
    except SchemaError as error:
        message = f"`{field}` is not a JSON Schema: {error.message[:200]}"
        raise InvalidArgumentError(message, field=field) from None
    return schema if isinstance(given, str) else dict(_ordered(schema))


def read_for_output(given: object, field: str) -> Schema:
    schema = read(given, field)
    if any("patternProperties" in part for part in _objects(schema, field)):
        message = f"no model can be held to the patternProperties in `{field}`; list the properties"
        raise InvalidArgumentError(message, field=field)
    return schema


def check(text: str, schema: Schema) -> None:
    """Hosts can ignore a schema, and grammars express only a part of one."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import extend, validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = extend(validator_for(schema, Draft202012Validator), {"pattern": _pattern})  # type: ignore[no-untyped-call]
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
        fault = next(kind(schema, registry=Registry()).iter_errors(value), None)
    except Unresolvable as error:
        message = f"`output_schema` refers to {error.ref}, which it doesn't have"
        raise InvalidArgumentError(message, field="output_schema") from None
    except (ValueError, RecursionError, TimeoutError) as error:
        raise UnavailableError(
            f"the reply isn't JSON that fits `output_schema` ({error})"
        ) from None
    if fault:
        problem = f"{fault.json_path}: {fault.message[:200]}"
        raise UnavailableError(f"the reply doesn't fit `output_schema` ({problem}); try again")


def _is_pattern(value: object) -> bool:
    import regex

    return not isinstance(value, str) or bool(regex.compile(value))


def _pattern(validator: Any, pattern: str, instance: object, schema: Schema) -> Iterator[Exception]:
    """With a time limit, which `re` lacks."""
    import regex
    from jsonschema import ValidationError

    if isinstance(instance, str) and not regex.search(pattern, instance, timeout=_MATCH_SECONDS):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"JSON has no {name}")


def _objects(value: object, field: str, depth: int = 0) -> Iterator[dict[str, Any]]:
    if depth > MAX_DEPTH:
        raise LimitExceededError(f"`{field}` nests more than {MAX_DEPTH} deep", field=field)
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _objects(item, field, depth + 1)


def _ordered(value: Any) -> Any:
    """A model writes properties in the schema's order, so `required` is taken to give that."""
    if isinstance(value, list):
        return [_ordered(item) for item in value]
    if not isinstance(value, dict):
        return value
    ordered = {key: _ordered(value[key]) for key in sorted(value)}
    properties, required = ordered.get("properties"), ordered.get("required")
    if isinstance(properties, dict) and isinstance(required, list):
        first = {key: properties[key] for key in map(str, required) if key in properties}
        ordered["properties"] = first | properties
    return ordered
