"""Shapes and memory policies, compared on the same tasks."""

import json
from unittest.mock import AsyncMock

import pytest

from ferrum.api.agent.v1.agent_pb2 import (
    RUN_STATUS_PAUSED,
    TASK_STATUS_BLOCKED,
    TASK_STATUS_FAILED,
    TASK_STATUS_VERIFIED,
)
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.api.team.v1.workflow_pb2 import (
    FAILURE_STEP,
    MEMORY_ISOLATED,
    SHAPE_APPROVAL_GATE,
    SHAPE_SINGLE_AGENT,
    STATE_ERROR,
    Setup,
    Workflow,
)
from ferrum.services.experiments import designs, teams
from ferrum.services.experiments.trials import agents
from tests.services.experiments.conftest import answer
from tests.services.experiments.samples import SIX, arm, exercise
from tests.services.team.support import APPROVED


def with_roles(request):
    """Only a plan tells the implementer of the convention, and only if memory is shared."""
    prompt = json.dumps(request["messages"])
    assert "test_house" not in json.dumps(request)
    if "Plan it" in prompt:
        return json.dumps(
            {"steps": [{"key": "a", "title": "Return a tuple", "details": "", "after": []}]}
        )
    return json.dumps(APPROVED) if "Review it" in prompt else answer(request)


@pytest.mark.long
async def test_teams_are_judged_by_what_they_never_saw(conduct, host, home, monkeypatch):
    monkeypatch.setattr(designs, "_MIN_TASKS", 1)
    host.reply = with_roles
    alone = arm(name="alone", team=Setup(shape=SHAPE_SINGLE_AGENT, memory=MEMORY_ISOLATED))
    gated = arm(name="gated", team=Setup(shape=SHAPE_APPROVAL_GATE))
    state = await conduct(design=pb.DESIGN_COMPARE, exercises=SIX[:1], a=alone, b=gated)
    assert [trial.failure for trial in state.trials] == ["wrong_result", ""], state
    a, b = state.comparisons[0].teams
    assert (dict(a.failures), dict(b.failures), b.rounds) == ({"wrong_result": 1}, {}, 1)
    assert b.tokens > a.tokens > 0
    assert (a.tool_calls > 0, a.context_growth) == (True, 1)
    assert not list((home / "clones").iterdir())


async def test_a_team_that_keeps_finding_its_host_down_pauses_the_experiment(conduct, monkeypatch):
    async def work(ferrum, arm, exercise, without, namespace, trial):
        trial.status = TASK_STATUS_VERIFIED
        if arm.name == "b" and exercise.id in down:
            trial.status, trial.failure = TASK_STATUS_BLOCKED, "environment"
            trial.reason = "the login has expired"

    monkeypatch.setattr(teams, "work", work)
    down = {one.id for one in SIX} - {SIX[1].id}
    arms = {side: arm(team=Setup(shape=SHAPE_SINGLE_AGENT)) for side in "ab"}
    paused = await conduct(design=pb.DESIGN_COMPARE, exercises=SIX, **arms)
    assert (paused.status, paused.error) == (RUN_STATUS_PAUSED, "the login has expired")
    down.clear()
    done = await conduct(resume="latest")
    blocked = [one.task for one in done.trials if one.status == TASK_STATUS_BLOCKED]
    assert (len(done.trials), blocked) == (12, [SIX[0].id, SIX[2].id])


@pytest.mark.parametrize(
    ("test", "status", "failure"),
    [("test_task.py", TASK_STATUS_FAILED, "step"), ("missing.py", TASK_STATUS_BLOCKED, "")],
)
async def test_a_task_that_nobody_could_do_is_no_failure_of_a_team(
    ferrum, monkeypatch, test, status, failure
):
    failed = Workflow(state=STATE_ERROR, failure=FAILURE_STEP)
    monkeypatch.setattr(teams, "_see_through", AsyncMock(return_value=(failed, b"")))
    task, trial = exercise("twice"), pb.Trial()
    task.tests[:] = [test]
    await teams.work(agents(ferrum), arm(), task, [], "", trial)
    assert (trial.status, trial.failure) == (status, failure)
