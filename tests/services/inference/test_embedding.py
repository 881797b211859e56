"""Vectors from a host, and what they leave in the ledger."""

import asyncio
from dataclasses import replace

import pytest

from ferrum.client import LimitExceededError, UnavailableError
from ferrum.services.inference import queues, tiers
from tests.host_mock import HANG, Failure
from tests.openai_mock import OpenAiMock
from tests.support import eventually

VECTOR = {"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 5}}


@pytest.fixture
def host():
    with OpenAiMock(lambda body: VECTOR) as mock:
        yield mock


@pytest.fixture
def caller(direct, context, host):
    providers = {"OPENAI_BASE_URL": f"{host.url}/v1", "OLLAMA_HOST": host.url}
    return direct.using(replace(context, providers=providers))


@pytest.mark.parametrize(
    ("reply", "words"),
    [({"data": []}, "one vector for each text"), ([b'{"data": [{"embed'], "no whole reply")],
)
async def test_unusable_vectors_are_charged_as_an_estimate(caller, host, reply, words):
    host.reply = lambda body: reply
    with pytest.raises(UnavailableError, match=words):
        await caller.inference.embed(model="openai/e", texts=["twelve bytes"])

    [row] = (await caller.metering.list_usage()).rows
    assert (row.input_tokens, row.estimated, row.failed) == (3, True, True)


async def test_the_pause_that_a_host_asks_for_reaches_the_caller(caller, host):
    host.reply = lambda body: Failure(429, "", "slow down", {"retry-after": "7"})
    with pytest.raises(LimitExceededError) as raised:
        await caller.inference.embed(model="openai/e", texts=["a"])

    assert raised.value.retry_after == 7
    assert [row.input_tokens for row in (await caller.metering.list_usage()).rows] == [0]


async def test_a_stalled_host_fills_only_its_own_queue_and_is_charged_when_left(
    caller, host, monkeypatch
):
    monkeypatch.setattr(tiers, "HOSTED_AT_ONCE", 1)
    monkeypatch.setattr(queues, "MAX_WAITING", 0)
    host.reply = lambda body: [HANG] if body["model"] == "slow" else VECTOR
    stalled = asyncio.create_task(caller.inference.embed(model="openai/slow", texts=["four"]))
    await eventually(lambda: host.requests)

    with pytest.raises(LimitExceededError, match="waiting for openai"):
        await caller.inference.embed(model="openai/e", texts=["a"])
    await caller.inference.embed(model="ollama/e", texts=["a"])
    stalled.cancel()
    await asyncio.wait([stalled])

    rows = (await caller.metering.list_usage()).rows
    assert {(row.provider, row.model, row.input_tokens, row.estimated) for row in rows} == {
        ("local", "ollama/e", 5, False),
        ("openai-compatible", "slow", 1, True),
    }
