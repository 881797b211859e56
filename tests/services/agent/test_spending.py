from dataclasses import replace

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.metering.v1.metering_pb2 import UNIT_TOKENS, UNIT_USD
from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE
from ferrum.engines.caps import set_caps
from ferrum.services.agent import spending


@pytest.mark.parametrize(
    ("labels", "unit", "limit", "is_the_tasks"),
    [
        ({"run": "r"}, UNIT_USD, "2", True),
        ({"run": "r"}, UNIT_USD, "0.5", False),
        ({}, UNIT_USD, "0.5", False),
        ({"agent": "ferrum"}, UNIT_USD, "0.5", False),
        ({"agent": "claude"}, UNIT_USD, "0.5", True),
        ({}, UNIT_TOKENS, "100", True),
        ({}, UNIT_TOKENS, "0", False),
    ],
)
async def test_a_task_is_blamed_only_if_no_wider_budget_is_tighter(
    dispatcher, context, labels, unit, limit, is_the_tasks
):
    context = replace(context, run_id="r", scopes=frozenset({USE, OPERATOR}))
    ledger = Ferrum(dispatcher, context).metering
    await set_caps(ledger, pb.Caps(usd="1"), "r", "t")
    await ledger.set_budget(labels=labels, unit=unit, limit=limit)
    assert await spending.is_tightest(ledger, "t", pb.Executor(name="loop")) == is_the_tasks


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(45, "45 s"), (3600, "60 minutes"), (9000, "2.5 hours"), (7 * 86400, "7 days")],
)
def test_a_cap_on_time_is_said_in_a_fitting_unit(seconds, words):
    request = pb.StartRunRequest(attempts=1, task_caps=pb.Caps(seconds=seconds))
    said = spending.caps_in_words(request, pb.Executor(enforcement=pb.ENFORCEMENT_NONE))
    assert f"; {words}, 1 attempt for a task" in said
