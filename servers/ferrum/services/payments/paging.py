"""Pages of a table whose rows are numbered."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, Select, Table

from ferrum.api.payments.v1.payments_pb2 import ListEntriesRequest, ListMandatesRequest
from ferrum.client import InvalidArgumentError

_SIZE = 20


def newest_first(
    sql: Connection,
    query: Select[Any],
    table: Table,
    page: ListEntriesRequest | ListMandatesRequest,
) -> tuple[Sequence[Row[Any]], str]:
    """The rows, and the token of the next page."""
    if token := page.page_token:
        if not (token.isascii() and token.isdigit() and len(token) < 10):
            raise InvalidArgumentError("this is no `next_page_token`", field="page_token")
        query = query.where(table.c.number < int(token))
    size = page.limit or _SIZE
    rows = sql.execute(query.order_by(table.c.number.desc()).limit(size + 1)).all()
    return rows[:size], str(rows[size - 1].number) if rows[size:] else ""
