"""Pages of text and of lists, small enough for a model to take in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from ferrum.client.errors import InvalidArgumentError
from ferrum.core.paging import PAGE_BYTES

T = TypeVar("T")

LARGE_PAGE_BYTES = 75_000
"""For a caller that says how much it wants."""


@dataclass(frozen=True)
class TextPage:
    """Some lines, and where the rest begins if there is more."""

    text: str
    next_offset: int | None = None
    next_column: int | None = None


def page_of_text(
    pieces: Iterable[str], *, offset: int, column: int = 1, limit: int, size: int
) -> TextPage:
    """At most `limit` lines and `size` bytes from a line and column on. Lines end at LF."""
    text = ""
    for piece in _from_column(_from_line(iter(pieces), offset), offset, column):
        text += piece[: size + 1]
        if len(text) > size:
            break
    if not text and (offset, column) != (1, 1):
        raise _past_the_end(offset, offset - 1)
    fitting = text.encode()[:size].decode(errors="ignore")
    if fitting.count("\n") >= limit:
        fitting = fitting[: _after_line(fitting, limit)]
    if len(fitting) == len(text):
        return TextPage(text)
    if whole_lines := fitting[: fitting.rfind("\n") + 1]:
        return TextPage(whole_lines, offset + whole_lines.count("\n"))
    return TextPage(fitting, offset, column + len(fitting))


def count_lines(pieces: Iterable[str]) -> int:
    """The number of lines, counting a last one that has no end."""
    ends, last = 0, "\n"
    for piece in filter(None, pieces):
        ends, last = ends + piece.count("\n"), piece[-1]
    return ends + (last != "\n")


def page_of_items(
    items: Sequence[T], *, offset: int, limit: int, size: int, weigh: Callable[[T], int]
) -> tuple[Sequence[T], int | None]:
    """The items from `offset` on that fit, at least one; and the next offset if more follow."""
    start = end = offset - 1
    for item in items[start : start + limit]:
        size -= weigh(item)
        if size < 0 and end > start:
            break
        end += 1
    return items[start:end], end + 1 if end < len(items) else None


def page_bytes(limit: int) -> int:
    """The size of a page for a request's `limit`, which is 0 if unset."""
    return LARGE_PAGE_BYTES if limit else PAGE_BYTES


def _from_line(pieces: Iterator[str], offset: int) -> Iterator[str]:
    if offset == 1:
        return pieces
    passed, unended = 0, False
    for piece in filter(None, pieces):
        ends = piece.count("\n")
        if passed + ends >= offset - 1:
            return chain([piece[_after_line(piece, offset - 1 - passed) :]], pieces)
        passed, unended = passed + ends, not piece.endswith("\n")
    raise _past_the_end(offset, passed + unended)


def _from_column(pieces: Iterator[str], offset: int, column: int) -> Iterator[str]:
    if column == 1:
        return pieces
    remaining = column - 1
    for piece in pieces:
        if "\n" in piece[:remaining]:
            break
        if len(piece) > remaining:
            return chain([piece[remaining:]], pieces)
        remaining -= len(piece)
    raise InvalidArgumentError(
        f"`column` is {column}, which is past the end of line {offset}", field="column"
    )


def _after_line(text: str, number: int) -> int:
    return len(text) - len(text.split("\n", number)[-1])


def _past_the_end(offset: int, lines: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"`offset` is {offset}, but the last line is {lines}", field="offset"
    )
