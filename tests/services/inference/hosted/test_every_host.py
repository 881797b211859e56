"""What holds for both protocols."""

import asyncio
import time
import traceback
from contextlib import aclosing
from email.utils import formatdate

import pytest

from ferrum.client import errors
from ferrum.services.inference.engine import StopReason, ToolCall, TransientError, Usage
from tests import anthropic_mock, openai_mock
from tests.host_mock import HANG, Failure
from tests.services.inference.hosted.helpers import KEY, TOOLS, everything, hosting, prompt, reply

CLAUDE, GPT = "claude-x", "openai/x"
TEXT = "sixteen bytes...and sixteen more"


@pytest.fixture(params=[CLAUDE, GPT])
def name(request):
    return request.param


def stream(name, text="", end="turn", *, calls=(), tokens=(25, 9)):
    if name == CLAUDE:
        reason = {"turn": "end_turn", "tools": "tool_use", "length": "max_tokens"}.get(end, end)
        usage = {"input_tokens": tokens[0], "output_tokens": tokens[1]}
        return anthropic_mock.events(text, reason, model="other", calls=calls, **usage)
    reason = {"turn": "stop", "tools": "tool_calls"}.get(end, end)
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return openai_mock.chunks(text, reason, model="other", calls=calls, **usage)


async def test_each_piece_is_charged_before_it_is_given(name):
    with hosting(name, stream(name, TEXT)) as (engine, _):
        events = await everything(engine)
    assert events[0] == Usage(input_tokens=3, estimated=True)
    before = [events[n - 1] for n, event in enumerate(events) if isinstance(event, str)]
    assert [(usage.output_tokens, usage.estimated) for usage in before] == [(4, True), (8, True)]
    assert (events[-1].text, events[-1].tier) == (TEXT, engine.tier)
    assert events[-1].usage == Usage(input_tokens=25, output_tokens=9, model="other")


async def test_a_caller_that_leaves_closes_the_connection(name):
    with hosting(name, [*stream(name, TEXT)[:3], HANG]) as (engine, mock):
        async with aclosing(engine.generate(prompt())) as events:
            while not isinstance(await anext(events), str):
                pass
        assert await asyncio.to_thread(mock.left.wait, 30)


async def test_explicit_zeros_stand_and_malformed_counts_are_estimated(name):
    with hosting(name, stream(name, TEXT, tokens=(0, 0))) as (engine, mock):
        assert (await reply(engine)).usage == Usage(model="other")
        for bad in (-1, "9", 1.5, True, None, 2**40, {}):
            mock.reply = lambda body, bad=bad: stream(name, TEXT, tokens=(bad, bad))
            usage = (await reply(engine)).usage
            assert usage == Usage(input_tokens=3, output_tokens=8, model="other", estimated=True)


async def test_an_estimate_stays_within_max_tokens(name):
    with hosting(name, stream(name, TEXT, tokens=(1, None))) as (engine, _):
        assert (await reply(engine, max_tokens=5)).usage.output_tokens == 5


async def test_a_stream_that_breaks_anywhere_is_worth_another_try(name):
    whole = stream(name, TEXT)
    needed = len(whole) if name == CLAUDE else len(whole) - 2
    overloaded = (anthropic_mock if name == CLAUDE else openai_mock).OVERLOADED
    broken = [whole[:length] for length in range(needed)]
    broken += [[overloaded], [*whole[:3], overloaded], [b"event: ping2\ndata: {\n\n"], {}]
    with hosting(name, *broken) as (engine, mock):
        for _ in broken:
            with pytest.raises(TransientError, match="try again"):
                await reply(engine)
    assert len(mock.requests) == len(broken)


async def test_tool_calls_arrive_whole_with_ids_of_their_own(name):
    calls = [("a", "read", '{"path": "é"}'), ("b", "list", ""), ("b", "list", "{}")]
    with hosting(name, stream(name, "So.", "tools", calls=calls)) as (engine, _):
        *events, got = await everything(engine, tools=TOOLS)
    assert (got.text, got.stop_reason) == ("So.", StopReason.TOOL_USE)
    assert got.tool_calls[:2] == (ToolCall("a", "read", {"path": "é"}), ToolCall("b", "list", {}))
    assert len({call.id for call in got.tool_calls}) == 3
    assert events[-2].output_tokens > 5


async def test_what_is_no_call_is_never_passed_off_as_one(name):
    with hosting(name, stream(name, "", "length", calls=[("a", "read", "")])) as (engine, mock):
        cut = await reply(engine, tools=TOOLS)
        assert (cut.stop_reason, cut.tool_calls) == (StopReason.MAX_TOKENS, ())
        wrong = ('{"path": ', "[]", "null", '{"a": NaN}', '{"a": "\\ud800"}', "[" * 5000)
        for calls in ([], [("a", "list", "{}")], *([("a", "read", text)] for text in wrong)):
            mock.reply = lambda body, calls=calls: stream(name, "", "tools", calls=calls)
            with pytest.raises(errors.UnavailableError, match="try again"):
                await reply(engine, tools=TOOLS, tool_choice="required", required_tool="read")


async def test_each_failure_keeps_its_meaning_but_not_the_key(name):
    cases = [
        (307, "", "moved", errors.PreconditionError, False),
        (400, "invalid_request_error", "max_tokens is large", errors.InvalidArgumentError, False),
        (400, "invalid_request_error", "prompt is too long", errors.LimitExceededError, False),
        (400, "", "maximum context length is 8", errors.LimitExceededError, False),
        (400, "", "Your credit balance is too low", errors.PreconditionError, False),
        (401, "authentication_error", f"bad key:{KEY}", errors.UnauthenticatedError, False),
        (404, "not_found_error", "no such model", errors.NotFoundError, False),
        (422, "", "bad field", errors.InvalidArgumentError, False),
        (429, "insufficient_quota", "no quota", errors.PreconditionError, False),
        (429, "rate_limit_error", "slow down", errors.LimitExceededError, True),
        *((code, "", "busy", errors.UnavailableError, True) for code in (408, 409, 503, 529)),
    ]
    with hosting(name, "") as (engine, mock):
        for status, kind, said, expected, is_transient in cases:
            failure = Failure(status, kind, said, {"location": mock.url + mock.paths[0]})
            mock.reply = lambda body, failure=failure: failure
            with pytest.raises(TransientError if is_transient else expected) as raised:
                await anext(engine.generate(prompt()))
            assert isinstance(getattr(raised.value, "error", raised.value), expected)
            assert said.replace(KEY, "[key]") in str(raised.value)
            assert KEY not in "".join(traceback.format_exception(raised.value))
    assert len(mock.requests) == len(cases)


async def test_retry_after_is_read_in_each_form():
    for headers, after in [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": formatdate(time.time() + 9000, usegmt=True)}, pytest.approx(9000, 0.1)),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "nan"}, None),
    ]:
        with (
            hosting(GPT, Failure(429, "", "slow", headers)) as (engine, _),
            pytest.raises(TransientError) as raised,
        ):
            await reply(engine)
        assert raised.value.after == after


async def test_the_process_environment_is_never_used(name, monkeypatch):
    with hosting(name, "hi") as (engine, mock), hosting(name, "no") as (_, decoy):
        for variable in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "http_proxy", "all_proxy"):
            monkeypatch.setenv(variable, decoy.url)
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        for host in ("ANTHROPIC", "OPENAI"):
            for setting in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
                monkeypatch.setenv(f"{host}_{setting}", "daemons")
            headers = "X-Api-Key: daemons\nAuthorization: Bearer daemons\nX-Team: daemons"
            monkeypatch.setenv(f"{host}_CUSTOM_HEADERS", headers)
        await reply(engine)
        with hosting(GPT, "hi", key="") as (keyless, open_to_all):
            await reply(keyless)
    assert (mock.requests[0].api_key, decoy.requests) == (KEY, [])
    assert "daemons" not in str(mock.requests + open_to_all.requests)
    assert "authorization" not in open_to_all.requests[0].headers
