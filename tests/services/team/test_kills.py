"""kill -9 in every stage. Iterating is the stage of executing, a second time."""

import json
import os
import signal
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import UnavailableError, connect
from ferrum.client.context import OPERATOR, USE
from tests.anthropic_mock import AnthropicMock
from tests.services.team.support import APPROVED, FIXED, GOAL, plan, rested, standing, states
from tests.support import eventually, git


class Model:
    """Holds back its first answer to the planner, and counts the answers that it gives."""

    def __init__(self):
        self.answers, self.asked, self.released = Counter(), threading.Event(), threading.Event()

    def __call__(self, request):
        if not self.asked.is_set():
            self.asked.set()
            self.released.wait(60)
            return "never read"
        topic, reply = self._reply(json.dumps(request["messages"]))
        self.answers[topic] += 1
        return json.dumps(reply) if isinstance(reply, dict) else f"```python\n{reply}```"

    def _reply(self, prompt):
        if "Plan it" in prompt:
            return "plan", plan("fix")
        if "Review it" in prompt:
            return "review", APPROVED
        return "fix", FIXED


@pytest.mark.long
async def test_it_ends_with_no_effect_or_charge_doubled(repository, environ):
    model, killed_in = Model(), []
    with AnthropicMock(model) as host:
        keys = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
        async with connect([repository], environ | keys) as ferrum:
            ferrum = ferrum.using(replace(ferrum.context, scopes=frozenset({USE, OPERATOR})))

            async def kill(when):
                async def has_come():
                    workflow = (await ferrum.team.get_workflow(id=id)).workflow
                    assert not workflow.error
                    return when(workflow) and standing(workflow)

                pid = (await ferrum.daemon.get_status()).pid
                killed_in.append(await eventually(has_come, 120))
                os.kill(pid, signal.SIGKILL)
                await eventually(lambda: not psutil.pid_exists(pid))
                with suppress(UnavailableError):  # the connection finds out that it is lost
                    await ferrum.daemon.get_status()

            setup = pb.Setup(everyone=pb.Member(agent="steps", model="claude-sonnet-4-6"))
            id = (await ferrum.team.submit(goal=GOAL, setup=setup)).id
            await kill(lambda workflow: model.asked.is_set())
            model.released.set()
            await kill(lambda workflow: model.answers["fix"] and has_written(environ))
            await kill(lambda workflow: workflow.activity == "verifying the work")
            await kill(lambda workflow: workflow.approval.id)
            await ferrum.team.decide(id="merge-1", approve=True)
            await kill(lambda workflow: workflow.activity == "testing the merged result")
            done = await rested(ferrum, id)
            assert killed_in == [
                *("planning", "executing", "reviewing", "awaiting_approval", "merging")
            ]
            assert (standing(done), set(model.answers.values())) == ("done", {1})
            rows = (await ferrum.metering.list_usage()).rows
            assert sum(not (row.estimated or row.failed) for row in rows) == len(model.answers)
            assert (await states(ferrum, done)).count("done") == 1
    assert git(repository, "branch").split() == [done.branch, "*", "main"]
    assert git(repository, "rev-list", "--count", "main") == "2"


def has_written(environ):
    """The model's fix is in the agent's clone, and isn't judged yet."""
    files = Path(environ["FERRUM_HOME"]).glob("clones/*-exercise-*/calc.py")
    with suppress(FileNotFoundError):  # a checkout is replacing it
        return any(file.read_text() == FIXED for file in files)
