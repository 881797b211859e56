"""The ledger's sums for each day and set of labels, kept in the transaction that adds a row."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, FromClause, func

from ferrum.core.database import Transaction
from ferrum.services.metering import money
from ferrum.services.metering.labels import Labels, digest

GROUPS = (*Labels._fields, "provider", "model", "purpose", "day", "month")
TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
COUNTS = ("calls", "failed_calls", "estimated_calls", "unpriced_calls", *TOKENS)
SUMS = (*COUNTS, "cost_milli", "cost_rest")


def add(transaction: Transaction, row: Mapping[str, Any], amounts: Mapping[str, int]) -> None:
    """Add to the totals of a ledger row's group."""
    totals = transaction.tables["totals"]
    group = {name: row[name] for name in GROUPS}
    key = digest(*group.values())
    grown = {name: totals.c[name] + amount for name, amount in amounts.items()}
    if not transaction.sql.execute(totals.update().filter_by(key=key).values(grown)).rowcount:
        transaction.sql.execute(totals.insert(), {"key": key, **group, **amounts})


def sums(table: FromClause) -> list[ColumnElement[Any]]:
    """Integer sums, which SQLite would sooner refuse than round."""
    return [func.coalesce(func.sum(table.c[name]), 0).label(name) for name in SUMS]


def cost_columns(cost: int) -> dict[str, int]:
    milli, rest = divmod(cost, money.MILLI)
    return {"cost_milli": milli, "cost_rest": rest}


def cost_of(row: Mapping[Any, Any]) -> int:
    return int(row["cost_milli"]) * money.MILLI + int(row["cost_rest"])
