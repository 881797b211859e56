"""What the readers and writers of messages need to know about a field."""

import re
from functools import cache
from typing import Any

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor

from ferrum.api.options.v1 import options_pb2

VALUE = "ferrum.api.common.v1.Value"
TIMESTAMP = "google.protobuf.Timestamp"


def rules_of(field: FieldDescriptor) -> options_pb2.Rules:
    extensions: Any = field.GetOptions().Extensions
    rules: options_pb2.Rules = extensions[options_pb2.rules]
    return rules


def map_value(field: FieldDescriptor) -> FieldDescriptor | None:
    """The field that describes a map's values, or None if `field` isn't a map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


@cache
def enum_names(enum: EnumDescriptor) -> dict[int, str]:
    """An enum's values as JSON shows them, by number."""
    prefix = f"{snake_case(enum.name)}_"
    return {value.number: value.name.lower().removeprefix(prefix) for value in enum.values}
