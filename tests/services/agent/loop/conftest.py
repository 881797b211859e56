from dataclasses import replace
from types import SimpleNamespace

import pytest

from ferrum.client import Ferrum
from ferrum.services.agent.executors.loop import LoopExecutor
from ferrum.services.agent.executors.model import Model
from ferrum.services.agent.executors.protocol import Assignment
from ferrum.services.agent.recorder import Recorder
from ferrum.services.agent.task_list import Task
from tests.anthropic_mock import AnthropicMock, in_turn
from tests.services.agent.loop.helpers import FILES, MODEL, TITLE
from tests.support import make_repository


@pytest.fixture
def settings(settings, tmp_path):
    """No local model has been pulled."""
    return replace(settings, model_cache=tmp_path / "models")


@pytest.fixture
def host():
    with AnthropicMock(None) as host:
        yield host


@pytest.fixture
def context(context, host, monkeypatch):
    monkeypatch.setattr("ferrum.services.inference.generation.RETRY_PAUSES", ())
    providers = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
    return replace(context, run_id="run-1", providers=providers)


@pytest.fixture
def ferrum(dispatcher, context):
    return Ferrum(dispatcher, context)


@pytest.fixture
def episode():
    return []


@pytest.fixture
def assignment(ferrum, workspace, tmp_path, episode):
    make_repository(workspace, FILES)
    return Assignment(
        task=Task(id="double", title=TITLE),
        ferrum=Recorder(ferrum, episode),
        referee=SimpleNamespace(tests=["test_sums.py::test_double"]),
        records=tmp_path / "records",
        report=lambda doing: None,
    )


@pytest.fixture
async def hosted(ferrum):
    return Model(await ferrum.inference.describe_model(model=MODEL))


@pytest.fixture
def session(hosted, assignment, host):
    """Begins a session whose model gives these replies in turn, and the last from then on."""

    def session(*replies, **limits):
        host.reply = in_turn(*replies)
        return LoopExecutor(hosted, **limits).take(assignment)

    return session
