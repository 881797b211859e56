"""1,000 jobs from a live gRPC server, 8 at a time."""

import asyncio
from collections import Counter

import psutil
import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import connect
from tests.serving import ferrum_serve
from tests.support import eventually, write_files

JOBS, AT_ONCE, WARM_UP = 1000, 8, 200
UNUSUAL = {
    1: ({"argv": ["sh", "-c", "sleep 60 & exit 1"]}, pb.JOB_STATUS_EXITED),
    2: ({"argv": ["sh", "-c", "kill -KILL $$"]}, pb.JOB_STATUS_SIGNALED),
    3: ({"argv": ["absent"]}, pb.JOB_STATUS_NOT_STARTED),
    4: (
        {"argv": ["sh", "-c", "trap '' TERM; seq 20000; sleep 60"], "timeout_seconds": 0.1},
        pb.JOB_STATUS_TIMED_OUT,
    ),
}


async def run_jobs(runner, numbers):
    async def worker():
        for number in numbers:
            ordinary = {"argv": ["sh", "-c", f"echo {number} >> a; cat a"]}, pb.JOB_STATUS_EXITED
            request, status = UNUSUAL.get(number % 25, ordinary)
            job = await runner.run_command(**request)
            assert job.status == status, job
            assert number % 25 in UNUSUAL or job.stdout == f"start\n{number}\n"

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


async def recorded(runner):
    statuses, token = Counter(), ""
    while True:
        page = await runner.list_jobs(limit=200, page_token=token)
        statuses.update(job.status for job in page.jobs)
        if not (token := page.next_page_token):
            return statuses


@pytest.mark.long
async def test_nothing_crashes_leaks_or_lingers(environ, workspace, temporary, home):
    write_files(workspace, {"a": "start\n"})
    with ferrum_serve(environ | {"TMPDIR": str(temporary)}, "--root", workspace) as server:
        process = psutil.Process(server.process.pid)
        async with connect(address=server.grpc, token=server.token) as ferrum:
            await run_jobs(ferrum.runner, iter(range(WARM_UP)))
            files, threads = process.num_fds(), process.num_threads()
            await run_jobs(ferrum.runner, iter(range(WARM_UP, JOBS)))
            statuses = await recorded(ferrum.runner)
        assert (statuses.total(), statuses[pb.JOB_STATUS_TIMED_OUT]) == (JOBS, JOBS // 25)
        await eventually(lambda: not process.children(recursive=True))
        # Pools of threads and connections may still grow a little; a leak would be in hundreds.
        await eventually(lambda: process.num_fds() < files + 30)
        assert process.num_threads() < threads + 15
        assert {entry["level"] for entry in server.log()} == {"info"}
    assert not [*temporary.glob("ferrum-*-jobs/*/home"), *home.glob("running/*")]
    assert (workspace / "a").read_text() == "start\n"
