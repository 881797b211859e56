"""What the engine needs of a language. Another one is a folder with a `Language` in it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit, Problem
from ferrum.services.review.engine.rules import Rule
from ferrum.services.review.engine.source import Source


class Silence(NamedTuple):
    first_line: int
    last_line: int
    names: frozenset[str]
    """Of rules or categories. None at all stands for every rule."""


class Files(Protocol):
    """All of a project's files in one language, those under review among them."""

    @property
    def paths(self) -> Iterable[str]: ...

    def read(self, path: str) -> bytes: ...

    def parse(self, path: str) -> Source: ...


class Checker(Protocol):
    """Lives as long as one review."""

    def check(self, path: str, *, only_security: bool) -> Iterator[Hit | Problem]:
        """All that is wrong in a file, or wherever its data flows."""

    def follow(self, path: str) -> Iterator[Hit | Problem]:
        """For a file that isn't under review: its flows, if they may cross one that is."""


@dataclass(frozen=True, kw_only=True)
class Language:
    suffixes: tuple[str, ...]
    rules: Mapping[str, Rule]
    parse: Callable[[str, bytes], Source]
    checker: Callable[[Files, Iterable[str]], Checker]
    """Takes the paths under review too."""
    comments: tuple[str, ...]
    """The kinds of node."""
    bodies: Callable[[Source], Iterable[Node]]
    """The bodies of functions, in which copies are looked for."""
    secrets: Callable[[Source], Iterable[Node]]
    """What to mask wherever the file is shown."""
    silences: Callable[[Source], Iterable[Silence]]
    """The language's own way to suppress a warning."""
    is_test: Callable[[str], object]
