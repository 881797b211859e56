"""Usage, prices and budgets, on the terminal and as CSV."""

from collections.abc import Iterable, Iterator, Sequence

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.cli.common.formats import count, dollars, exact_dollars, group_heading, when
from ferrum.cli.common.tables import csv_bytes, inert, table

_TOKENS = {
    "input_tokens": "Input",
    "cache_read_tokens": "Cache read",
    "cache_write_tokens": "Cache write",
    "output_tokens": "Output",
}
_CALLS = ("calls", "failed_calls", "estimated_calls", "unpriced_calls")
_RATES = {
    "input": "Input",
    "cache_read": "Cache read",
    "cache_write": "Cache write",
    "cache_write_1h": "1h write",
    "output": "Output",
    "web_search": "Searches",
}
_PERIODS = {pb.PERIOD_DAY: "/day", pb.PERIOD_MONTH: "/month"}
NO_USAGE = "No usage is recorded for that."


def report(sums: pb.ReportUsageResponse, by: Sequence[str]) -> Iterator[str]:
    total = sums.total
    if not total.calls:
        yield NO_USAGE
        return
    names = [group_heading(name) for name in by] or [""]
    rows = [[*(row.group[name] or "-" for name in by), *_figures(row)] for row in sums.groups]
    rows.append(["Total", *[""] * (len(names) - 1), *_figures(total)])
    yield from table(
        [*names, "Calls", "Failed", "Share", *_TOKENS.values(), "Cost"], rows, len(names)
    )
    if total.estimated_calls:
        yield f"Estimated: {count(total.estimated_calls, 'call')}."
    if total.unpriced_calls:
        yield "To price the unpriced: `ferrum usage price set`, then `ferrum usage reprice`."


def report_csv(sums: pb.ReportUsageResponse, by: Sequence[str]) -> bytes:
    """Without a row of totals, which a sum of the column would count twice."""
    rows = (
        [
            *(inert(row.group[name]) for name in by),
            *(getattr(row, name) for name in _CALLS),
            f"{row.share:.6f}",
            *(getattr(row, name) for name in _TOKENS),
            row.cost,
        ]
        for row in (sums.groups if by else [sums.total])
    )
    return csv_bytes([[*by, *_CALLS, "share", *_TOKENS, "cost"], *rows])


def ledger(rows: Sequence[pb.UsageRow]) -> Iterable[str]:
    cells = [
        [
            when(row.recorded_at, seconds=True),
            row.provider,
            row.model,
            row.purpose or "-",
            ", ".join(flag for flag in ("failed", "estimated") if getattr(row, flag)) or "-",
            *(f"{getattr(row, name):,}" for name in _TOKENS),
            exact_dollars(row.cost) if row.HasField("cost") else "unpriced",
        ]
        for row in rows
    ]
    header = ["Time", "Provider", "Model", "Purpose", "Note", *_TOKENS.values(), "Cost"]
    return table(header, cells, 5) if rows else [NO_USAGE]


def prices(these: Sequence[pb.Price]) -> Iterable[str]:
    rows = [
        [
            price.provider,
            price.model + (f" above {price.above_tokens:,} tokens" if price.above_tokens else ""),
            *(
                exact_dollars(rate) if (rate := getattr(price.rates, name)) else "-"
                for name in _RATES
            ),
        ]
        for price in these
    ]
    return table(["Provider", "Model", *_RATES.values()], rows, 2)


def budgets(these: Sequence[pb.Budget]) -> Iterable[str]:
    return table(["For", "Limit", "Spent", "Reserved", "Left"], list(map(_standing, these)), 1)


def _standing(budget: pb.Budget) -> list[str]:
    whom = [f"{field.name} {value}" for field, value in budget.labels.ListFields()]
    amounts = budget.limit, budget.spent, budget.reserved, budget.left
    if budget.unit == pb.UNIT_TOKENS:
        limit, spent, reserved, left = (f"{int(amount):,}" for amount in amounts)
        limit += " tokens"
    else:
        limit = exact_dollars(budget.limit)
        spent, reserved, left = map(dollars, amounts[1:])
        if budget.unpriced_calls:
            spent, left = f"{spent} + {budget.unpriced_calls:,} unpriced", f"at most {left}"
    name = ", ".join(whom).replace("token token:", "token ") or "everything"
    return [name, limit + _PERIODS.get(budget.period, ""), spent, reserved, left]


def _figures(row: pb.UsageSum) -> list[str]:
    cost = [exact_dollars(row.cost)] if row.HasField("cost") else []
    cost += [f"{row.unpriced_calls:,} unpriced"] if row.unpriced_calls else []
    tokens = (f"{getattr(row, name):,}" for name in _TOKENS)
    return [
        f"{row.calls:,}",
        f"{row.failed_calls:,}",
        f"{row.share:.1%}",
        *tokens,
        " + ".join(cost),
    ]
