from contextlib import aclosing
from dataclasses import replace

import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import Ferrum
from tests.services.runner.support import processes_with
from tests.support import eventually


def stream(ferrum, script, **fields):
    command = pb.RunCommandRequest(argv=["sh", "-c", script], **fields)
    return aclosing(ferrum.runner.stream_command(command=command))


async def test_a_stream_has_every_byte_and_then_the_result(on_each_channel):
    ferrum = on_each_channel
    async with stream(ferrum, r"seq 200000; printf '\377' >&2; exit 2") as streamed:
        first, *output, last = [event async for event in streamed]
    assert b"".join(e.stdout for e in output) == b"".join(b"%d\n" % n for n in range(1, 200001))
    assert b"".join(event.stderr for event in output) == b"\xff"
    assert (last.result.job_id, last.result.exit_code) == (first.job_id, 2)


async def test_output_comes_while_the_job_runs_and_leaving_cancels_it(
    on_each_channel, context, nap
):
    ferrum = on_each_channel
    async with stream(ferrum, f"echo early; sleep {nap}") as events:
        id = (await anext(events)).job_id
        assert (await anext(events)).stdout == b"early\n"
        running = await ferrum.using(replace(context, patience=0)).runner.get_job(job_id=id)
        assert (running.status, running.stdout) == (pb.JOB_STATUS_RUNNING, "early\n")
    assert (await ferrum.runner.get_job(job_id=id)).status == pb.JOB_STATUS_CANCELLED
    await eventually(lambda: not processes_with(nap))


@pytest.mark.long
async def test_a_reader_that_lags_holds_the_job_up_but_not_its_time_limit(dispatcher, context):
    ferrum = Ferrum(dispatcher, context)
    async with stream(ferrum, "yes", timeout_seconds=1) as events:
        job = await ferrum.runner.get_job(job_id=await id_once_begun(events))
        waiting = sum([len(event.stdout) async for event in events])
    assert job.status == pb.JOB_STATUS_TIMED_OUT
    assert waiting < 30 * 2**20  # unheld, it would be hundreds


async def id_once_begun(events):
    id = (await anext(events)).job_id
    await anext(events)
    return id
