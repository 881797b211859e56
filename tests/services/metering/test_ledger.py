import asyncio
from datetime import datetime
from decimal import Decimal

import pytest

from ferrum.client import InvalidArgumentError, NotFoundError, PreconditionError, to_json

SONNET = {"provider": "anthropic", "model": "claude-sonnet-4-6"}
UNKNOWN = {"provider": "anthropic", "model": "claude-sonnet-5-6"}
# No whole day is in it, so it is summed from the rows and not from their totals.
AN_HOUR = {"since": {"seconds": 1_790_000_000}, "until": {"seconds": 1_790_003_600}}
IN_THAT_HOUR = "2026-09-21T14:30:00Z"


@pytest.fixture
def settings(stored_settings):
    return stored_settings


async def total(metering, **selection):
    return (await metering.report_usage(**selection)).total


async def test_calls_that_other_meters_got_wrong_cost_what_they_should(metering):
    for model, counts, expected in [
        ("claude-3-7-sonnet-20250219", (3, 12_304, 550), "0.054399"),  # not 0.091311
        ("claude-3-5-sonnet-20241022", (0, 1000, 0), "0.00375"),  # not 0.00675
        ("claude-opus-4-8", (412, 0, 264), "0.00866"),  # it answered for fable-5, at 0.01732
        ("claude-sonnet-4-6", (0, 0, 0), "0"),
    ]:
        names = "input_tokens", "cache_creation_input_tokens", "output_tokens"
        usage = {name: {"int_value": count} for name, count in zip(names, counts, strict=True)}
        recorded = await metering.record_usage(provider="anthropic", model=model, usage=usage)
        assert recorded.cost == expected
    summed = await total(metering)
    assert (summed.cost, summed.estimated_calls, summed.unpriced_calls) == ("0.066809", 0, 0)


async def test_a_request_id_is_recorded_once(metering, caller):
    call = SONNET | {"input_tokens": 1000, "request_id": "one"}
    answers = await asyncio.gather(*(metering.record_usage(**call) for _ in range(8)))
    assert {answer.cost for answer in answers} == {"0.003"}
    assert sorted(answer.replayed for answer in answers) == [False] + [True] * 7

    for change in ({"input_tokens": 1001}, {"model": "claude-opus-4-8"}, {"project": "other"}):
        with pytest.raises(InvalidArgumentError, match="other content"):
            await metering.record_usage(**call | change)
    assert (await total(metering)).calls == 1

    assert not (await caller(principal="token:ci").record_usage(**call)).replayed


async def test_negative_and_huge_counts_leave_the_ledger_alone(metering):
    for name in ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"):
        for count in (-1, 10**9 + 1, 2**63 - 1):
            with pytest.raises(InvalidArgumentError, match=name):
                await metering.record_usage(**SONNET, **{name: count})
    assert to_json(await total(metering))["cost"] == "0"
    assert not (await metering.list_usage()).rows


async def test_sums_are_exact_past_64_bits_and_a_floats_digits(operator, set_clock):
    set_clock(IN_THAT_HOUR)
    rates = {"input": "9999.999999", "output": "0.000001"}
    await operator.set_price(price={"provider": "dear", "model": "m", "rates": rates})
    await operator.set_budget(limit="999999999999999")
    for _ in range(5):
        await operator.record_usage(
            provider="dear", model="m", input_tokens=10**9 - 1, output_tokens=2
        )
    expected = str(5 * (Decimal("9999.999999") * (10**9 - 1) + Decimal("0.000002")) / 10**6)
    assert expected == "49999999.945000000015"
    assert (await total(operator)).cost == expected
    assert (await total(operator, **AN_HOUR)).cost == expected
    assert (await operator.list_budgets()).budgets[0].spent == expected
    assert (await operator.set_budget(limit="1")).budget.spent == expected


async def test_an_unpriced_call_shows_as_such_until_it_is_repriced(
    operator, set_clock, monkeypatch
):
    set_clock(IN_THAT_HOUR)
    monkeypatch.setattr("ferrum.services.metering.ledger._REPRICED_AT_ONCE", 1)
    await operator.set_budget(limit="1")
    await operator.record_usage(provider="ollama", model="llama3", input_tokens=5)
    for _ in range(2):
        recorded = await operator.record_usage(**UNKNOWN, input_tokens=1000)
    assert not recorded.HasField("cost")
    assert "ferrum usage price set anthropic claude-sonnet-5-6" in recorded.note
    assert (await operator.record_usage(provider="local", model="m", input_tokens=9)).cost == "0"
    assert (await operator.record_usage(**UNKNOWN, failed=True)).cost == "0"
    summed = await total(operator)
    assert (summed.unpriced_calls, summed.HasField("cost")) == (3, False)
    assert (await operator.list_budgets()).budgets[0].unpriced_calls == 3

    price = UNKNOWN | {"rates": {"input": "2", "output": "10"}}
    assert (await operator.set_price(price=price)).unpriced_calls == 2
    assert to_json(await operator.reprice()) == {"priced_calls": 2, "unpriced_calls": 1}
    for summed in (await total(operator), await total(operator, **AN_HOUR)):
        assert (summed.calls, summed.unpriced_calls, summed.cost) == (5, 1, "0.004")
    budget = (await operator.list_budgets()).budgets[0]
    assert (budget.spent, budget.unpriced_calls) == ("0.004", 1)


async def test_an_operators_price_comes_first_and_old_rows_keep_their_rates(operator):
    async def cost(tokens=1000):
        return (await operator.record_usage(**SONNET, cache_read_tokens=tokens)).cost

    async def set_price(model, rate, above=0):
        price = {"provider": "Anthropic", "model": model, "rates": {"input": rate}}
        await operator.set_price(price=price | {"above_tokens": above})

    assert await cost() == "0.0003"
    with pytest.raises(PreconditionError, match="short prompts"):
        await set_price("*", "9", above=5)
    for rate in ("", "-1", "1e3", "NaN", "0.0000001", "10000.5"):
        with pytest.raises(InvalidArgumentError, match="`input` is"):
            await set_price("*", rate)
    await set_price("*", "7")
    assert await cost() == "0.007"
    await set_price("Claude-Sonnet-4-6", "1")
    await set_price("claude-sonnet-4-6", "2", above=1000)
    assert [await cost(1000), await cost(1001)] == ["0.001", "0.002002"]
    assert len((await operator.list_prices()).prices) == 3

    await operator.remove_price(**SONNET)
    with pytest.raises(NotFoundError):
        await operator.remove_price(**SONNET)
    await operator.reprice()
    rows = (await operator.list_usage()).rows
    assert [row.rates.cache_read for row in rows] == ["2", "1", "7", "0.3"]
    assert [row.price_source.split()[0] for row in rows] == ["operator"] * 3 + ["genai-prices"]


async def test_a_report_groups_and_bounds_calls_by_labels_and_time(caller, metering, set_clock):
    for time, run, purpose, failed in [
        ("2026-01-31T23:59:59Z", "a", "code", False),
        ("2026-02-01T00:00:00Z", "a", "code", True),
        ("2026-02-01T12:00:00Z", "B", "code", False),
        ("2026-02-02T00:00:00Z", "B", "summary", False),
    ]:
        set_clock(time)
        client = caller(run_id=run)
        await client.record_usage(**SONNET, output_tokens=100, purpose=purpose, failed=failed)

    async def calls(*by, only=None, **times):
        bounds = {name: datetime.fromisoformat(f"2026-{time}Z") for name, time in times.items()}
        groups = (await metering.report_usage(by=by, only=only, **bounds)).groups
        return [(*(row.group[name] for name in by), row.calls) for row in groups]

    assert await calls("month", "run") == [
        ("2026-01", "a", 1),
        ("2026-02", "B", 2),
        ("2026-02", "a", 1),
    ]
    assert await calls("day", since="02-01T00:00", until="02-02T00:00") == [("2026-02-01", 2)]
    assert await calls("run", since="02-01T00:01") == [("B", 2)]
    assert await calls("run", since="01-31T12:00", until="02-02T00:01") == [("B", 2), ("a", 2)]
    assert await calls("run", since="02-01T00:01", until="02-01T12:01") == [("B", 1)]
    assert await calls("run", until="02-01T12:00") == [("a", 2)]
    assert await calls("project", "token", only={"run": "a"}) == [("workspace", "local", 2)]
    code, summary = (await metering.report_usage(by=["purpose", "model"])).groups
    assert (code.share, code.failed_calls, code.cost, summary.share) == (0.75, 1, "0.0045", 0.25)

    with pytest.raises(InvalidArgumentError, match="use run, task"):
        await calls("colour")
    with pytest.raises(InvalidArgumentError, match="later than"):
        await calls(since="02-02T00:00", until="02-01T00:00")


async def test_pages_have_each_call_once_newest_first_though_times_are_equal(metering, set_clock):
    async def record(number, minute, task="t"):
        set_clock(f"2026-03-01T10:0{minute}:00Z")
        await metering.record_usage(provider="local", model="m", input_tokens=number, task=task)

    async def page(token=""):
        found = await metering.list_usage(only={"task": "t"}, limit=2, page_token=token)
        return [row.input_tokens for row in found.rows], found.next_page_token

    # The last two come from a node whose clock is behind.
    for number, minute in enumerate([1, 2, 2, 2, 1, 0], start=1):
        await record(number, minute)
    await record(7, 2, task="another")

    first, token = await page()
    await record(8, 2)
    second, token = await page(token)
    third, token = await page(token)
    assert (first, second, third, token) == ([4, 3], [2, 5], [1, 6], "")
    with pytest.raises(InvalidArgumentError, match="no page token"):
        await page("next")


async def test_the_longest_labels_fit_every_index(operator):
    text = "".join(chr(0x20000 + 211 * n) for n in range(200))
    labels = {"run": text, "task": text[::-1], "agent": text, "project": text}
    call = labels | {"provider": text, "model": text[::-1], "request_id": text, "input_tokens": 1}
    await operator.set_price(price={"provider": text, "model": text[::-1], "rates": {"input": "1"}})
    await operator.set_budget(labels=labels, limit="1")
    held = await operator.reserve(**call)
    await operator.record_usage(**call, purpose=text, reservation_id=held.reservation_id)
    assert (await operator.list_budgets()).budgets[0].spent == "0.000001"
