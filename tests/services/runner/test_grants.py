from dataclasses import replace

import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, Ferrum, PermissionDeniedError, PreconditionError
from ferrum.client.context import AGENT, OPERATOR, USE
from tests.services.runner.support import on_each_tree
from tests.support import git, make_repository, write_files


async def run(runner, script, **grant):
    command = pb.RunCommandRequest(argv=["sh", "-c", script], apply_changes=True)
    stream = runner.stream_command(command=command, grant=pb.Grant(title="Agent", **grant))
    return [message async for message in stream][-1].result


async def test_not_even_an_operator_can_give_a_grant(on_each_channel):
    ferrum = on_each_channel
    operator = ferrum.using(replace(ferrum.context, scopes=frozenset({USE, OPERATOR})))
    with pytest.raises(PermissionDeniedError, match="agent server"):
        await run(operator.runner, "true")


def test_the_scope_crosses_no_channel():
    sent = CallContext(scopes=frozenset({USE, AGENT})).to_bytes()
    assert CallContext.from_bytes(sent).scopes == {USE}


@on_each_tree
async def test_what_a_grant_opens(dispatcher, context, confined, workspace, home, tmp_path):
    clone = make_repository(home / "clone", {"a": ""})
    confined = confined.in_clone(clone, workspace)
    write_files(tmp_path, {"data/lent/x": "", "data/closed": "closed\n", "shown": "shown\n"})
    runner = Ferrum(dispatcher, replace(confined, scopes=frozenset({USE, AGENT}))).runner
    script = f"cat - {tmp_path}/shown {home}/closed > a; git commit -am A && echo y > {home}/lent/x"
    readable = [f"{tmp_path}/shown", f"{home}/closed"]
    result = await run(runner, script, stdin=b"in\n", readable=readable, writable=[f"{home}/lent"])

    assert (clone / "a").read_text() == "in\nshown\n"
    assert (home / "lent/x").read_text() == "y\n"
    assert git(clone, "log", "--format=%s") == "Start"
    runner = Ferrum(dispatcher, context).runner
    record = (await runner.get_record(job_id=result.job_id)).record
    assert (record.request.argv, record.result.stdout) == (["Agent"], "")
    with pytest.raises(PreconditionError, match="coding agent"):
        await runner.replay_job(job_id=result.job_id)
