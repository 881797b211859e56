"""What a run leaves in the graph."""

import asyncio
from dataclasses import replace

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import PermissionDeniedError, to_json
from ferrum.services.agent.chronicle import Chronicle
from ferrum.services.agent.task_list import parse_tasks
from tests.services.agent.samples import FIX, QUICK, statuses
from tests.support import make_repository

TASKS = parse_tasks("- [ ] Parse\n  id: a\n  check: hidden.sh\n- [ ] Print\n  id: b\n  after: a")


async def opened(ferrum):
    chronicle = Chronicle(ferrum, run := pb.Run(), "a long secret, which nobody guesses")
    await chronicle.open("calc", TASKS)
    return chronicle, run


async def plan_of(ferrum, run):
    return to_json((await ferrum.graph.get_plan(plan_id=run.plan_id)).plan)


@pytest.mark.parametrize(
    ("second", "recorded"),
    [(pb.TASK_STATUS_BLOCKED, ("blocked", ["a"])), (pb.TASK_STATUS_VERIFIED, ("done", []))],
)
async def test_a_failure_blocks_what_wasnt_verified_earlier_and_hides_the_check(
    ferrum, second, recorded
):
    chronicle, run = await opened(ferrum)
    reason = "its `check:` couldn't be run: hidden.sh: not found"
    outcomes = [pb.Task(status=pb.TASK_STATUS_BLOCKED, reason=reason), pb.Task(status=second)]
    for task, outcome in zip(TASKS, outcomes, strict=True):
        async with chronicle.step(task, outcome):
            pass
    await chronicle.close()
    steps = (await plan_of(ferrum, run))["steps"]
    assert [(step["status"], step["after"]) for step in steps] == [("failed", []), recorded]
    assert "hidden" not in str(await ferrum.graph.query(query="MATCH (n) RETURN n"))
    assert not run.notes


async def test_no_other_agent_can_claim_or_amend_a_runs_steps(ferrum):
    _, run = await opened(ferrum)
    with pytest.raises(PermissionDeniedError, match="its maker alone"):
        await ferrum.graph.claim_step(plan_id=run.plan_id, agent="other")
    with pytest.raises(PermissionDeniedError, match="its maker alone"):
        await ferrum.graph.amend_plan(plan_id=run.plan_id, cancel=["a"], secret="guess")


async def test_the_lease_is_renewed_while_the_task_is_worked(ferrum, monkeypatch):
    chronicle, run = await opened(ferrum)
    async with chronicle.step(TASKS[0], pb.Task(status=pb.TASK_STATUS_VERIFIED)):
        monkeypatch.setattr("ferrum.services.agent.chronicle.LEASE_SECONDS", 0.03)
        expiries = set()
        async with asyncio.timeout(30):
            while len(expiries) < 3:
                expiries.add((await plan_of(ferrum, run))["steps"][0]["lease_expires_at"])
    assert (await plan_of(ferrum, run))["counts"] == {"ready": 1, "done": 1}


async def test_a_lease_that_ran_out_loses_no_outcome(ferrum, monkeypatch):
    chronicle, run = await opened(ferrum)
    monkeypatch.setattr("ferrum.services.agent.chronicle.LEASE_SECONDS", 0.001)
    async with chronicle.step(TASKS[0], pb.Task(status=pb.TASK_STATUS_VERIFIED)):
        monkeypatch.undo()
        async with asyncio.timeout(30):
            while "claimed" in (await plan_of(ferrum, run))["counts"]:
                pass
    step = (await plan_of(ferrum, run))["steps"][0]
    assert (step["status"], step["attempts"], list(run.notes)) == ("done", 2, [])


async def test_a_token_limited_to_a_namespace_records_in_that_graph(ferrum, context):
    _, run = await opened(ferrum.using(replace(context, namespaces=frozenset({"team"}))))
    assert (await plan_of(ferrum, run))["graph"] == "team"


@pytest.mark.long
async def test_a_graph_that_fails_costs_the_run_only_a_note(settings, workspace, model, work):
    (settings.folder("db") / "graph.sqlite3").write_text("not a database " * 100)
    make_repository(workspace, QUICK)
    model.writes(FIX)
    run = await work()
    assert (statuses(run), run.plan_id) == (["verified"], "")
    assert sum("record in the graph is incomplete" in note for note in run.notes) == 1
