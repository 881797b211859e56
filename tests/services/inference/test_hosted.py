import asyncio
import dataclasses
import threading

import pytest

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client.errors import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PreconditionError,
    UnauthenticatedError,
    UnavailableError,
)
from tests.anthropic_mock import AnthropicMock, Failure, events
from tests.services.inference.helpers import pull, user

MODEL = "claude-sonnet-4-6"
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


@pytest.fixture
def caller(ferrum, context):
    def client(url, key="key-one", **changes):
        providers = {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": url}
        return ferrum.using(dataclasses.replace(context, providers=providers, **changes)).inference

    return client


@pytest.mark.parametrize("name", [MODEL, f"anthropic/{MODEL}", f" {MODEL.title()}\n"])
async def test_a_conversation_goes_out_and_its_reply_comes_back(caller, name):
    usage = {"cache_read_input_tokens": 7, "cache_creation_input_tokens": 5, "output_tokens": 3}
    messages = [*user("a"), pb.Message(role=pb.ROLE_ASSISTANT, content="b"), *user("c")]
    with AnthropicMock(lambda body: events("héllo", "stop_sequence", **usage)) as mock:
        reply = await caller(mock.url, "key-one\r\n").generate(
            model=name, system="s", messages=messages, max_tokens=50_000, stop=["x"], temperature=1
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
        "system": "s",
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


async def test_the_process_environment_is_never_used(caller, monkeypatch):
    with AnthropicMock(lambda body: "hi") as mock, AnthropicMock(lambda body: "no") as decoy:
        for name in ("ANTHROPIC_BASE_URL", "http_proxy", "all_proxy"):
            monkeypatch.setenv(name, decoy.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "daemons")
        monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "daemons")
        monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Api-Key: daemons\nX-Team: daemons")
        await caller(mock.url).generate(model=MODEL, messages=user("a"))
        with pytest.raises(PreconditionError, match="set ANTHROPIC_API_KEY"):
            await caller(mock.url, key="").generate(model=MODEL, messages=user("a"))
    [request] = mock.requests
    assert "daemons" not in str(request.headers)
    assert decoy.requests == []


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


async def test_a_reply_cut_off_anywhere_is_an_error(caller):
    whole = events("two halves")
    streams = [whole[:length] for length in range(len(whole))]
    streams += [[*whole[:3], OVERLOADED], events("paused", "pause_turn")]
    for stream in streams:
        with (
            AnthropicMock(lambda body, stream=stream: stream) as mock,
            pytest.raises(UnavailableError, match="try again"),
        ):
            await caller(mock.url).generate(model=MODEL, messages=user("a"))


@pytest.mark.parametrize(
    ("failure", "error", "attempts"),
    [
        (Failure(400, "invalid_request_error", "prompt is too long: 3 > 2"), LimitExceededError, 1),
        (Failure(400, "invalid_request_error", "max_tokens is too large"), InvalidArgumentError, 1),
        (Failure(401, "authentication_error", "bad key key-one"), UnauthenticatedError, 1),
        (Failure(404, "not_found_error", "no such model"), NotFoundError, 1),
        (Failure(429, "rate_limit_error", "slow down"), LimitExceededError, 3),
        (Failure(529, "overloaded_error", "Overloaded"), UnavailableError, 3),
    ],
)
async def test_the_hosts_errors_keep_their_meaning_but_not_the_key(
    caller, failure, error, attempts
):
    with AnthropicMock(lambda body: failure) as mock, pytest.raises(error) as raised:
        await caller(mock.url).generate(model=MODEL, messages=user("a"))
    assert failure.message.replace("key-one", "[key]") in str(raised.value)
    assert len(mock.requests) == attempts


async def test_an_unreachable_host_is_unavailable(caller):
    with AnthropicMock(lambda body: "hi") as mock:
        pass
    with pytest.raises(UnavailableError, match="check the connection"):
        await caller(mock.url).generate(model=MODEL, messages=user("a"))


async def test_a_slow_reply_can_be_waited_for_or_cancelled(caller):
    release = threading.Event()
    with AnthropicMock(lambda body: release.wait(30) and "at last") as mock:
        hasty = caller(mock.url, patience=0.01)
        kept, dropped = [await hasty.generate(model=MODEL, messages=user("a")) for _ in range(2)]
        assert (kept.status, kept.text) == (pb.STATUS_RUNNING, "")
        with pytest.raises(NotFoundError):
            await caller(mock.url, principal="another").wait_generation(id=kept.id)
        cancelled = (await hasty.cancel_generation(id=dropped.id)).generation
        assert cancelled.status == pb.STATUS_CANCELLED
        release.set()
        done = (await caller(mock.url).wait_generation(id=kept.id)).generation
    assert (done.status, done.text, done.id) == (pb.STATUS_DONE, "at last", kept.id)
