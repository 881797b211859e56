"""Checks a request against the rules that its proto states."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from ferrum.api.options.v1.options_pb2 import Rules
from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.client.fields import enum_names, map_value, rules_of


def validate(message: Message, prefix: str = "") -> None:
    """Raises InvalidArgumentError, or LimitExceededError for a size, naming the field."""
    given = dict(message.ListFields())
    for field, check in _checks(message.DESCRIPTOR).items():
        if field in given:
            check.whole(given[field], prefix + field.name)
        elif check.rules.required:
            detail = "" if field.has_presence else " and can't be empty"
            raise InvalidArgumentError(
                f"`{prefix}{field.name}` is required{detail}", field=prefix + field.name
            )


@cache
def _checks(message: Descriptor) -> dict[FieldDescriptor, "_Check"]:
    return {field: _Check(field, map_value(field), rules_of(field)) for field in message.fields}


@dataclass(frozen=True)
class _Check:
    field: FieldDescriptor
    entry: FieldDescriptor | None
    rules: Rules

    def whole(self, value: Any, path: str) -> None:
        if not self.field.is_repeated:
            self._single(value, path)
            return
        if self.rules.HasField("max_items") and len(value) > self.rules.max_items:
            raise LimitExceededError(
                f"`{path}` has {len(value):,} entries, and the limit is {self.rules.max_items:,}",
                field=path,
            )
        for key, item in value.items() if self.entry else enumerate(value):
            self._single(item, f"{path}[{key}]")

    def _single(self, value: Any, path: str) -> None:
        if isinstance(value, str):
            self._text(value, path)
        elif isinstance(value, Message):
            validate(value, f"{path}.")
        elif enum := (self.entry or self.field).enum_type:
            if value not in enum_names(enum):
                raise InvalidArgumentError(
                    f"`{path}` is {value}, which is no {enum.name}", field=path
                )
        elif isinstance(value, int | float):
            self._number(value, path)

    def _text(self, text: str, path: str) -> None:
        if self.rules.HasField("max_length") and len(text) > (most := self.rules.max_length):
            raise LimitExceededError(
                f"`{path}` has {len(text):,} characters, and the limit is {most:,}",
                field=path,
            )
        if not self.rules.allow_nul and "\0" in text:
            raise InvalidArgumentError(f"`{path}` can't hold the NUL character", field=path)

    def _number(self, number: float, path: str) -> None:
        if not math.isfinite(number):
            wanted = "a finite number"
        elif self.rules.HasField("minimum") and number < self.rules.minimum:
            wanted = f"at least {self.rules.minimum:,.15g}"
        elif self.rules.HasField("maximum") and number > self.rules.maximum:
            wanted = f"at most {self.rules.maximum:,.15g}"
        else:
            return
        raise InvalidArgumentError(f"`{path}` must be {wanted}, not {number}", field=path)
