"""A call to code that isn't the project's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from tree_sitter import Node

from ferrum.services.review.java.flow.classes import CONSTRUCTOR
from ferrum.services.review.java.flow.machine import Machine
from ferrum.services.review.java.flow.values import CLASS, UNKNOWN, Value

Function = Callable[[Sequence[Value]], Value]


@dataclass(frozen=True)
class Call:
    machine: Machine
    node: Node
    name: str
    """`new` for a constructor, whose receiver is the new object."""
    receiver: Value
    args: Sequence[Value]

    @property
    def is_static(self) -> bool:
        return CLASS in self.receiver.marks or self.name == CONSTRUCTOR

    @property
    def label(self) -> str:
        return f"`new {self.receiver.type}`" if self.name == CONSTRUCTOR else f"`{self.name}`"

    def is_(self, types: str, names: str) -> bool:
        """Both are regular expressions. A type that isn't known is the empty string."""
        return _matches(names, self.name) and _matches(types, self.receiver.type)

    def named(self, names: str) -> bool:
        return _matches(names, self.name)

    def arg(self, position: int) -> Value:
        return self.args[position] if -len(self.args) <= position < len(self.args) else UNKNOWN

    def whole(self, position: int) -> Value:
        return self.machine.state.whole(self.arg(position))

    @property
    def subject(self) -> Value:
        """What it works on: its receiver, or a static method's first argument."""
        return self.whole(0) if self.is_static else self.machine.state.whole(self.receiver)

    def on(self, receiver: Value) -> "Call":
        return replace(self, receiver=receiver)


@lru_cache(maxsize=65536)
def _matches(pattern: str, word: str) -> bool:
    return bool(re.fullmatch(pattern, word))
