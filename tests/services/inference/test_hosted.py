import asyncio
import dataclasses
import threading

import pytest

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client.errors import (
    FerrumError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
)
from ferrum.services.inference import generation
from tests.anthropic_mock import AnthropicMock, Failure, events
from tests.services.inference.helpers import pull, user

MODEL = "claude-sonnet-4-6"


@pytest.fixture
def caller(ferrum, context):
    def client(url, key="key-one", **changes):
        providers = {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": url}
        return ferrum.using(dataclasses.replace(context, providers=providers, **changes)).inference

    return client


async def test_each_spelling_names_the_same_model(caller):
    with AnthropicMock(lambda body: "hi") as mock:
        for name in (MODEL, f"anthropic/{MODEL}", f" {MODEL.title()}\n"):
            assert (await caller(mock.url).describe_model(model=name)).model == MODEL


async def test_a_conversation_goes_out_and_its_reply_comes_back(caller):
    usage = {"cache_read_input_tokens": 7, "cache_creation_input_tokens": 5, "output_tokens": 3}
    messages = [*user("a"), pb.Message(role=pb.ROLE_ASSISTANT, content="b"), *user("c")]
    with AnthropicMock(lambda body: events("héllo", "stop_sequence", **usage)) as mock:
        reply = await caller(mock.url, "key-one\r\n").generate(
            model=MODEL, system="s", messages=messages, max_tokens=50_000, stop=["x"], temperature=1
        )
    assert (reply.text, reply.tier) == ("héllo", "anthropic")
    assert reply.stop_reason == pb.STOP_REASON_STOP_SEQUENCE
    assert reply.usage == pb.Usage(
        input_tokens=10, cache_read_tokens=7, cache_write_tokens=5, output_tokens=3
    )
    [request] = mock.requests
    assert request.api_key == "key-one"
    assert request.body == {
        "model": MODEL,
        "system": [{"type": "text", "text": "s", "cache_control": {"type": "ephemeral"}}],
        "cache_control": {"type": "ephemeral"},
        "messages": [
            {"role": "user", "content": "a"},
            {"role": "assistant", "content": "b"},
            {"role": "user", "content": "c"},
        ],
        "max_tokens": 50_000,
        "stop_sequences": ["x"],
        "stream": True,
    }


async def test_callers_at_once_keep_their_own_keys_and_addresses(caller):
    both = threading.Barrier(2, timeout=30)

    def echo(body):
        both.wait()
        return body["messages"][0]["content"]

    with AnthropicMock(echo) as one, AnthropicMock(echo) as two:
        replies = await asyncio.gather(
            caller(one.url, "key-one").generate(model=MODEL, messages=user("one")),
            caller(two.url, "key-two").generate(model=MODEL, messages=user("two")),
        )
    assert [reply.text for reply in replies] == ["one", "two"]
    assert [request.api_key for request in one.requests + two.requests] == ["key-one", "key-two"]


async def test_a_hosted_model_is_ready_for_whoever_has_a_key(ferrum, caller):
    with AnthropicMock(lambda body: "hi") as mock:
        described = await caller(mock.url).describe_model(model=MODEL)
    assert (described.hosted, described.ready, described.download_bytes) == (True, True, 0)
    assert await pull(ferrum, MODEL) == mock.requests == []
    with pytest.raises(PreconditionError, match="set ANTHROPIC_API_KEY"):
        await ferrum.inference.describe_model(model=MODEL)
    with pytest.raises(PreconditionError, match="ANTHROPIC_BASE_URL must be"):
        await caller("localhost").describe_model(model=MODEL)
    with pytest.raises(PreconditionError, match="characters that no key has"):
        await caller(mock.url, "“key”").describe_model(model=MODEL)


async def test_an_unreachable_host_is_unavailable(caller, monkeypatch):
    monkeypatch.setattr(generation, "RETRY_PAUSES", ())
    with AnthropicMock(lambda body: "hi") as mock:
        pass
    with pytest.raises(UnavailableError, match="check the connection"):
        await caller(mock.url).generate(model=MODEL, messages=user("a"))


async def test_a_limits_reason_survives_a_chain_a_stream_and_the_channel(caller, monkeypatch):
    monkeypatch.setattr(generation, "RETRY_PAUSES", ())
    request = {"model": MODEL, "fallbacks": ["deepseek/keyless"], "messages": user("a")}
    with AnthropicMock(None) as mock:
        for status, said, reason in [
            (400, "prompt is too long", "context"),
            (400, "request (9 tokens) exceeds the available context size", "context"),
            (400, "Your credit balance is too low", "credit"),
            (429, "slow down", "rate"),
            (400, "the thinking budget is too low", ""),
        ]:
            mock.reply = lambda body, failure=(status, "", said): Failure(*failure)
            inference = caller(mock.url)
            for call in (
                inference.generate(**request),
                anext(inference.stream_generation(**request)),
            ):
                with pytest.raises(FerrumError, match="none of the models") as raised:
                    await call
                assert raised.value.reason == reason


async def test_a_slow_reply_can_be_waited_for_or_cancelled(caller):
    release = threading.Event()
    with AnthropicMock(lambda body: release.wait(30) and "at last") as mock:
        hasty = caller(mock.url, patience=0.01)
        kept, dropped = [await hasty.generate(model=MODEL, messages=user("a")) for _ in range(2)]
        assert (kept.status, kept.text) == (pb.STATUS_RUNNING, "")
        with pytest.raises(NotFoundError):
            await caller(mock.url, principal="another").wait_generation(id=kept.id)
        cancelled = (await hasty.wait_generation(id=dropped.id, cancel=True)).generation
        assert cancelled.status == pb.STATUS_CANCELLED
        release.set()
        done = (await caller(mock.url).wait_generation(id=kept.id)).generation
    assert (done.status, done.text, done.id) == (pb.STATUS_DONE, "at last", kept.id)
