"""Pages of a listing: `limit` and `page_token` in, `next_page_token` out.

A token is a number: that of the last entry shown where entries are numbered, so that new ones shift
no page, and otherwise how many were shown. One more entry than `limit` is fetched, to tell whether
another page follows.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from google.protobuf.message import Message

from ferrum.client import InvalidArgumentError

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement, Select

T = TypeVar("T")
M = TypeVar("M", bound=Message)

PAGE_BYTES = 30_000
"""What a model has room for."""


class Listing(Protocol):
    limit: int
    page_token: str


@dataclass(frozen=True)
class Page:
    position: int
    """0 on the first page."""
    limit: int

    @classmethod
    def of(cls, request: Listing, default_limit: int = 20) -> Self:
        return cls(position(request.page_token), request.limit or default_limit)

    def of_numbered(
        self, query: "Select[Any]", number: "ColumnElement[Any]", *, oldest_first: bool = False
    ) -> "Select[Any]":
        """The query for this page, in the order of a column that counts from 1."""
        if self.position:
            query = query.where(number > self.position if oldest_first else number < self.position)
        return query.order_by(number if oldest_first else number.desc()).limit(self.limit + 1)

    def cut(self, found: Sequence[T], number: Callable[[T], int]) -> tuple[Sequence[T], str]:
        """Those of some numbered entries that belong on this page, and the next page's token."""
        shown = found[: self.limit]
        return shown, str(number(shown[-1])) if len(found) > self.limit else ""

    @property
    def stop(self) -> int:
        """Where to stop fetching entries that have no numbers."""
        return self.position + self.limit + 1

    def of_ordered(self, query: "Select[Any]") -> "Select[Any]":
        return query.slice(self.position, self.stop)

    def fill(self, entries: Iterable[M], room: int = PAGE_BYTES) -> tuple[list[M], str]:
        """Those of the entries from `position` on that fit, and the next page's token.

        One that is larger than the room gets a page to itself.
        """
        kept: list[M] = []
        for entry in entries:
            room -= entry.ByteSize()
            if len(kept) == self.limit or (kept and room < 0):
                return kept, str(self.position + len(kept))
            kept.append(entry)
        return kept, ""


def position(page_token: str) -> int:
    if not re.fullmatch("[0-9]{0,18}", page_token):
        raise no_token(page_token)
    return int(page_token or 0)


def no_token(page_token: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{page_token!r} is no page token; pass `next_page_token` as it came", field="page_token"
    )
