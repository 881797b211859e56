"""The real SDKs, through the gateway, to loopback hosts."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from decimal import Decimal
from functools import partial

import anthropic
import httpx2
import openai
import pytest

from ferrum.client import Ferrum, InvalidArgumentError, PermissionDeniedError
from ferrum.client.context import AGENT
from ferrum.services.metering import clock
from tests.anthropic_mock import AnthropicMock, events
from tests.host_mock import HANG, Failure, in_turn
from tests.openai_mock import OpenAiMock, chunks
from tests.support import eventually

MODEL, SPARE = "claude-sonnet-4-6", "claude-haiku-4-5"
HELLO = {"model": MODEL, "max_tokens": 1000, "messages": [{"role": "user", "content": "Hi"}]}
FALLBACK = f'fallbacks = [{{ model = "{SPARE}" }}]'
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def answer(body, **usage):
    return events("One two three", model=body["model"], **usage)


@pytest.fixture
def host():
    with AnthropicMock(answer) as mock:
        yield mock


@pytest.fixture
def through(one_route, host, stack):
    async def through(options="", *, format="anthropic", url=host.url):
        route = 'keys = ["ci"]\nadapter = "models"\n[routes.options]\napi_key = "real"\n'
        route += f'format = "{format}"\n{options}'
        served = await one_route(route, top='keys.ci.secret = "${KEY}"', urls=[url])
        kind = anthropic.AsyncAnthropic if format == "anthropic" else openai.AsyncOpenAI
        base = served.url + "/v1" * (format == "openai")
        client = kind(
            base_url=base,
            api_key="k-1",
            max_retries=0,
            http_client=httpx2.AsyncClient(trust_env=False),
        )
        return await stack.enter_async_context(client)

    return through


async def said(client, **changes):
    async with client.messages.stream(**HELLO | changes) as stream:
        return await stream.get_final_message()


async def rows(metering, count):
    async def recorded():
        return len(found := (await metering.list_usage()).rows) == count and list(found)[::-1]

    return await eventually(recorded)


async def test_a_stream_is_passed_on_and_charged_to_its_key(through, host, metering):
    host.reply = lambda body: answer(
        body, input_tokens=3, cache_creation_input_tokens=12_304, output_tokens=550
    )
    client = await through()
    assert (await said(client)).content[0].text == "One two three"
    (row,) = await rows(metering, 1)
    assert (Decimal(row.cost), row.labels.agent, row.estimated) == (
        Decimal("0.054399"),
        "ci",
        False,
    )
    assert (host.requests[0].api_key, "k-1" in str(host.requests[0].headers)) == ("real", False)
    with pytest.raises(anthropic.NotFoundError, match="meters only"):
        await client.messages.batches.create(requests=[])
    with pytest.raises(anthropic.AuthenticationError):
        await said(client.with_options(api_key="real"))


async def test_calls_at_once_cant_pass_a_budget(through, host, metering, monkeypatch):
    monkeypatch.setattr(clock, "now", partial(int, clock.now()))  # so that the day doesn't end
    host.reply = lambda body: (
        answer(body, output_tokens=1000) if "max_tokens" in body else {"input_tokens": 10}
    )
    client = await through('budgets = [{ key = "ci", usd = 0.05, period = "day" }]')
    outcomes = await asyncio.gather(*(said(client) for _ in range(8)), return_exceptions=True)
    refused = [one for one in outcomes if isinstance(one, Exception)]
    assert {one.status_code for one in refused} == {402}
    (budget,) = (await metering.list_budgets()).budgets
    assert 0 < Decimal(budget.spent) == (8 - len(refused)) * Decimal("0.01503") <= Decimal("0.05")


async def test_near_its_end_a_budget_shortens_the_answer(through, host):
    host.reply = lambda body: answer(body) if "max_tokens" in body else {"input_tokens": 10}
    await said(await through('budgets = [{ key = "ci", tokens = 5000 }]'), max_tokens=16_000)
    assert host.requests[-1].body["max_tokens"] == 4000


@pytest.mark.parametrize(
    "first",
    [Failure(529, "overloaded_error", "Busy"), [events("")[0], OVERLOADED], events("x")[:1]],
)
async def test_it_falls_back_before_the_first_byte(through, host, metering, first):
    host.reply = in_turn(first, answer({"model": SPARE}))
    stream = await (await through(FALLBACK)).messages.create(**HELLO, stream=True)
    assert [event.message.model async for event in stream if event.type == "message_start"] == [
        SPARE
    ]
    assert [row.failed for row in await rows(metering, 2)] == [True, False]


async def test_after_it_a_cut_is_a_cut(through, host, metering):
    host.reply = lambda body: answer(body)[:3]
    with pytest.raises((httpx2.TransportError, anthropic.APIConnectionError)):
        await said(await through(FALLBACK))
    (row,) = await rows(metering, 1)
    assert (row.failed, row.estimated, row.input_tokens, len(host.requests)) == (True, True, 10, 1)


async def test_a_client_that_leaves_ends_the_call_and_pays_for_what_came(through, host, metering):
    host.reply = lambda body: [*answer(body)[:4], HANG]
    async with (await through()).messages.stream(**HELLO) as stream:
        await anext(aiter(stream.text_stream))
    await eventually(host.left.is_set)
    (row,) = await rows(metering, 1)
    assert (row.estimated, row.output_tokens > 1) == (True, True)


async def test_openai_is_made_to_report_and_keep_to_a_limit(through, metering):
    whole = {"model": "gpt-5", "choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    with OpenAiMock(in_turn(chunks("One two", model="gpt-5"), whole)) as host:
        chat = (
            await through("max_output_tokens = 77", format="openai", url=host.url)
        ).chat.completions
        request = {"model": "gpt-5", "messages": HELLO["messages"]}
        parts = [
            one.choices[0].delta.content async for one in await chat.create(**request, stream=True)
        ]
        assert "".join(filter(None, parts)) == "One two"
        await chat.create(**request)
    sent = host.requests[0]
    assert (sent.api_key, sent.body["max_completion_tokens"]) == ("real", 77)
    streamed, plain = await rows(metering, 2)
    assert (streamed.estimated, streamed.output_tokens > 0, plain.input_tokens) == (False, True, 7)


async def test_thinking_that_a_cut_hides_is_charged_by_the_time_it_took(through, host, metering):
    host.reply = lambda body: [answer(body)[0], HANG]
    client = await through()
    thinking = {"type": "enabled", "budget_tokens": 1024}
    async with await client.messages.create(**HELLO, thinking=thinking, stream=True) as stream:
        await anext(aiter(stream))
        await asyncio.sleep(0.5)
    (row,) = await rows(metering, 1)
    assert 150 <= row.output_tokens <= HELLO["max_tokens"]


async def test_a_dearer_tier_is_reserved_and_charged_at_its_own_rates(through, metering):
    usage = {"prompt_tokens": 0, "completion_tokens": 1000}
    served = ("priority", "default")
    replies = ({"model": "gpt-5", "service_tier": tier, "usage": usage} for tier in served)
    with OpenAiMock(in_turn(*replies)) as host:
        client = await through(
            'budgets = [{ key = "ci", usd = 0.05 }]', format="openai", url=host.url
        )
        ask = partial(client.chat.completions.create, model="gpt-5", messages=[], max_tokens=1000)
        for _ in served:
            await ask(service_tier="priority")
        with pytest.raises(openai.APIStatusError, match="402"):
            await ask(service_tier="priority")
        await ask()
    assert [row.cost for row in await rows(metering, 3)] == ["0.02", "0.01", "0.01"]


async def test_a_cut_call_is_charged_at_the_speed_that_it_asked_for(through, host, metering):
    host.reply = lambda body: answer(body)[:3]
    with pytest.raises((httpx2.TransportError, anthropic.APIConnectionError)):
        await said(await through(), model="claude-opus-4-8", extra_body={"speed": "fast"})
    (row,) = await rows(metering, 1)
    assert (row.estimated, row.rates.output) == (True, "50")


async def test_a_cut_calls_input_is_what_the_host_counted(through, host, metering):
    host.reply = lambda body: [] if "max_tokens" in body else {"input_tokens": 1000}
    client = await through('budgets = [{ key = "ci", tokens = 5000 }]')
    with pytest.raises((httpx2.TransportError, anthropic.APIConnectionError)):
        await said(client, system="an image, say " * 10_000)
    (row,) = await rows(metering, 1)
    assert row.input_tokens == 1020


async def test_the_model_that_a_host_hands_over_to_is_charged(through, host, metering):
    start, *rest = answer({"model": MODEL})
    block = {"type": "fallback", "to": {"model": SPARE}}
    host.reply = lambda body: [
        start,
        {"type": "content_block_start", "content_block": block},
        *rest,
    ]
    async for _ in await (await through()).messages.create(**HELLO, stream=True):
        pass
    assert [row.model for row in await rows(metering, 1)] == [SPARE]


async def test_what_has_no_bound_is_refused(through, upstream):
    upstream.status = 429
    budget = 'budgets = [{ key = "ci", usd = 0.6 }]'
    client = await through(budget, format="openai", url=upstream.url)
    with pytest.raises(openai.APIStatusError, match="402"):
        await client.responses.create(model="gpt-5", input="Hi", previous_response_id="r")
    for wrong in ({"max_tokens": 10**5, "max_completion_tokens": 1}, {"model": "m" * 300}):
        with pytest.raises(openai.BadRequestError):
            await client.chat.completions.create(**{"model": "gpt-5", "messages": []} | wrong)
    assert upstream.asked == ["POST /v1/responses/input_tokens"]
    with pytest.raises(InvalidArgumentError, match="another such budget"):
        await through('budgets = [{ key = "ci", usd = 1 }, { key = "ci", usd = 2 }]')


async def test_a_door_is_only_for_ferrums_servers_and_charges_a_call_that_its_closing_cuts(
    dispatcher, context, host, metering, stack
):
    terms = {
        "format": "anthropic",
        "provider": "anthropic",
        "upstream": host.url,
        "api_key": "real",
        "agent": "ada",
    }
    with pytest.raises(PermissionDeniedError, match="own servers"):
        await anext(Ferrum(dispatcher, context).gateway.open_door(**terms))
    server = Ferrum(dispatcher, replace(context, scopes=context.scopes | {AGENT}, run_id="r"))
    host.reply = lambda body: [*answer(body)[:3], HANG]
    news = await stack.enter_async_context(aclosing(server.gateway.open_door(**terms, task="t")))
    door = await anext(news)
    async with (
        httpx2.AsyncClient(base_url=door.url, trust_env=False, timeout=30) as http,
        http.stream(
            "POST", "/v1/messages", json=HELLO | {"stream": True}, headers={"x-api-key": door.key}
        ),
    ):
        await news.aclose()
        (row,) = (await metering.list_usage()).rows
    labels = [label for _, label in row.labels.ListFields()]
    assert (labels, host.requests[0].api_key) == (["r", "t", "ada", "workspace", "local"], "real")
