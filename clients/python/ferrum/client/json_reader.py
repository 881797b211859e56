"""JSON as messages, with errors that tell a model what to send instead.

Some MCP clients send an object, a list, a number or a boolean as a string of JSON. That is
accepted wherever the field isn't itself a string.
"""

import base64
import difflib
import json
import math
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any, TypeVar, cast

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.common.v1.value_pb2 import Value, ValueList, ValueMap
from ferrum.client.errors import InvalidArgumentError, LimitExceededError
from ferrum.client.fields import TIMESTAMP, VALUE, enum_names, map_value, rules_of

M = TypeVar("M", bound=Message)

# A level of JSON is up to three of protobuf, whose parser stops at 100.
MAX_NESTING = 24

_INT64 = range(-(2**63), 2**63)
_INTEGERS = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_INT64: _INT64,
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}


def from_json(data: Mapping[str, Any], kind: type[M]) -> M:
    """A message from a tool's arguments. Null stands for a field that isn't set.

    Raises:
        InvalidArgumentError: A name is unknown, or a value has the wrong type.
        LimitExceededError: Free-form data is nested too deeply.
    """
    return kind(**_fields(data, cast(Descriptor, kind.DESCRIPTOR), ""))


@cache
def _known(message: Descriptor) -> dict[str, FieldDescriptor]:
    return {field.name: field for field in message.fields if not rules_of(field).grpc_only}


def _fields(data: Mapping[str, Any], message: Descriptor, prefix: str) -> dict[str, Any]:
    known = _known(message)
    for name in data:
        if name not in known:
            close = difflib.get_close_matches(name[:100].lower(), known, n=1)
            hint = f" (did you mean `{close[0]}`?)" if close else ""
            raise InvalidArgumentError(
                f"unknown argument {_shown(prefix + name)}{hint}; "
                f"the arguments are: {', '.join(known) or 'none'}",
                field=(prefix + name).encode(errors="replace").decode(),
            )
    return {
        name: _field(value, known[name], prefix + name)
        for name, value in data.items()
        if value is not None
    }


def _field(value: Any, field: FieldDescriptor, path: str) -> Any:
    if field.is_repeated and (entry := map_value(field)):
        entries = _typed(value, dict, "an object", path)
        return {_text(k, path): _single(v, entry, f"{path}.{k}") for k, v in entries.items()}
    if field.is_repeated:
        items = _typed(value, list, "a list", path)
        return [_single(item, field, f"{path}[{index}]") for index, item in enumerate(items)]
    return _single(value, field, path)


def _single(value: Any, field: FieldDescriptor, path: str) -> Any:
    if field.type == FieldDescriptor.TYPE_STRING:
        return _text(value, path)
    if field.message_type:
        return _message(value, field.message_type, path)
    if field.enum_type:
        return _enum(value, field.enum_type, path)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return _typed(value, bool, "true or false", path)
    if field.type == FieldDescriptor.TYPE_BYTES:
        try:
            return base64.b64decode(_text(value, path), validate=True)
        except ValueError:
            raise _wrong(value, "base64", path) from None
    if field.cpp_type in _INTEGERS:
        return _integer(value, _INTEGERS[field.cpp_type], path)
    return _number(value, path)


def _message(value: Any, message: Descriptor, path: str) -> Any:
    if message.full_name == VALUE:
        return _free_form(value, path)
    if message.full_name == TIMESTAMP:
        return _time(value, path)
    return _fields(_typed(value, dict, "an object", path), message, f"{path}.")


def _time(value: Any, path: str) -> Timestamp:
    """RFC 3339, or any other form of ISO 8601. Without a zone it is in UTC."""
    time = Timestamp()
    text = _text(value, path).strip().upper()
    try:
        try:
            time.FromJsonString(text)
        except ValueError:
            time.FromDatetime(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise _wrong(value, "a time such as 2026-01-31T09:00:00Z, or a date", path) from None
    return time


def _free_form(value: Any, path: str, depth: int = 0) -> Value:
    if depth > MAX_NESTING:
        raise LimitExceededError(
            f"`{path}` is nested more than {MAX_NESTING} levels deep", field=path
        )
    match value:
        case None:
            return Value()
        case bool():
            return Value(bool_value=value)
        case int():
            return Value(int_value=_integer(value, _INT64, path))
        case float():
            return Value(float_value=_number(value, path))
        case list():
            items = [_free_form(item, path, depth + 1) for item in value]
            return Value(list_value=ValueList(values=items))
        case dict():
            entries = {_text(k, path): _free_form(v, path, depth + 1) for k, v in value.items()}
            return Value(map_value=ValueMap(values=entries))
    return Value(string_value=_text(value, path))


def _enum(value: Any, enum: EnumDescriptor, path: str) -> int:
    numbers = {name: number for number, name in enum_names(enum).items()}
    if not isinstance(value, str) or value.lower() not in numbers:
        raise _wrong(value, "one of " + ", ".join(list(numbers)[1:]), path)
    return numbers[value.lower()]


def _integer(value: Any, allowed: range, path: str) -> int:
    number = _typed(value, (int, float), "a whole number", path)
    if isinstance(number, float) and not number.is_integer():
        raise _wrong(value, "a whole number", path)
    if int(number) not in allowed:
        limit = f"at least {allowed[0]:,}" if number < 0 else f"at most {allowed[-1]:,}"
        raise _wrong(value, limit, path)
    return int(number)


def _number(value: Any, path: str) -> float:
    try:
        if math.isfinite(number := float(_typed(value, (int, float), "a number", path))):
            return number
    except OverflowError:
        pass
    raise _wrong(value, "a finite number", path)


def _text(value: Any, path: str) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "a string", path)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(
            f"`{path}` holds half of a Unicode surrogate pair", field=path
        ) from None
    return value


def _typed(value: Any, kind: type | tuple[type, ...], wanted: str, path: str) -> Any:
    parsed = value
    if isinstance(value, str):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            raise _wrong(value, wanted, path) from None
    if not isinstance(parsed, kind) or (isinstance(parsed, bool) and kind is not bool):
        raise _wrong(value, wanted, path)
    return parsed


def _wrong(value: Any, wanted: str, path: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"`{path}` must be {wanted}, not {_shown(value)}", field=path)


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value, default=repr)
    return text if len(text) <= 80 else f"{text[:77]}..."
