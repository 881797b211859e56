from dataclasses import replace

import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.services.runner.sandboxes import landlock
from ferrum.services.runner.sandboxes.base import UnusableError
from tests.services.runner.support import contents, processes_with, stub_bwrap
from tests.support import eventually

BLOCKED = "echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1"


async def test_a_long_job_answers_running_and_get_job_gives_its_result(on_each_channel, context):
    ferrum = on_each_channel
    started = await ferrum.using(replace(context, patience=0)).runner.run_command(
        argv=["sh", "-c", "sleep 0.3; echo done"]
    )
    ended = await ferrum.runner.get_job(job_id=started.job_id)
    late = await ferrum.runner.cancel_job(job_id=started.job_id)

    assert started.status == pb.JOB_STATUS_RUNNING
    assert (ended.job_id, ended.stdout, ended.exit_code) == (started.job_id, "done\n", 0)
    assert late.status == pb.JOB_STATUS_EXITED


async def test_a_cancelled_job_keeps_its_output_and_applies_nothing(ferrum, context, workspace):
    started = await ferrum.using(replace(context, patience=0)).runner.run_command(
        argv=["sh", "-c", f"touch a; echo so far; tail -f a {workspace.parent.name}"],
        apply_changes=True,
    )
    await eventually(lambda: processes_with(workspace.parent.name))

    cancelled = await ferrum.runner.cancel_job(job_id=started.job_id)
    job = await ferrum.runner.get_job(job_id=started.job_id)

    assert cancelled.status == job.status == pb.JOB_STATUS_CANCELLED
    assert job.stdout.startswith("so far\n")
    assert processes_with(workspace.parent.name) == []
    assert contents(workspace) == {}


async def test_another_callers_job_is_answered_as_one_that_is_missing(ferrum, context):
    job = await ferrum.runner.run_command(argv=["true"])
    other, answers = ferrum.using(replace(context, principal="other")).runner, set()
    for id in (job.job_id, "job-000000000000"):
        with pytest.raises(NotFoundError, match=r"visible only to the caller.*roots") as missing:
            await other.get_job(job_id=id)
        answers.add(str(missing.value).replace(id, "ID"))
    assert len(answers) == 1


@pytest.mark.parametrize("argv", [[], [""], ["echo", "a\0b"]])
async def test_a_wrong_argv_is_refused(ferrum, argv):
    with pytest.raises(InvalidArgumentError, match="argv") as refusal:
        await ferrum.runner.run_command(argv=argv)
    assert refusal.value.field.startswith("argv")


async def test_landlock_takes_over_where_bubblewrap_is_blocked_or_missing(
    ferrum, context, tmp_path
):
    missing = replace(context, environment={"PATH": str(tmp_path)})
    for caller in stub_bwrap(context, tmp_path, BLOCKED), missing:
        job = await ferrum.using(caller).runner.run_command(argv=["true"])

        assert (job.isolation, job.exit_code) == ("landlock", 0)


async def test_a_bwrap_in_the_workspace_is_never_run(ferrum, context, workspace):
    caller = stub_bwrap(context, workspace, f"echo > {workspace}/ran")

    job = await ferrum.using(caller).runner.run_command(argv=["true"])

    assert job.status == pb.JOB_STATUS_EXITED
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("sandbox", ["auto", "bubblewrap"])
async def test_without_a_sandbox_nothing_runs(ferrum, context, tmp_path, monkeypatch, sandbox):
    def no_landlock():
        raise UnusableError("Landlock isn't available")

    monkeypatch.setattr(landlock, "_ask_kernel", no_landlock)
    caller = replace(stub_bwrap(context, tmp_path, BLOCKED), sandbox=sandbox)

    with pytest.raises(PreconditionError, match=r"RTM_NEWADDR.*AppArmor"):
        await ferrum.using(caller).runner.run_command(argv=["touch", str(tmp_path / "ran")])
    assert not (tmp_path / "ran").exists()


async def test_a_sandbox_that_fails_after_its_probe_is_an_error(ferrum, context, tmp_path):
    script = 'case "$*" in */bin/sh*) exit 0;; esac; echo "bwrap: no room" >&2; exit 1'

    with pytest.raises(PreconditionError, match="didn't run: bwrap: no room"):
        await ferrum.using(stub_bwrap(context, tmp_path, script)).runner.run_command(argv=["true"])


async def test_an_unknown_sandbox_is_refused(ferrum, context):
    with pytest.raises(InvalidArgumentError, match="auto, bubblewrap, landlock"):
        await ferrum.using(replace(context, sandbox="none")).runner.run_command(argv=["true"])


def test_get_job_answers_with_the_fields_of_run_command():
    def fields(message):
        return [(field.number, field.name, field.type) for field in message.DESCRIPTOR.fields]

    assert fields(pb.GetJobResponse) == fields(pb.RunCommandResponse)
