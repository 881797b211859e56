import asyncio

import pytest

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PreconditionError,
)
from tests.services.racing import race

SONNET = {"provider": "anthropic", "model": "claude-sonnet-4-6"}
CALL = SONNET | {"output_tokens": 1000}  # $0.015


@pytest.fixture
def settings(stored_settings):
    return stored_settings


async def standing(operator):
    (budget,) = (await operator.list_budgets()).budgets
    return budget.spent, budget.reserved, budget.left


async def test_a_reservation_holds_the_most_until_it_is_settled_or_released(operator):
    assert (await operator.reserve(**CALL)).reservation_id == ""
    await operator.set_budget(labels={"agent": "a"}, limit="0.03")
    assert (await operator.reserve(**CALL, agent="b")).reservation_id == ""
    first = await operator.reserve(**CALL, agent="a", request_id="1")
    assert await operator.reserve(**CALL, agent="a", request_id="1") == first
    with pytest.raises(InvalidArgumentError, match="another call"):
        await operator.reserve(**CALL, agent="a", request_id="1", input_tokens=1)
    second = await operator.reserve(**CALL, agent="a")
    assert await standing(operator) == ("0", "0.03", "0")

    await operator.record_usage(**SONNET, output_tokens=100, reservation_id=first.reservation_id)
    assert await standing(operator) == ("0.0015", "0.015", "0.0135")
    with pytest.raises(LimitExceededError) as refusal:
        await operator.reserve(**CALL, agent="a")
    for words in ("$0.03 for agent a", "$0.0135 left", "may take $0.015", "set USD --agent=a"):
        assert words in str(refusal.value)

    for _ in range(2):
        await operator.release_reservation(reservation_id=second.reservation_id)
    assert await standing(operator) == ("0.0015", "0", "0.0285")


async def test_a_budget_too_small_for_one_call_admits_none_of_eight_at_once(operator):
    await operator.set_budget(limit="0.000000001")
    calls = (operator.reserve(**SONNET, input_tokens=1) for _ in range(8))
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [LimitExceededError] * 8


async def test_waiting_is_advised_only_if_the_next_period_has_room(operator):
    await operator.set_budget(limit="0.015", period=pb.PERIOD_DAY)
    await operator.record_usage(**CALL)
    for tokens, helps in ((1000, True), (1001, False)):
        with pytest.raises(LimitExceededError) as refusal:
            await operator.reserve(**SONNET, output_tokens=tokens)
        assert ("wait for the next day" in str(refusal.value)) is helps


async def test_a_dead_callers_reservation_expires_and_a_late_report_counts(operator, set_clock):
    set_clock("2026-03-01T10:00:00Z")
    await operator.set_budget(labels={"project": "p"}, limit="0.015")
    dead = (await operator.reserve(**CALL, project="p", lease_seconds=60)).reservation_id
    set_clock("2026-03-01T10:00:59Z")
    await operator.renew_reservation(reservation_id=dead, lease_seconds=60)
    set_clock("2026-03-01T10:01:58Z")
    with pytest.raises(LimitExceededError):
        await operator.reserve(**CALL, project="p")

    set_clock("2026-03-01T10:01:59Z")
    await operator.reserve(**CALL, project="p")
    with pytest.raises(NotFoundError, match="expired"):
        await operator.renew_reservation(reservation_id=dead)
    await operator.record_usage(**CALL, reservation_id=dead)
    assert await standing(operator) == ("0.015", "0.015", "0")


async def test_a_period_counts_what_it_has_spent_and_then_starts_afresh(operator, set_clock):
    async def spent():
        return {one.period: one.spent for one in (await operator.list_budgets()).budgets}

    day, month, total = pb.PERIOD_DAY, pb.PERIOD_MONTH, pb.PERIOD_TOTAL
    for time in ("2026-02-28T23:59:59Z", "2026-03-01T00:00:00Z", "2026-03-30T00:00:00Z"):
        set_clock(time)
        await operator.record_usage(**SONNET, input_tokens=1, cache_read_tokens=4, output_tokens=5)
    for period in (day, month, total):
        await operator.set_budget(limit="100", unit=pb.UNIT_TOKENS, period=period)
    assert await spent() == {day: "10", month: "20", total: "30"}

    set_clock("2026-03-31T00:00:00Z")
    assert await spent() == {day: "0", month: "20", total: "30"}
    await operator.record_usage(provider="local", model="m", input_tokens=1)
    assert await spent() == {day: "1", month: "21", total: "31"}
    set_clock("2026-04-01T00:00:00Z")
    assert await spent() == {day: "0", month: "0", total: "31"}

    await operator.remove_budget(period=month)
    assert len((await operator.remove_budget()).budgets) == 2
    with pytest.raises(NotFoundError):
        await operator.remove_budget()


async def test_every_budget_that_applies_must_have_room(operator, caller):
    run = caller(run_id="r")
    await run.set_budget(labels={"run": "r"}, limit="0.03")
    await run.set_budget(labels={"run": "r", "task": "t"}, limit="0.015")
    await run.reserve(**CALL, task="t")
    with pytest.raises(LimitExceededError, match="for run r, task t"):
        await run.reserve(**CALL, task="t")
    await run.reserve(**CALL, task="u")
    with pytest.raises(LimitExceededError, match="for run r has"):
        await run.reserve(**CALL, task="u")
    assert not (await caller(run_id="s").reserve(**CALL, task="t")).reservation_id


async def test_money_cannot_bound_an_unpriced_model_nor_stop_a_free_one(operator):
    unpriced = {"provider": "openai-compatible", "model": "gpt-4o", "input_tokens": 6}
    local = {"provider": "local", "model": "m", "input_tokens": 6}
    await operator.set_budget(limit="0")
    with pytest.raises(PreconditionError, match="price set openai-compatible gpt-4o"):
        await operator.reserve(**unpriced)
    assert (await operator.reserve(**local)).reservation_id == ""

    await operator.remove_budget()
    await operator.set_budget(limit="10", unit=pb.UNIT_TOKENS)
    await operator.reserve(**unpriced)
    with pytest.raises(LimitExceededError, match="4 tokens left"):
        await operator.reserve(**local)


async def test_a_budget_is_charged_when_an_unpriced_name_answers(operator):
    await operator.set_price(price={"provider": "p", "model": "m", "rates": {"input": "1"}})
    await operator.set_budget(limit="1")
    for answered in ("m-20260301", "models/other.gguf"):
        call = {"provider": "p", "input_tokens": 1000}
        held = await operator.reserve(**call, model="m")
        await operator.record_usage(**call, model=answered, reservation_id=held.reservation_id)
    assert await standing(operator) == ("0.002", "0", "0.998")
    rows = (await operator.list_usage()).rows
    assert [(row.estimated, row.price_source) for row in rows] == [
        (True, "operator, as m"),
        (False, "operator"),
    ]


async def test_input_is_reserved_at_the_dearest_rate_that_it_could_get(operator, set_clock):
    set_clock("2026-03-01T00:00:00Z")
    await operator.set_budget(limit="100")
    for provider, model, tokens, most in [
        ("anthropic", "claude-sonnet-4-5", 200_000, "1.2"),  # written for an hour
        ("anthropic", "claude-sonnet-4-5", 300_000, "3.6"),  # and long
        ("deepseek", "deepseek-chat", 100_000, "0.027"),  # its night rate ends at 00:30
    ]:
        held = await operator.reserve(provider=provider, model=model, input_tokens=tokens)
        assert (await standing(operator))[1] == most
        await operator.release_reservation(reservation_id=held.reservation_id)


@pytest.mark.long
async def test_fifty_callers_in_four_processes_never_exceed_one_budget(operator, environ):
    await operator.set_price(price={"provider": "p", "model": "m", "rates": {"input": "1"}})
    await operator.set_budget(limit="0.04")
    admitted = race("tests.services.metering.racer", environ, [13, 13, 12, 12])

    # Each call spends all that it reserved, so one more admitted would be an overrun.
    assert sum(admitted) == 40
    assert await standing(operator) == ("0.04", "0", "0")
    assert (await operator.report_usage()).total.cost == "0.04"
