"""A tool call, from any of the shapes in which frameworks write one."""

import json
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ferrum.client import InvalidArgumentError


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    failed: bool = False
    command: str = ""
    edited: Sequence[str] = ()
    """Like `command`, what an importer made of it, which serves for tools that aren't known."""

    @property
    def tool(self) -> str:
        """Without the prefix that an MCP client gives a server's tools."""
        return self.name.rpartition("__")[2] if self.name.startswith("mcp__") else self.name

    @property
    def identity(self) -> Hashable:
        return self.tool, _frozen(self.arguments)


def call_of(given: object) -> Call:
    """From a name, or a mapping or object with `name` and `arguments`, `args` or `input`."""
    if isinstance(given, str):
        return Call(given)
    called = _part(given, "function") or given
    name, arguments = _part(called, "name"), _part(called, "arguments", "args", "input") or {}
    if not name or not isinstance(name, str):
        raise InvalidArgumentError("a tool call needs a `name`")
    if isinstance(arguments, str):
        arguments = _parsed(arguments)
    if not isinstance(arguments, Mapping):
        raise InvalidArgumentError(f"the arguments of {name[:200]} must be an object")
    return Call(name, arguments, bool(_part(given, "failed", "is_error")))


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def _part(given: object, *names: str) -> object:
    parts = (given.get(n) if isinstance(given, Mapping) else getattr(given, n, None) for n in names)
    return next(filter(None, parts), None)


def _parsed(text: str) -> Mapping[str, Any]:
    """OpenAI's arguments are a string of JSON, or for a custom tool any text."""
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": text}


def _frozen(value: object) -> Hashable:
    """Equal as in JSON, where 1 is 1.0 but isn't true."""
    if isinstance(value, Mapping):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, bool):
        return bool, value
    return value if isinstance(value, Hashable) else repr(value)
