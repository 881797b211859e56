"""Each page with 100,000 episodes and usage rows, beside 1,000. Exits 1 if the target is missed.

python -m tests.benchmarks.console
"""

import asyncio
import os
import sqlite3
import sys
import tempfile
import time
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import replace
from pathlib import Path
from statistics import median

import httpx2

from ferrum.client import CallContext, Ferrum
from ferrum.client.context import OPERATOR, USE
from ferrum.console.routes import console_routes
from ferrum.console.sessions import new_link
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.host.gate import Gate
from ferrum.host.http.app import http_app
from ferrum.host.registry import SERVERS
from ferrum.services.metering import clock, totals
from tests.support import make_repository

SIZES, ROUNDS, TARGET = (1000, 100_000), 15, 3
DAYS, CALLS_OF_A_TASK = 90, 20
PAGES = ("", "approvals", "workflows", "runs", "episodes", "episodes/e500", "search?q=cart")
PAGES += ("lessons", "prompts", "evals", "usage", "usage?days=366")


def multiply(file, table, count, **changed):
    """Copies of the one row that the server wrote. `changed` is SQL, of the copy's number `n`."""
    with closing(sqlite3.connect(file)) as database, database:
        names = [row[1] for row in database.execute(f"PRAGMA table_info({table})") if not row[5]]
        numbers = (
            f"WITH RECURSIVE c(n) AS (SELECT 1 UNION SELECT n + 1 FROM c WHERE n < {count - 1})"
        )
        values = ", ".join(changed.get(name, f'"{name}"') for name in names)
        listed = ", ".join(f'"{name}"' for name in names)
        database.execute(
            f"{numbers} INSERT INTO {table} ({listed}) SELECT {values} FROM {table}, c"
        )


async def fill(ferrum, home, size):
    await ferrum.memory.log_episode(task="Fix the cart")
    await ferrum.metering.record_usage(
        provider="anthropic", model="claude-haiku-4-5", input_tokens=900
    )
    multiply(home / "db/memory.sqlite3", "episodes", size, id="'e' || n", request_id="'r' || n")
    task = f"(n / {CALLS_OF_A_TASK})"
    multiply(
        ledger := home / "db/metering.sqlite3",
        "ledger",
        size,
        task=f"'task-' || {task}",
        agent=f"'agent-' || ({task} % 7)",
        day=f"day - {task} % {DAYS}",
        time_us=f"time_us - {task} % {DAYS} * {clock.DAY}",
    )
    groups, sums = ", ".join(totals.GROUPS), ", ".join(f"sum({name})" for name in totals.SUMS)
    with closing(sqlite3.connect(ledger)) as database, database:
        database.execute("DELETE FROM totals")
        database.execute(
            f"INSERT INTO totals (key, {groups}, {', '.join(totals.SUMS)}) "
            f"SELECT min(id), {groups}, {sums} FROM ledger GROUP BY {groups}"
        )
    assert (await ferrum.metering.report_usage()).total.calls == size


async def console(stack, folder, size):
    settings = Settings(home=folder / str(size), embedding_model="none")
    context = CallContext.local([folder / "repository"], {"PATH": os.environ["PATH"]})
    dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
    await stack.enter_async_context(aclosing(dispatcher))
    operator = Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR})))
    await fill(operator, settings.home, size)
    gate = await stack.enter_async_context(aclosing(Gate(settings, dispatcher, context)))
    transport = httpx2.ASGITransport(http_app(gate, pages=console_routes(gate)))
    client = httpx2.AsyncClient(transport=transport, base_url="http://localhost/console/")
    await client.get(await new_link(operator, "http://localhost"))
    return client


async def seconds(client, page):
    started = time.perf_counter()
    assert (await client.get(page)).status_code == 200, page
    return time.perf_counter() - started


async def main(folder):
    make_repository(folder / "repository", {})
    async with AsyncExitStack() as stack:
        clients, worst = [await console(stack, folder, size) for size in SIZES], 0
        for page in PAGES:
            times = [[await seconds(client, page) for client in clients] for _ in range(ROUNDS)]
            small, large = map(median, zip(*times, strict=True))
            print(f"/{page:16} {small * 1000:6.1f} ms {large * 1000:6.1f} ms {large / small:5.2f}x")
            worst = max(worst, large / small)
    return worst > TARGET


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(main(Path(folder).resolve())))
