"""Shapes and memory policies, compared on the same tasks."""

import json

import pytest

from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.api.team.v1.workflow_pb2 import (
    MEMORY_ISOLATED,
    SHAPE_APPROVAL_GATE,
    SHAPE_SINGLE_AGENT,
    Setup,
)
from ferrum.services.experiments import designs
from tests.services.experiments.conftest import answer
from tests.services.experiments.samples import SIX, arm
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
