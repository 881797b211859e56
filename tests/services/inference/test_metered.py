"""Retries, fallbacks and budgets, and what each leaves in the ledger."""

import asyncio
import threading
import time
from contextlib import ExitStack, aclosing
from dataclasses import replace
from decimal import Decimal

import pytest

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.api.metering.v1 import metering_pb2
from ferrum.client import (
    CallContext,
    DeadlineExceededError,
    Ferrum,
    LimitExceededError,
    PreconditionError,
    UnauthenticatedError,
    UnavailableError,
)
from ferrum.services.inference import generation, meter, queues, tiers
from ferrum.services.metering import clock, reservations
from tests.anthropic_mock import AnthropicMock, Failure, events
from tests.services.inference.helpers import user
from tests.support import eventually

SONNET = "claude-sonnet-4-6"
OVERLOAD = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def answer(text, model=SONNET, **usage):
    stream = events(text, **usage)
    stream[0]["message"]["model"] = model
    return stream


@pytest.fixture
def held():
    """A mock's reply that waits for this goes on when the test ends."""
    return threading.Event()


@pytest.fixture
def hosted(dispatcher, workspace, environ, monkeypatch, held):
    """A client whose Anthropic gives these replies in turn, and the last from then on."""
    monkeypatch.setattr(generation, "RETRY_PAUSES", (0.001, 0.001))
    with ExitStack() as stack:

        def connect(*replies):
            def reply(body):
                given = replies[min(len(mock.requests), len(replies)) - 1]
                return given() if callable(given) else given

            mock = stack.enter_context(AnthropicMock(reply))
            stack.callback(held.set)
            keys = {
                "ANTHROPIC_API_KEY": "k",
                "ANTHROPIC_BASE_URL": mock.url,
                "FERRUM_MODEL": SONNET,
            }
            context = replace(CallContext.local([workspace], environ | keys), run_id="run-1")
            return Ferrum(dispatcher, context), mock.requests

        yield connect


async def ledger(ferrum):
    return sorted(
        (await ferrum.metering.list_usage()).rows, key=lambda r: r.recorded_at.ToNanoseconds()
    )


async def cap(ferrum, dollars):
    labels = metering_pb2.Labels(run="run-1")
    await ferrum.metering.set_budget(labels=labels, unit=metering_pb2.UNIT_USD, limit=dollars)


async def budget(ferrum):
    [only] = (await ferrum.metering.list_budgets(run="run-1")).budgets
    return Decimal(only.spent), Decimal(only.reserved)


async def test_the_model_that_answers_is_the_one_that_is_charged(hosted):
    ferrum, _ = hosted(answer("Hi", "claude-opus-4-8", input_tokens=412, output_tokens=264))

    reply = await ferrum.inference.generate(
        model="claude-fable-5",
        messages=user("Hi"),
        purpose=pb.PURPOSE_CODE,
        charge=pb.Charge(agent="a", task="t"),
    )

    [row] = await ledger(ferrum)
    assert (reply.model, Decimal(reply.cost)) == (row.model, Decimal("0.00866"))
    assert (row.model, row.purpose, row.cost) == ("claude-opus-4-8", "code", reply.cost)
    assert (row.labels.run, row.labels.task, row.labels.agent) == ("run-1", "t", "a")


async def test_a_model_at_a_long_path_is_metered_by_the_end_of_it(direct, workspace):
    (file := workspace / f"{'m' * 200}.gguf").touch()

    with pytest.raises(PreconditionError, match="GGUF"):
        await direct.inference.generate(model=str(file), messages=user("Hi"))

    assert [row.model for row in await ledger(direct)] == [file.name[-200:]]


async def test_a_hosts_zero_usage_stands(hosted):
    stream = answer("Some words", input_tokens=0, output_tokens=0)
    ferrum, _ = hosted(stream)

    reply = await ferrum.inference.generate(messages=user("Hi"))

    assert (Decimal(reply.cost), (await ledger(ferrum))[0].estimated) == (0, False)


async def test_each_retry_is_a_row(hosted):
    ferrum, _ = hosted(
        Failure(429, "rate_limit_error", "slow down"), answer("Hi")[:-1], answer("Hi")
    )

    reply = await ferrum.inference.generate(messages=user("Hi"))

    rows = await ledger(ferrum)
    assert (reply.text, len(reply.failures)) == ("Hi", 2)
    assert [(row.failed, row.input_tokens) for row in rows] == [(True, 0), (True, 10), (False, 10)]
    assert Decimal(reply.cost) == sum(Decimal(row.cost) for row in rows)


async def test_an_overload_before_any_text_falls_back(hosted):
    ferrum, requests = hosted([answer("Hi")[0], OVERLOAD])

    stream = ferrum.inference.stream_generation(messages=user("Hi"), fallbacks=["stand-in"])
    pieces = [piece async for piece in stream]

    assert ({piece.model for piece in pieces}, len(requests)) == ({"stand-in"}, 3)
    assert "".join(piece.text for piece in pieces) == pieces[-1].reply.text == "[stand-in] Hi"
    report = await ferrum.metering.report_usage(by=["model"])
    assert {one.group["model"]: one.share for one in report.groups} == {
        SONNET: 0.75,
        "stand-in": 0.25,
    }


async def test_a_failure_after_some_text_ends_the_stream_and_nothing_is_repeated(hosted):
    ferrum, requests = hosted([*answer("one two")[:3], OVERLOAD], answer("one two"))
    stream = ferrum.inference.stream_generation(messages=user("Hi"), fallbacks=["stand-in"])

    assert (await anext(stream)).text == "one"
    with pytest.raises(UnavailableError, match="Overloaded"):
        await anext(stream)

    assert (len(requests), [row.failed for row in await ledger(ferrum)]) == (1, [True])


async def test_when_no_model_answers_the_error_has_every_cause(hosted):
    ferrum, requests = hosted(Failure(401, "authentication_error", "bad key"))

    with pytest.raises(UnauthenticatedError, match=r"(?s)bad key.*DEEPSEEK_API_KEY"):
        await ferrum.inference.generate(messages=user("Hi"), fallbacks=["deepseek/deepseek-chat"])

    assert len(requests) == 1


def stalling(held, text="word " * 80):
    def stream():
        yield from answer(text, input_tokens=25)[:3]
        held.wait()

    return stream


async def test_a_client_that_leaves_pays_for_what_it_got(hosted, held):
    ferrum, _ = hosted(stalling(held))
    await cap(ferrum, "1")

    async with aclosing(ferrum.inference.stream_generation(messages=user("Hi"))) as stream:
        await anext(stream)
        assert (await budget(ferrum))[1] > 0

    [row] = await ledger(ferrum)
    assert (row.input_tokens, row.estimated, 30 <= row.output_tokens <= 70) == (25, True, True)
    assert await budget(ferrum) == (Decimal(row.cost), 0)


@pytest.mark.long
async def test_a_call_that_passes_its_deadline_is_still_recorded(hosted, held):
    ferrum, requests = hosted(answer("Hi"), stalling(held))
    await ferrum.inference.generate(messages=user("Hi"))

    for seconds in (0.2, 2, 20):
        hurried = ferrum.using(replace(ferrum.context, deadline=time.time() + seconds))
        with pytest.raises(DeadlineExceededError):
            await hurried.inference.generate(messages=user("Hi"))
        if len(requests) > 1:
            break

    last = (await ledger(ferrum))[-1]
    assert (last.failed, last.input_tokens > 0) == (True, True)


async def test_no_call_is_made_that_a_budget_has_no_room_for(hosted):
    ferrum, requests = hosted(answer("Hi", output_tokens=1000))
    await cap(ferrum, "0.05")

    calls = [ferrum.inference.generate(messages=user("Hi"), max_tokens=1000) for _ in range(8)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)

    refused = [one for one in outcomes if isinstance(one, LimitExceededError)]
    assert (len(requests), len(refused)) == (3, 5)
    assert {one.reason for one in refused} == {"budget"}
    assert await budget(ferrum) == (Decimal("0.04509"), 0)


async def test_an_unpriced_model_is_neither_free_nor_let_past_a_budget(hosted):
    ferrum, requests = hosted(answer("Hi", "claude-unheard-of"))

    reply = await ferrum.inference.generate(model="claude-unheard-of", messages=user("Hi"))
    await cap(ferrum, "100")

    assert not reply.HasField("cost")
    with pytest.raises(PreconditionError, match="price"):
        await ferrum.inference.generate(model="claude-unheard-of", messages=user("Hi"))
    assert len(requests) == 1


@pytest.mark.long
async def test_a_long_call_keeps_its_reservation(hosted, held, monkeypatch):
    now, renewed, renew = clock.now(), [], reservations.renew

    def noted(*arguments):
        began = now
        renew(*arguments)
        renewed.append(began)

    monkeypatch.setattr(clock, "now", lambda: now)
    monkeypatch.setattr(reservations, "renew", noted)
    monkeypatch.setattr(meter, "LEASE_SECONDS", 0.06)
    ferrum, _ = hosted(stalling(held))
    await cap(ferrum, "1")

    async with aclosing(ferrum.inference.stream_generation(messages=user("Hi"))) as stream:
        await anext(stream)
        for _ in range(2):
            now += clock.SECOND * 4 // 100
            await eventually(lambda: clock.now() in renewed)

        assert (await budget(ferrum))[1] > 0


async def test_a_full_queue_pushes_back_and_empties_when_its_callers_leave(
    hosted, held, monkeypatch
):
    monkeypatch.setattr(tiers, "HOSTED_AT_ONCE", 1)
    monkeypatch.setattr(queues, "MAX_WAITING", 1)
    ferrum, requests = hosted(stalling(held), answer("Hi"))
    impatient = ferrum.using(replace(ferrum.context, patience=0.01))
    running = [await impatient.inference.generate(messages=user("Hi")) for _ in range(2)]
    await eventually(lambda: requests)

    with pytest.raises(LimitExceededError, match="waiting for anthropic already") as refused:
        await ferrum.inference.generate(messages=user("Hi"))
    assert refused.value.reason == "rate"
    for one in reversed(running):
        await ferrum.inference.wait_generation(id=one.id, cancel=True)

    assert ((await ferrum.inference.generate(messages=user("Hi"))).text, len(requests)) == ("Hi", 2)
