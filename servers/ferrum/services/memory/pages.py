"""Results in pages that a model has room for."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeVar

from google.protobuf.message import Message
from sqlalchemy import Select

from ferrum.client import InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.services.memory.store import from_row

M = TypeVar("M", bound=Message)

PAGE_BYTES = 30_000


def position(page_token: str) -> int | None:
    if not re.fullmatch("[0-9]{0,18}", page_token):
        raise no_token(page_token)
    return int(page_token) if page_token else None


def no_token(page_token: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{page_token!r} is no page token; pass next_page_token as it was")


def page_length(items: Sequence[Message], room: int = PAGE_BYTES) -> int:
    """How many of the items fill a page. One that is larger gets a page to itself."""
    fitting = sum(size <= room for size in accumulate(item.ByteSize() for item in items))
    return fitting or min(1, len(items))


def read_page(
    transaction: Transaction,
    query: Select[Any],
    kind: type[M],
    page_token: str,
    limit: int = 100,
    *,
    oldest_first: bool = False,
) -> tuple[list[M], str]:
    """A page of a query's rows in the order of their `number`, and the next page's token."""
    number = query.selected_columns.number
    if (last := position(page_token)) is not None:
        query = query.where(number > last if oldest_first else number < last)
    query = query.order_by(number if oldest_first else number.desc()).limit(limit + 1)
    rows = transaction.sql.execute(query).mappings().all()
    items = [from_row(row, kind) for row in rows[:limit]]
    count = page_length(items)
    return items[:count], str(rows[count - 1]["number"]) if count < len(rows) else ""
