"""Each ceiling lets a modest job through, and ends a greedy one with its rule."""

import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.services.runner import watchdog
from ferrum.services.runner.copies import copy_of
from ferrum.services.runner.limits import MIB, Limits
from ferrum.services.runner.scratch import scratch_folder
from tests.services.runner.support import contents, on, on_one_sandbox, processes_with, set_policy
from tests.services.runner.trees import plain_view


def passed(job):
    assert job.status == pb.JOB_STATUS_LIMIT_EXCEEDED, job
    assert job.rule in job.message
    return job.rule


@on_one_sandbox
async def test_time(sh, home):
    set_policy(home, "max_seconds = 1")
    job = await sh("trap '' TERM; sleep 50", timeout_seconds=600)
    assert (job.status, job.rule) == (pb.JOB_STATUS_TIMED_OUT, "max_seconds")


@on("bubblewrap", pytest.param("landlock", marks=pytest.mark.long))
async def test_memory_of_one_process_and_of_all(python, home):
    set_policy(home, 'max_memory = "200 MiB"')
    one = await python("bytes(2**20); print('small'); bytearray(300 * 2**20)")
    forks = "import os, time\n{}\nos.fork(); os.fork()\n{}\ntime.sleep({})"
    shared = await python(forks.format("kept = b'x' * (80 * 2**20)", "", 0.6))
    each = await python(forks.format("", "kept = b'x' * (80 * 2**20)", 50))
    assert (one.stdout, one.stderr.split()[-1]) == ("small\n", "MemoryError")
    assert (shared.status, passed(each)) == (pb.JOB_STATUS_EXITED, "max_memory")


async def test_processes(sh, home, nap):
    set_policy(home, "max_processes = 5")
    spawn = "for n in $(seq $1); do sleep $2 & done; wait"
    assert (await sh(spawn, 4, 0.5)).status == pb.JOB_STATUS_EXITED
    assert passed(await sh(spawn, 5, nap)) == "max_processes"
    assert processes_with(nap) == []


async def test_file_size(runner, home):
    set_policy(home, 'max_file_size = "1MiB"')
    dd = ["dd", "if=/dev/zero", "of=big", "bs=1M"]
    assert (await runner.run_command(argv=[*dd, "count=1"])).status == pb.JOB_STATUS_EXITED
    assert passed(await runner.run_command(argv=[*dd, "count=2"])) == "max_file_size"


async def test_disk(sh, home, workspace):
    set_policy(home, 'max_disk = "3 MiB"')
    (workspace / "old").write_bytes(bytes(5 * 2**20))
    before = contents(workspace)
    write = 'cd "$2"; for n in $(seq $1); do head -c 1048576 /dev/zero > $n; done; sleep $3'
    assert (await sh(write, 2, ".", 0)).status == pb.JOB_STATUS_EXITED
    assert passed(await sh(write, 4, ".", 0, apply_changes=True)) == "max_disk"
    assert passed(await sh(write.replace('"$2"', ""), 4, "home", 50)) == "max_disk"
    assert contents(workspace) == before


def test_a_fresh_copy_of_the_workspace_is_not_weighed_as_the_jobs(workspace, monkeypatch):
    monkeypatch.setattr(watchdog, "_PROCESS_SECONDS", 0)
    monkeypatch.setattr(watchdog, "_DISK_SECONDS", 0)

    def passes_limit(written):
        with scratch_folder() as scratch, copy_of(plain_view(workspace), scratch) as copy:
            watch = watchdog.Watchdog(Limits(disk=MIB), [scratch, copy.folder], watched=False)
            (copy.folder / "new").write_bytes(bytes(written))
            return watch.passed_limit(pid=0)

    (workspace / "old").write_bytes(bytes(2 * MIB))
    assert (passes_limit(MIB // 2), passes_limit(2 * MIB)) == ("", "disk")


@on_one_sandbox
async def test_output_and_artifacts(sh, home):
    set_policy(home, "max_output = 10\nmax_artifacts = 30")
    script = "seq 100; mkdir o; echo hi > o/a; seq 9 > o/b; seq 100 > o/c; touch other"
    job = await sh(script, artifacts=["o/*"])
    assert job.stdout == "1\n2\n3\n[282 bytes dropped]\n\n100\n"
    assert [(a.path, a.size, a.text, len(a.content), a.too_large) for a in job.artifacts] == [
        ("o/a", 3, "hi\n", 3, False),
        ("o/b", 18, "", 18, False),
        ("o/c", 292, "", 0, True),
    ]
