"""The runs of one class of characters that every match of a regular expression must contain.

A pattern such as `[0-9a-f]{40}` or `.{120}` has no plain string to look for. But once each byte of
a file is replaced by whether it is in the class, the run is one.
"""

from collections.abc import Iterator
from itertools import groupby

# `re` has no public way to a pattern's tree. The tests check this reading against `re` itself.
from re import _compiler, _parser  # type: ignore[attr-defined, unused-ignore]
from typing import Any

_MAX_RUNS = 3
_MAX_LENGTH = 1000
_CLASSES = (_parser.IN, _parser.ANY, _parser.NOT_LITERAL)
_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)


class Run:
    """At least `length` characters in a row, each of which `one` matches."""

    def __init__(self, one: Any, length: int) -> None:
        matches = _compiler.compile(one).match
        is_member = [chr(code) != "\n" and bool(matches(chr(code))) for code in range(128)]
        # Any byte of a longer character counts, so no file is ever ruled out for having one.
        self._marks = bytes(is_member + [True] * 128)
        self._marked = b"\1" * min(length, _MAX_LENGTH)

    def may_be_in(self, utf8: bytes) -> bool:
        return self._marked in utf8.translate(self._marks)


def find_runs(pattern: str, flags: int) -> list[Run]:
    """The longest few."""
    tree = _parser.parse(pattern, flags)
    longest = sorted(_runs(tree), key=lambda run: run[1], reverse=True)[:_MAX_RUNS]
    return [Run(_parser.SubPattern(tree.state, [item]), length) for item, length in longest]


def _runs(tree: Any) -> Iterator[tuple[Any, int]]:
    """Each class that a match must have, as an item of the tree, and how many times in a row."""
    for item, repeats in groupby(tree):
        operation, argument = item
        if operation in _CLASSES:
            yield item, len(list(repeats))
        elif operation in _REPEATS:
            least, _, inner = argument
            if least and len(inner) == 1 and inner[0][0] in _CLASSES:
                yield inner[0], least
            elif least:
                yield from _runs(inner)
        elif operation is _parser.SUBPATTERN:
            _, added_flags, removed_flags, inner = argument
            if not (added_flags or removed_flags):
                yield from _runs(inner)
