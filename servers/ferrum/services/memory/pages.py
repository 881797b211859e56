"""Results in pages that a model has room for."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeVar

from google.protobuf.message import Message
from sqlalchemy import Select

from ferrum.core.database import Transaction
from ferrum.core.paging import PAGE_BYTES, Page, position
from ferrum.services.memory.store import from_row

M = TypeVar("M", bound=Message)

_ROWS = 100


def page_at(page_token: str) -> Page:
    """For a request that has no `limit`."""
    return Page(position(page_token), _ROWS)


def page_length(items: Sequence[Message], room: int = PAGE_BYTES) -> int:
    """How many of the items fill a page. One that is larger gets a page to itself."""
    fitting = sum(size <= room for size in accumulate(item.ByteSize() for item in items))
    return fitting or min(1, len(items))


def read_page(
    transaction: Transaction,
    query: Select[Any],
    kind: type[M],
    page: Page,
    *,
    oldest_first: bool = False,
) -> tuple[list[M], str]:
    """A page of a query's rows in the order of their `number`, and the next page's token."""
    query = page.of_numbered(query, query.selected_columns.number, oldest_first=oldest_first)
    rows = transaction.sql.execute(query).mappings().all()
    items = [from_row(row, kind) for row in rows[: page.limit]]
    count = page_length(items)
    return items[:count], str(rows[count - 1]["number"]) if count < len(rows) else ""
