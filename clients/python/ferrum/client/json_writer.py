"""Messages as JSON.

Unlike protobuf's own mapping, this keeps the fields' names, writes every number as a number and
enum values in lower case without their prefix, and includes default values.
"""

import base64
from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from ferrum.client.fields import TIMESTAMP, VALUE, enum_names, map_value, rules_of

Writer = Callable[[Any], Any]


def to_json(message: Message) -> dict[str, Any]:
    """A message as tools show it. An unset `optional` field is left out."""
    return {
        name: write(getattr(message, name))
        for name, optional, write in _writers(message.DESCRIPTOR)
        if not optional or message.HasField(name)
    }


@cache
def _writers(message: Descriptor) -> list[tuple[str, bool, Writer]]:
    return [
        (field.name, field.has_presence, _field_writer(field))
        for field in message.fields
        if not rules_of(field).grpc_only
    ]


def _field_writer(field: FieldDescriptor) -> Writer:
    value = map_value(field)
    write = _value_writer(value or field)
    if value:
        return lambda entries: {key: write(entries[key]) for key in sorted(entries)}
    if field.is_repeated:
        return lambda items: [write(item) for item in items]
    return write


def _value_writer(field: FieldDescriptor) -> Writer:
    if field.message_type:
        special: dict[str, Writer] = {
            VALUE: plain_value,
            TIMESTAMP: lambda time: time.ToJsonString(),
        }
        return special.get(field.message_type.full_name, to_json)
    if field.enum_type:
        names = enum_names(field.enum_type)
        # A newer server may send a value that has no name here.
        return lambda number: names.get(number, names[0])
    if field.type == FieldDescriptor.TYPE_BYTES:
        return lambda data: base64.b64encode(data).decode()
    return lambda scalar: scalar


def plain_value(value: Any) -> Any:
    match kind := value.WhichOneof("kind"):
        case None:
            return None
        case "list_value" | "map_value":
            return to_json(getattr(value, kind))["values"]
        case _:
            return getattr(value, kind)
