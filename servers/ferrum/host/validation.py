"""Checks a request against the rules that its proto states."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from ferrum.api.options.v1.options_pb2 import Rules
from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.client.fields import TIMESTAMP, VALUE, enum_names, map_value, rules_of

# As deep as protobuf reads, so that a request is no different for having stayed in its process.
MAX_DEPTH = 100
_SECONDS = range(-62_135_596_800, 253_402_300_800)


def validate(message: Message, prefix: str = "", depth: int = 0) -> None:
    """Raises InvalidArgumentError, or LimitExceededError for a size, naming the field."""
    given = dict(message.ListFields())
    for field, check in _checks(message.DESCRIPTOR).items():
        if field in given:
            check.whole(given[field], prefix + field.name, depth)
        elif check.rules.required:
            detail = "" if field.has_presence else " and can't be empty"
            raise InvalidArgumentError(
                f"`{prefix}{field.name}` is required{detail}", field=prefix + field.name
            )


def _message(message: Any, path: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        field = path.partition(".")[0]
        raise LimitExceededError(f"`{field}` is nested more than {MAX_DEPTH} deep", field=field)
    if message.DESCRIPTOR.full_name != TIMESTAMP:
        validate(message, f"{path}.", depth)
    elif message.seconds not in _SECONDS or not 0 <= message.nanos < 10**9:
        raise InvalidArgumentError(f"`{path}` must be a time in the years 1 to 9999", field=path)


@cache
def _checks(message: Descriptor) -> dict[FieldDescriptor, "_Check"]:
    return {field: _Check(field, map_value(field), rules_of(field)) for field in message.fields}


@dataclass(frozen=True)
class _Check:
    field: FieldDescriptor
    entry: FieldDescriptor | None
    rules: Rules

    @property
    def _holds_values(self) -> bool:
        held = self.entry and self.entry.message_type
        return held is not None and held.full_name == VALUE

    def whole(self, value: Any, path: str, depth: int) -> None:
        if not self.field.is_repeated:
            self._single(value, path, depth)
            return
        if self.rules.HasField("max_items") and len(value) > self.rules.max_items:
            raise LimitExceededError(
                f"`{path}` has {len(value):,} entries, and the limit is {self.rules.max_items:,}",
                field=path,
            )
        for key, item in value.items() if self.entry else enumerate(value):
            # Keys are paths and names, but for those of free-form data.
            if self.entry and "\0" in str(key) and not self._holds_values:
                raise InvalidArgumentError(
                    f"no key of `{path}` can hold the NUL character", field=path
                )
            # On the wire, a map's entry is a message around the value.
            self._single(item, f"{path}[{key}]", depth + 1 if self.entry else depth)

    def _single(self, value: Any, path: str, depth: int) -> None:
        if isinstance(value, str):
            self._text(value, path)
        elif isinstance(value, Message):
            _message(value, path, depth + 1)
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
