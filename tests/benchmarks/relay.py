"""The relay: the cost of a job beside a bare DBOS workflow, and jobs across kills.

python -m tests.benchmarks.relay cost     exits 1 if the target is missed
python -m tests.benchmarks.relay kills    exits 1 if a job is lost
"""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import aclosing, closing
from dataclasses import replace
from pathlib import Path
from statistics import median

import httpx2

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.client import CallContext, Ferrum
from ferrum.client.daemon import DaemonChannel
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from tests.services.relay.site import Site

JOBS, ROUNDS, TARGET = 300, 3, 1.5
ACROSS_KILLS = 2000


async def through_the_relay(home, url):
    settings = Settings(home=home, fetch_allow="127.0.0.1")
    dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
    async with aclosing(dispatcher):
        relay = Ferrum(dispatcher, CallContext()).relay

        async def work(count):
            for id in [(await relay.submit_job(url=url)).job_id for _ in range(count)]:
                assert (await relay.get_job(job_id=id, wait_seconds=600)).text == "/"

        return await cost(work)


async def bare(home, url):
    """The same fetch, as the one step of a queued workflow."""
    from dbos import DBOS

    with closing(sqlite3.connect(home / "bare.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    DBOS(
        config={
            "name": "bare",
            "system_database_url": f"sqlite:///{home}/bare.db",
            "log_level": "ERROR",
        }
    )
    client = httpx2.AsyncClient(trust_env=False)

    @DBOS.step()
    async def fetch():
        return (await client.get(url)).text

    @DBOS.workflow()
    async def job():
        return await fetch()

    async def work(count):
        for handle in [await DBOS.enqueue_workflow_async("q", job) for _ in range(count)]:
            assert await handle.get_result(polling_interval_sec=0.05) == "/"

    DBOS.launch()
    await DBOS.register_queue_async("q", worker_concurrency=16, polling_interval_sec=0.05)
    try:
        return await cost(work)
    finally:
        DBOS.destroy()


async def cost(work):
    await work(20)
    started = time.process_time()
    await work(JOBS)
    return (time.process_time() - started) / JOBS * 1000


def compare(site):
    """Each in a process of its own, which has one DBOS at most, and doesn't pay for the site."""

    def measured(which):
        command = [sys.executable, "-m", __spec__.name, which, f"{site.url}/"]
        return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    rounds = [(measured("through_the_relay"), measured("bare")) for _ in range(ROUNDS)]
    ratio = median(ours / theirs for ours, theirs in rounds)
    print("ms of CPU for a job:", ", ".join(f"{a:.1f} beside {b:.1f}" for a, b in rounds))
    print(f"{ratio:.2f} times bare DBOS; the target is {TARGET}")
    return ratio > TARGET


async def across_kills(home, site):
    environ = os.environ | {"FERRUM_HOME": str(home), "FERRUM_FETCH_ALLOW": "127.0.0.1"}
    operator, ids = replace(CallContext(), scopes=frozenset({"use", "operator"})), []
    for last in (ACROSS_KILLS // 2, ACROSS_KILLS):
        async with aclosing(DaemonChannel(home, environ)) as channel:
            ferrum = Ferrum(channel, operator)
            site.open.clear()
            for number in range(len(ids), last):
                ids.append((await ferrum.relay.submit_job(url=f"{site.url}/held{number}")).job_id)
            site.open.set()
            while len(site.asked) < last - 500:
                await asyncio.sleep(0.01)
            os.kill((await ferrum.daemon.get_status()).pid, signal.SIGKILL)
            print(f"killed with {last - len(site.asked):,} jobs not begun")
    async with aclosing(DaemonChannel(home, environ)) as channel:
        relay = Ferrum(channel, operator).relay
        ended = [await relay.get_job(job_id=id, wait_seconds=600) for id in ids]
        await channel.stop()
    right = sum(job.text == f"/held{number}" for number, job in enumerate(ended))
    print(Counter(pb.Status.Name(job.status) for job in ended), f"{right:,} with their own answer")
    print(f"{site.asked.total() - len(site.asked)} fetches were made again")
    return right != ACROSS_KILLS


def main(which, url=""):
    with tempfile.TemporaryDirectory() as folder:
        if url:
            print(asyncio.run(globals()[which](Path(folder), url)))
            return 0
        with Site() as site:
            return (
                compare(site) if which == "cost" else asyncio.run(across_kills(Path(folder), site))
            )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
