"""Reports on a million rows beside the plain SQL sum, and a metered call before and after.

python -m tests.benchmarks.metering [CALLS_PER_TASK]

Exits 1 if a sum is inexact or a target is missed.
"""

import asyncio
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import aclosing, closing
from decimal import Decimal
from statistics import median

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import CallContext, Ferrum
from ferrum.client.context import OPERATOR, USE
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.services.metering import clock, totals
from ferrum.services.metering.labels import digest
from ferrum.services.metering.service import MeteringService

ROWS, DAYS, ROUNDS, TARGET = 1_000_000, 365, 5, 2
MODELS = {"claude-sonnet-4-6": "code", "claude-haiku-5-5": "summary"}
COST = "sum(cost_milli), sum(cost_rest)"


def fill(sql, calls_per_task, start):
    """Adds rows and totals in bulk, after the pattern of the calls that were really recorded.

    Returns what they cost, worked out in decimals from the rates alone.
    """
    sql.row_factory = sqlite3.Row
    patterns = [dict(row) for row in sql.execute("SELECT * FROM ledger GROUP BY model")]
    rates = {"claude-sonnet-4-6": ("3", "0.3", "3.75", "15")}
    rates["claude-haiku-5-5"] = ("0.1", "0.01", "0.125", "0.5")
    chance, tokens, sums = random.Random(0), Counter(), defaultdict(lambda: [0] * len(totals.SUMS))
    picos = {model: [int(Decimal(rate) * 10**6) for rate in rates[model]] for model in rates}

    def rows():
        for number in range(ROWS):
            row, task = chance.choice(patterns), number // calls_per_task
            counts = [chance.randrange(20_000) for _ in totals.TOKENS]
            cost = sum(
                count * rate for count, rate in zip(counts, picos[row["model"]], strict=True)
            )
            row.update(zip(totals.TOKENS, counts, strict=True), **totals.cost_columns(cost))
            row["time_us"] = start + number * DAYS * clock.DAY // ROWS
            row["day"] = row["time_us"] // clock.DAY
            row["month"] = clock.first_of_month(row["day"])
            row.update(id=None, run=f"run-{task // 5}", task=f"task-{task % 5}")
            row["project"] = f"project-{task // 5 % 20}"
            for rate, count in zip(rates[row["model"]], counts, strict=True):
                tokens[rate] += count
            group = sums[tuple(row[name] for name in totals.GROUPS)]
            group[:] = (so_far + row[name] for so_far, name in zip(group, totals.SUMS, strict=True))
            yield tuple(row.values())

    def insert(table, names, values):
        marks = ", ".join("?" * len(names))
        sql.executemany(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks})", values)

    with sql:
        insert("ledger", list(patterns[0]), rows())
        groups = ((digest(*group), *group, *amounts) for group, amounts in sums.items())
        insert("totals", ["key", *totals.GROUPS, *totals.SUMS], groups)
    sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    print(f"{ROWS:,} rows, {len(sums):,} totals")
    return sum(Decimal(rate) * count for rate, count in tokens.items()) / 10**6


async def seconds(work, rounds):
    """The median CPU time, which a busy machine disturbs less than it does the clock."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        await work()
        times.append(time.process_time() - start)
    return median(times)


async def metered_calls(metering):
    async def call(model="claude-sonnet-4-6"):
        asked = {"provider": "anthropic", "model": model, "input_tokens": 900, "output_tokens": 90}
        held = await metering.reserve(**asked)
        await metering.record_usage(
            **asked, purpose=MODELS[model], reservation_id=held.reservation_id
        )

    for model in MODELS:
        await call(model)
    unbounded = await seconds(call, 100)
    await metering.set_budget(limit="1000000", period=pb.PERIOD_MONTH)
    bounded = await seconds(call, 100)
    await metering.remove_budget()
    print(f"reserve and record: {unbounded * 1e3:.1f} ms, and {bounded * 1e3:.1f} ms with a budget")


async def measure(metering, file, calls_per_task):
    await metered_calls(metering)
    before = Decimal((await metering.report_usage()).total.cost)
    start = clock.now() - DAYS * clock.DAY
    since = start + DAYS // 2 * clock.DAY
    with closing(sqlite3.connect(file)) as sql:
        expected = before + fill(sql, calls_per_task, start)
        total = (await metering.report_usage(by=["month"])).total.cost
        print(f"total: ${total}, and in decimals ${expected}")
        missed = Decimal(total) != expected
        for name, request, plain in [
            ("all", {}, f"SELECT {COST} FROM ledger"),
            (
                "by project, model",
                {"by": ["project", "model"]},
                f"SELECT project, model, {COST} FROM ledger GROUP BY project, model",
            ),
            (
                "by day, since an hour",
                {"by": ["day"], "since": clock.moment(since)},
                f"SELECT day, {COST} FROM ledger WHERE time_us >= {since} GROUP BY day",
            ),
        ]:
            summed = []

            async def by_sql(plain=plain, summed=summed):
                summed[:] = sql.execute(plain).fetchall()

            ours = await seconds(lambda request=request: metering.report_usage(**request), ROUNDS)
            theirs = await seconds(by_sql, ROUNDS)
            cost = Decimal((await metering.report_usage(**request)).total.cost)
            assert cost.scaleb(12) == sum(row[-2] * 10**9 + row[-1] for row in summed), name
            missed |= ours > TARGET * theirs
            print(
                f"{name:24}{ours * 1e3:8.0f} ms   plain SQL{theirs * 1e3:8.0f} ms   "
                f"{ours / theirs:.2f} (target {TARGET})"
            )
    await metered_calls(metering)
    return int(missed)


async def main(calls_per_task=20):
    with tempfile.TemporaryDirectory() as home:
        settings = Settings.load({"FERRUM_HOME": home, "HOME": home, "XDG_CONFIG_HOME": home})
        dispatcher = Dispatcher(lambda _: MeteringService(settings, dispatcher))
        async with aclosing(dispatcher):
            client = Ferrum(dispatcher, CallContext(scopes=frozenset({USE, OPERATOR})))
            return await measure(client.metering, f"{home}/db/metering.sqlite3", calls_per_task)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*map(int, sys.argv[1:]))))
