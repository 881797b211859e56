"""Which JSON Schemas a host can hold a model to. Any other is asked for in words."""

import json
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ferrum.services.inference.engine import Prompt, Schema

_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


def system_with_schema(prompt: Prompt) -> str:
    request = "Reply with JSON alone, without a code fence. It must satisfy this JSON Schema:"
    return f"{prompt.system}\n\n{request}\n{json.dumps(prompt.schema, ensure_ascii=False)}".lstrip()


def can_be_closed(schema: Schema) -> bool:
    """Whether it keeps its sense when no object may have properties beyond those it lists."""
    parts = list(_parts(schema))
    return all(map(_can_be_closed, parts)) and not _is_recursive(schema)


def is_strict(schema: Schema) -> bool:
    """Whether OpenAI's strict mode takes it as it is."""
    return can_be_closed(schema) and all(map(_is_strict, _parts(schema)))


def _can_be_closed(part: Any) -> bool:
    if not isinstance(part, dict) or len(part.get("allOf", ())) > 1 or "prefixItems" in part:
        return False
    if "$ref" in part:
        return bool(part["$ref"].startswith("#/$defs/"))
    if any(isinstance(one, dict | list) for one in (*part.get("enum", ()), part.get("const"))):
        return False
    if "array" in part.get("type", ()) and "items" not in part:
        return False
    if not _is_object(part):
        return bool(part.keys() & {"type", "enum", "const", "anyOf", "oneOf", "allOf"})
    others = part.get("additionalProperties", not part.get("properties"))
    is_listed = set(part.get("required", ())) <= set(part.get("properties", ()))
    return others is False and is_listed and not part.keys() & {"anyOf", "oneOf", "allOf"}


def _is_strict(part: Schema) -> bool:
    if "$ref" in part:
        return part.keys() <= {"$ref", "$defs"}
    if not part.keys() & {"type", "anyOf"}:
        return False
    is_closed = part.get("additionalProperties") is False
    is_required = set(part.get("required", ())) == set(part.get("properties", ()))
    return part.keys() <= _STRICT_KEYWORDS and (not _is_object(part) or (is_closed and is_required))


def _is_object(part: Schema) -> bool:
    return "object" in part.get("type", ())


def _is_recursive(schema: Schema) -> bool:
    uses = {
        f"#/$defs/{name}": [part["$ref"] for part in _parts(definition) if "$ref" in part]
        for name, definition in schema.get("$defs", {}).items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _parts(schema: Any) -> Iterator[Any]:
    yield schema
    if isinstance(schema, dict):
        inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        inner += [one for key in ("anyOf", "oneOf", "allOf") for one in schema.get(key, ())]
        for part in [*inner, schema["items"]] if "items" in schema else inner:
            yield from _parts(part)
