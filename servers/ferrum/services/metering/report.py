"""Sums of the ledger, in groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Table, select

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.client.errors import LimitExceededError
from ferrum.core.database import Transaction
from ferrum.services.metering import clock, ledger, money, totals
from ferrum.services.metering.labels import Labels

_MAX_GROUPS = 20_000
_DATES = {"day": "%Y-%m-%d", "month": "%Y-%m"}


@dataclass(frozen=True)
class Selection:
    only: Labels
    since_us: int | None
    until_us: int | None

    def __post_init__(self) -> None:
        if None not in (self.since_us, self.until_us) and self.since_us > self.until_us:  # type: ignore[operator]
            raise InvalidArgumentError("`since` is later than `until`", field="since")

    @property
    def whole_days(self) -> bool:
        return not any((time or 0) % clock.DAY for time in (self.since_us, self.until_us))

    def filters(self, table: Table) -> list[ColumnElement[bool]]:
        time, unit = (table.c.time_us, 1) if "time_us" in table.c else (table.c.day, clock.DAY)
        filters = self.only.filters(table)
        if self.since_us is not None:
            filters.append(time >= self.since_us // unit)
        if self.until_us is not None:
            filters.append(time < self.until_us // unit)
        return filters


def report(
    transaction: Transaction, selection: Selection, names: Sequence[str]
) -> pb.ReportUsageResponse:
    by = list(dict.fromkeys(name.strip().lower() for name in names))
    for name in by:
        if name not in totals.GROUPS:
            raise InvalidArgumentError(
                f"usage can't be grouped by {name!r}; use {', '.join(totals.GROUPS)}", field="by"
            )
    table = transaction.tables["totals" if selection.whole_days else "ledger"]
    columns = [table.c[name] for name in by]
    query = select(*columns, *totals.sums(table)).where(*selection.filters(table))
    rows = transaction.sql.execute(query.group_by(*columns).limit(_MAX_GROUPS + 1)).mappings().all()
    if len(rows) > _MAX_GROUPS:
        raise LimitExceededError(
            f"the report has over {_MAX_GROUPS} groups; group by less, or take a shorter time"
        )
    total = {name: sum(int(row[name]) for row in rows) for name in totals.SUMS}
    # Sorted here, because the two databases order text differently.
    groups = sorted(rows, key=lambda row: [row[name] for name in by]) if by else []
    return pb.ReportUsageResponse(
        groups=[_sum(row, by, total["calls"]) for row in groups],
        total=_sum(total, [], total["calls"]),
    )


def latest(transaction: Transaction, selection: Selection, limit: int) -> list[pb.UsageRow]:
    table = transaction.tables["ledger"]
    query = select(table).where(*selection.filters(table)).order_by(table.c.id.desc()).limit(limit)
    return [ledger.to_message(row) for row in transaction.sql.execute(query).mappings()]


def _sum(row: Mapping[Any, Any], by: list[str], all_calls: int) -> pb.UsageSum:
    cost = totals.cost_of(row)
    counts: dict[str, Any] = {name: int(row[name]) for name in totals.COUNTS}
    return pb.UsageSum(
        **counts,
        group={name: _value(name, row[name]) for name in by},
        share=counts["calls"] / (all_calls or 1),
        cost=money.show(cost) if cost or not counts["unpriced_calls"] else None,
    )


def _value(name: str, stored: Any) -> str:
    return f"{clock.moment(stored * clock.DAY):{_DATES[name]}}" if name in _DATES else str(stored)
