import secrets
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE
from tests.anthropic_mock import AnthropicMock
from tests.services.agent.samples import FIX, SHOUT, is_sleeping


class ScriptedModel:
    """Stands in for a hosted model. It gives its replies in turn, and the last one from then on."""

    name = "claude-sonnet-4-6"

    def __init__(self):
        self.replies = []
        self.prompts = []

    def writes(self, *code):
        self.replies += [f"Here it is:\n```python\n{text}\n```" for text in code]

    def answers_together(self, parties):
        """Each task of TWO_BUGS gets its fix, but only once that many are asking."""
        barrier = threading.Barrier(parties)

        def answer(request):
            self.prompts.append(prompt := request["messages"][-1]["content"])
            barrier.wait(60)
            return f"```python\n{SHOUT if 'Fix `shout`' in prompt else FIX}\n```"

        self.answer = answer

    def answer(self, request):
        self.prompts.append(request["messages"][-1]["content"])
        reply = self.replies[min(len(self.prompts), len(self.replies)) - 1]
        return reply() if callable(reply) else reply


@pytest.fixture(autouse=True)
def one_rerun(monkeypatch):
    """A test that a change has broken is run again only once, since each run is a job."""
    monkeypatch.setattr("ferrum.services.agent.verify.flakes.RERUNS", 1)


@pytest.fixture(autouse=True)
def quick_suites(monkeypatch):
    """Which tests are run after an attempt mustn't depend on how busy the machine is."""
    monkeypatch.setattr("ferrum.services.agent.referee._QUICK_SUITE_SECONDS", 3600)


@pytest.fixture
def hang(monkeypatch):
    """A command that hangs. As soon as it does, its job's time runs out."""
    seconds, skipped = f"600.{secrets.randbelow(10**9)}", 0

    def monotonic():
        nonlocal skipped
        skipped = skipped or 600 * is_sleeping(seconds)
        return time.monotonic() + skipped

    clock = SimpleNamespace(monotonic=monotonic)
    monkeypatch.setattr("ferrum.services.runner.execution.time", clock)
    return f"sleep {seconds}"


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def context(context, model):
    with AnthropicMock(lambda request: model.answer(request)) as api:
        yield replace(context, providers={"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": api.url})


@pytest.fixture
def ferrum(dispatcher, context):
    """Runs are slow, so only test_service.py has them on both channels."""
    return Ferrum(dispatcher, context)


@pytest.fixture
def work(ferrum, model):
    """Works the workspace's TASKS.md, and returns the ended run."""

    async def work(client=ferrum, **request):
        started = await client.agent.start_run(**{"agent": "steps", "model": model.name} | request)
        return [update.run async for update in client.agent.watch_run(run_id=started.run_id)][-1]

    return work


@pytest.fixture
def operator(dispatcher, context):
    return Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR})))


@pytest.fixture
def command(work, operator):
    """Like `work`, with a shell command as the agent."""

    async def command(line, **request):
        return await work(operator, agent="", model="", agent_command=line, **request)

    return command
