"""Pages that stay small enough for a model to read, however long their entries are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from google.protobuf.message import Message
from sqlalchemy import Select

from ferrum.client import InvalidArgumentError

M = TypeVar("M", bound=Message)

_DEFAULT_SIZE = 20
_MAX_BYTES = 24_000


class _Request(Protocol):
    page_size: int
    page_token: str


@dataclass(frozen=True)
class Page:
    start: int
    size: int

    @classmethod
    def of(cls, request: _Request) -> Self:
        token = request.page_token or "0"
        if not (token.isascii() and token.isdigit() and len(token) < 10):
            raise InvalidArgumentError(
                f"{token!r} is no page token; pass a `next_page_token` as it came",
                field="page_token",
            )
        return cls(int(token), request.page_size or _DEFAULT_SIZE)

    @property
    def stop(self) -> int:
        """Where to stop fetching: one entry late, to tell whether another page follows."""
        return self.start + self.size + 1

    def of_query(self, query: Select[Any]) -> Select[Any]:
        return query.slice(self.start, self.stop)

    def fill(self, entries: Iterable[M]) -> tuple[list[M], str]:
        """Those that fit, and the next page's token."""
        kept: list[M] = []
        size = 0
        for entry in entries:
            size += entry.ByteSize()
            if len(kept) == self.size or (kept and size > _MAX_BYTES):
                return kept, str(self.start + len(kept))
            kept.append(entry)
        return kept, ""
