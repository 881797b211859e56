"""How jobs end, and that nothing of them is left."""

import asyncio
import json
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import Ferrum
from ferrum.services.runner.output import Output
from tests.services.runner.support import contents, on_one_sandbox, processes_with, run_out_of_time
from tests.support import FERRUM, eventually, write_files

STUBBORN = """trap '' TERM HUP; echo started
for i in 1 2 3; do (setsid sleep "$1" &); done; sleep "$1" | cat"""


async def test_an_exit_code_is_not_taken_for_a_signal(sh):
    exited = await sh("echo out; echo err >&2; cat; exit 137")
    killed = await sh("kill -KILL $$")

    assert (exited.status, exited.exit_code) == (pb.JOB_STATUS_EXITED, 137)
    assert (exited.stdout, exited.stderr) == ("out\n", "err\n")
    assert (killed.status, killed.signal) == (pb.JOB_STATUS_SIGNALED, "SIGKILL")
    assert not killed.HasField("exit_code")


@on_one_sandbox
async def test_a_program_that_cant_start_says_why(runner, workspace):
    write_files(workspace, {"plain": ""})
    for program, reason in ("absent", "No such"), ("./plain", "denied"), ("ls -l", "own item"):
        job = await runner.run_command(argv=[program])

        assert job.status == pb.JOB_STATUS_NOT_STARTED
        assert reason in job.message


async def test_arguments_stay_text_and_workspace_paths_work(runner, workspace):
    write_files(workspace, {"$(a); b": "found"})

    read = await runner.run_command(argv=["cat", "$(a); b", str(workspace / "$(a); b")])
    folder = await runner.run_command(argv=["pwd"])

    assert (read.stdout, folder.stdout) == ("foundfound", f"{workspace}\n")


async def test_a_time_out_keeps_the_output_applies_nothing_and_leaves_no_survivor(
    sh, nap, workspace, monkeypatch
):
    writer = 'echo "$1" >&2; (while echo "$1" >&2; do sleep 0.05; done &) | cat &'
    call = asyncio.create_task(sh(f"touch half; {writer} {STUBBORN}", nap, apply_changes=True))
    await eventually(
        lambda: sum(one.info["cmdline"][0] == "sleep" for one in processes_with(nap)) == 4
    )
    run_out_of_time(monkeypatch)
    job = await call
    assert (job.status, job.stdout) == (pb.JOB_STATUS_TIMED_OUT, "started\n")
    assert job.stderr.startswith(f"{nap}\n")
    assert processes_with(nap) == []
    assert contents(workspace) == {}


async def test_a_grandchild_that_holds_the_output_ends_with_the_job(sh, nap):
    job = await sh('setsid sleep "$1" &', nap, timeout_seconds=60)

    assert job.status == pb.JOB_STATUS_EXITED
    assert processes_with(nap) == []


async def test_a_caller_that_leaves_takes_its_job_along(sh, nap, workspace, temporary):
    call = asyncio.create_task(sh(STUBBORN, nap))
    await eventually(lambda: len(processes_with(nap)) >= 5)
    assert contents(workspace) == {}

    call.cancel()
    await asyncio.wait([call])

    assert processes_with(nap) == []
    await eventually(lambda: not list(temporary.glob("*/*")))


@pytest.mark.long
@pytest.mark.parametrize("variant", ["bubblewrap-copy", "landlock"])
async def test_the_death_of_ferrum_leaves_no_survivor_and_the_next_job_sweeps_up(
    runner, confined, nap, environ, workspace, temporary
):
    request = json.dumps({"argv": ["sh", "-c", STUBBORN, "sh", nap]})
    environ = environ | {"FERRUM_SANDBOX": confined.sandbox, "TMPDIR": str(temporary)}
    command = [FERRUM, "call", "run_command", request, "--root", workspace]
    with subprocess.Popen(command, env=environ) as ferrum:
        try:
            await eventually(lambda: len(processes_with(nap)) >= 5)
            await runner.run_command(argv=["true"])
            assert len(list(temporary.glob("*/*"))) == 1
        finally:
            ferrum.kill()

    await eventually(lambda: not processes_with(nap))
    await runner.run_command(argv=["true"])
    await eventually(lambda: not list(temporary.glob("*/*")))
    assert contents(workspace) == {}


@on_one_sandbox
async def test_endless_output_is_capped(dispatcher, confined, runner, monkeypatch):
    async def has_flooded():
        return (await hasty.get_job(job_id=started.job_id)).stdout_dropped

    hasty = Ferrum(dispatcher, replace(confined, patience=0)).runner
    started = await hasty.run_command(argv=["sh", "-c", "echo first; yes"])
    await eventually(has_flooded)
    run_out_of_time(monkeypatch)
    job = await runner.get_job(job_id=started.job_id)

    assert job.status == pb.JOB_STATUS_TIMED_OUT
    assert job.stdout.startswith("first\ny\n")
    assert f"[{job.stdout_dropped} bytes dropped]" in job.stdout
    assert len(job.stdout) < 33_000


@given(st.lists(st.integers(0, 40_000), max_size=6))
def test_output_keeps_its_head_and_tail_however_it_arrives(sizes):
    output = Output(32 * 1024)
    chunks = [bytes([number]) * size for number, size in enumerate(sizes)]
    for chunk in chunks:
        output.add(chunk)
    whole = b"".join(chunks)

    assert output.dropped == max(0, len(whole) - 32 * 1024)
    assert output.head + output.tail == whole[: 16 * 1024] + whole[16 * 1024 + output.dropped :]


@pytest.mark.parametrize("variant", ["bubblewrap", "landlock", "landlock-bare"])
async def test_process_pools_and_threads_work(runner, workspace):
    script = """
import asyncio, concurrent.futures, multiprocessing, time
if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        print(pool.map(abs, [-1]))
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        print(pool.submit(abs, -2).result())
    print(asyncio.run(asyncio.to_thread(time.sleep, 0.05)))
"""
    write_files(workspace, {"pools.py": script})

    job = await runner.run_command(argv=["python", "pools.py"])

    assert job.stdout == "[1]\n2\nNone\n", job.stderr


async def test_jobs_at_once_dont_see_each_other(dispatcher, confined):
    runner = Ferrum(dispatcher, replace(confined, patience=None)).runner
    scripts = [f"touch {number} $HOME/{number}; sleep 0.2; ls; ls $HOME" for number in range(6)]

    jobs = await asyncio.gather(*(runner.run_command(argv=["sh", "-c", one]) for one in scripts))

    assert [job.stdout for job in jobs] == [f"{number}\n{number}\n" for number in range(6)]


async def test_a_script_with_windows_line_ends_is_told_so(ferrum, workspace):
    (script := workspace / "run.sh").write_bytes(b"#!/bin/sh\r\necho hi\r\n")
    script.chmod(0o755)

    assert "LF line ends" in (await ferrum.runner.run_command(argv=["./run.sh"])).message
