"""Sums of the ledger, in groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Select, Table, select, tuple_, union_all

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.services.metering import clock, ledger, money, totals
from ferrum.services.metering.labels import Labels

_MAX_GROUPS = 20_000
_DATES = {"day": "%Y-%m-%d", "month": "%Y-%m"}


@dataclass(frozen=True)
class Selection:
    only: Labels
    since_us: int
    until_us: int

    def __post_init__(self) -> None:
        if self.since_us > self.until_us:
            raise InvalidArgumentError("`since` is later than `until`", field="since")

    def parts(self, transaction: Transaction) -> Iterator[tuple[Table, list[ColumnElement[bool]]]]:
        """Whole days come from their totals, and only the hours at either end from the ledger."""
        sums, rows = transaction.tables["totals"], transaction.tables["ledger"]
        first, end = -(-self.since_us // clock.DAY), self.until_us // clock.DAY
        if first > end:
            yield rows, self.in_ledger(rows)
            return
        whole_days = self.only.filters(sums)
        # SQLite would go through the index for a range that leaves nothing out.
        if (self.since_us, self.until_us) != (clock.FIRST, clock.LAST):
            whole_days.append(sums.c.day.between(first, end - 1))
        yield sums, whole_days
        for since, until in (self.since_us, first * clock.DAY), (end * clock.DAY, self.until_us):
            if since < until:
                yield rows, Selection(self.only, since, until).in_ledger(rows)

    def in_ledger(self, rows: Table) -> list[ColumnElement[bool]]:
        return [*self.only.filters(rows), rows.c.time_us.between(self.since_us, self.until_us - 1)]


def report(
    transaction: Transaction, selection: Selection, names: Sequence[str]
) -> pb.ReportUsageResponse:
    by = list(dict.fromkeys(name.strip().lower() for name in names))
    for name in by:
        if name not in totals.GROUPS:
            raise InvalidArgumentError(
                f"usage can't be grouped by {name!r}; use {', '.join(totals.GROUPS)}", field="by"
            )
    # One statement, so that all the parts are of the same moment.
    parts = union_all(
        *(_grouped(table, by).where(*where) for table, where in selection.parts(transaction))
    )
    query = _grouped(parts.subquery(), by).limit(_MAX_GROUPS + 1)
    rows = transaction.sql.execute(query).mappings().all()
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


def latest(transaction: Transaction, selection: Selection, page: Page) -> pb.ListUsageResponse:
    """Newest first. Clocks differ between nodes, so the ids only order the calls of one time."""
    table = transaction.tables["ledger"]
    query = select(table).where(*selection.in_ledger(table))
    if page.position:
        last = select(table.c.time_us).filter_by(id=page.position).scalar_subquery()
        query = query.where(tuple_(table.c.time_us, table.c.id) < tuple_(last, page.position))
    query = query.order_by(table.c.time_us.desc(), table.c.id.desc()).limit(page.limit + 1)
    rows, token = page.cut(transaction.sql.execute(query).mappings().all(), lambda row: row["id"])
    return pb.ListUsageResponse(rows=map(ledger.to_message, rows), next_page_token=token)


def _grouped(table: FromClause, by: list[str]) -> Select[*tuple[Any, ...]]:
    columns = [table.c[name] for name in by]
    return select(*columns, *totals.sums(table)).group_by(*columns)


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
