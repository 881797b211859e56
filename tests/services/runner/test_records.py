"""Records: across processes, on both databases, and under the cap."""

import asyncio
import hashlib
import subprocess
from contextlib import aclosing
from dataclasses import replace

import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import Ferrum, InvalidArgumentError, NotFoundError, UnavailableError
from ferrum.client.context import OPERATOR, USE
from ferrum.host.host import Host
from ferrum.services.runner import jobs
from ferrum.services.runner.snapshots import Snapshots
from ferrum.services.runner.store import JobStore
from tests.services.runner.support import processes_with, set_policy
from tests.support import FERRUM, eventually, git, make_repository


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@pytest.fixture
def runner(dispatcher, context):
    return Ferrum(dispatcher, context).runner


@pytest.fixture
def person(dispatcher, context):
    return Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR}), roots=())).runner


async def test_a_record_outlives_its_process(runner, settings, context, environ, workspace):
    async with aclosing(Host(settings, environ)) as other:
        job = await Ferrum(other, context).runner.run_command(argv=["seq", "20000"])
    record = (await runner.get_record(job_id=job.job_id)).record
    output = "".join(f"{number}\n" for number in range(1, 20001)).encode()

    assert (await runner.get_job(job_id=job.job_id)).stdout == job.stdout
    assert (record.request.argv, record.checkout) == (["seq", "20000"], str(workspace))
    assert record.digests.stdout == hashlib.sha256(output).hexdigest()
    assert len(record.input_digest) == len(record.toolchain_fingerprint) == 64
    assert (await runner.replay_job(job_id=job.job_id)).byte_identical
    with pytest.raises(InvalidArgumentError, match="that no job has"):
        await runner.run_command(argv=["true"], job_id=job.job_id)


async def test_a_caller_lists_its_own_jobs_and_a_person_all(
    dispatcher, runner, person, context, workspace
):
    (upper := workspace.with_name("WORKSPACE")).mkdir()
    for caller in replace(context, principal="token:a"), replace(context, roots=(upper,)):
        await Ferrum(dispatcher, caller).runner.run_command(argv=["true"])
    for word in "a", "b c", "d":
        await runner.run_command(argv=["echo", word])
    first = await runner.list_jobs(limit=2)
    last = await runner.list_jobs(limit=2, page_token=first.next_page_token)

    assert [job.command for job in (*first.jobs, *last.jobs)] == ["echo d", "echo 'b c'", "echo a"]
    assert (last.next_page_token, len((await person.list_jobs()).jobs)) == ("", 5)


@pytest.mark.parametrize(
    ("stored_settings", "fate"),
    [
        ("sqlite", "cancelled"),
        pytest.param("sqlite", "terminated", marks=pytest.mark.long),
        pytest.param("postgres", "lost", marks=pytest.mark.long),
    ],
    indirect=["stored_settings"],
)
async def test_another_processs_job_is_seen_until_it_ends(runner, environ, workspace, nap, fate):
    async def listed():
        return (await runner.list_jobs()).jobs

    command = [FERRUM, "job", "run", "--root", workspace, "sleep", nap]
    with subprocess.Popen(command, env=environ, stderr=subprocess.DEVNULL) as process:
        (job,) = await eventually(listed)
        waiting = asyncio.create_task(runner.get_job(job_id=job.job_id))
        assert job.status == pb.JOB_STATUS_RUNNING
        if fate == "lost":
            process.kill()
        elif fate == "terminated":
            process.terminate()
        else:
            await runner.cancel_job(job_id=job.job_id)
    status = pb.JOB_STATUS_LOST if fate == "lost" else pb.JOB_STATUS_CANCELLED
    assert (await waiting).status == (await listed())[0].status == status
    await eventually(lambda: not processes_with(nap))


@pytest.mark.parametrize("stored_settings", ["sqlite"], indirect=True)
async def test_a_result_that_cant_be_stored_is_still_given(runner, monkeypatch):
    async def save(self, record):
        raise UnavailableError("the disk is full")

    monkeypatch.setattr(JobStore, "save", save)
    job = await runner.run_command(argv=["sh", "-c", "sleep 0.3; echo ran"])
    assert (job.stdout, job.message) == ("ran\n", "it couldn't be recorded: the disk is full")


async def test_evidence_stays_until_its_branch_is_merged(runner, person, workspace):
    make_repository(workspace, {"a": "first"})
    git(workspace, "checkout", "--quiet", "-b", "ferrum/task")
    git(workspace, "commit", "--quiet", "--allow-empty", "--message=Work")
    git(workspace, "branch", "ferrum/next")
    evidence, _ = [(await runner.run_command(argv=["cat", "a"])).job_id for _ in range(2)]
    with pytest.raises(NotFoundError, match="job-collected"):
        await runner.keep_jobs(job_ids=["job-collected", evidence], branch="ferrum/task")
    for _ in range(2):
        await runner.keep_jobs(job_ids=[evidence], branch="ferrum/deleted")
    assert (await runner.list_jobs()).jobs[1].evidence_for == ["ferrum/task", "ferrum/deleted"]

    collected = await person.collect_jobs(everything=True)
    assert (collected.records_dropped, collected.evidence_kept) == (1, 1)
    assert (await runner.replay_job(job_id=evidence)).matches

    git(workspace, "branch", "--force", "main")
    assert (await person.collect_jobs(everything=True)).evidence_kept == 0
    assert not (await runner.list_jobs()).jobs


async def test_old_jobs_make_way_unasked(runner, home, monkeypatch):
    monkeypatch.setattr(jobs, "_ANNOUNCE_SECONDS", 0)  # so that each is saved twice
    monkeypatch.setattr(jobs, "_COLLECT_EVERY", 6)
    monkeypatch.setattr(Snapshots, "size", lambda self: 0)
    set_policy(home, 'storage = "100 KB"')
    ids = []
    for _ in range(6):
        ids.append((await runner.run_command(argv=["od", "-N2500", "/dev/urandom"])).job_id)

    async def collected():
        return 0 < len(left := (await runner.list_jobs()).jobs) < 6 and left

    left = await eventually(collected)
    assert [job.job_id for job in left] == ids[::-1][: len(left)]
