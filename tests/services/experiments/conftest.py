"""A model that keeps a convention only once it is told of it, and suites for it to work."""

import json
import re
from dataclasses import replace

import pytest

from ferrum.api.agent.v1.agent_pb2 import RUN_STATUS_RUNNING
from ferrum.client import Ferrum
from tests.anthropic_mock import AnthropicMock
from tests.services.experiments.samples import MODEL


def answer(request):
    prompt = json.dumps(request["messages"])
    if "<evidence>" in prompt:
        lesson = "Return a tuple, not a list." * ("expected a tuple" in prompt)
        return json.dumps({"point": "A tuple.", "lesson": lesson})
    body = "(n, n)" if "a tuple" in prompt else "[n, n]"
    return f"```python\ndef {re.search('Add `(.+?)`', prompt)[1]}(n):\n    return {body}\n```"


@pytest.fixture
def host():
    with AnthropicMock(answer) as mock:
        yield mock


@pytest.fixture
def ferrum(dispatcher, context, host):
    keys = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
    return Ferrum(dispatcher, replace(context, providers=keys, model=MODEL))


@pytest.fixture
def conduct(ferrum):
    """Starts an experiment, and returns it once it has ended."""

    async def conduct(client=ferrum, **request):
        state = (await client.experiments.start_experiment(**request)).experiment
        while state.status == RUN_STATUS_RUNNING:
            got = await client.experiments.get_experiment(id=state.id, wait_seconds=45)
            state = got.experiment
        return state

    return conduct
