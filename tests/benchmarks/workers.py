"""How much four workers finish beside one, on PostgreSQL, and what the nodes take to run.

python -m tests.benchmarks.workers

Needs quiet cores. Exits 1 if the target is missed.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
import psycopg

from ferrum.api.relay.v1.relay_pb2 import STATUS_SUCCEEDED
from tests.cluster.nodes import cluster_in
from tests.postgres import postgres_server
from tests.services.relay.site import Site
from tests.support import make_repository

TARGET, SECONDS_A_JOB, ROUNDS = 3.5, 4, 6
AT_ONCE = {"commands": 2, "fetches": 16}


async def jobs_a_second(relay, count, **job):
    """From the first submission to the last result."""
    started = time.monotonic()
    for id in [(await relay.submit_job(**job)).job_id for _ in range(count)]:
        assert (await relay.get_job(job_id=id, wait_seconds=600)).status == STATUS_SUCCEEDED
    return count / (time.monotonic() - started)


async def describe(cluster):
    def cpu(processes):
        return [sum(process.cpu_times()[:2]) for process in processes]

    server, worker = (psutil.Process(process.pid) for process in cluster.processes[:2])
    named = {"server": server, "its daemon": server.children()[0], "worker": worker}
    before = cpu(named.values())
    await asyncio.sleep(20)
    for (name, process), then, now in zip(named.items(), before, cpu(named.values()), strict=True):
        megabytes = process.memory_info().rss / 1e6
        print(f"{name}: {megabytes:.0f} MB, {(now - then) / 20:.1%} of a core when idle")
    with psycopg.connect(cluster.settings.database_url) as database:
        query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
        print(f"connections of a server and four workers: {database.execute(query).fetchone()[0]}")


async def measure(folder, url, site):
    environ = {"PATH": os.environ["PATH"], "HOME": str(folder / "user"), "FERRUM_DATABASE_URL": url}
    jobs = {
        "commands": {"argv": ["sleep", str(SECONDS_A_JOB)]},
        "fetches": {"url": f"{site.url}/?wait={SECONDS_A_JOB}"},
    }
    async with cluster_in(folder, environ | {"FERRUM_HOME": str(folder / "data")}) as cluster:
        relay = cluster.serve("server", make_repository(folder / "work", {"a": ""})).ferrum.relay
        rates = {}
        for workers in (1, 4):
            while len(cluster.processes) <= workers:
                cluster.work(f"worker{len(cluster.processes)}", "--at-once", AT_ONCE["commands"])
            await cluster.until_on_duty("server", *["worker"] * workers)
            await jobs_a_second(relay, 2 * workers, **jobs["commands"])
            for kind, job in jobs.items():
                count = ROUNDS * workers * AT_ONCE[kind]
                rates[kind, workers] = await jobs_a_second(relay, count, **job)
        await describe(cluster)
    for kind in jobs:
        one, four = rates[kind, 1], rates[kind, 4]
        print(f"{kind}: {four:.2f} a second beside {one:.2f}, {four / one:.2f} times ({TARGET})")
    return any(rates[kind, 4] < TARGET * rates[kind, 1] for kind in jobs)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres_server(fsync=True) as new,
        Site() as site,
    ):
        sys.exit(asyncio.run(measure(Path(folder), new(), site)))
