from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given
from hypothesis import strategies as st

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import InvalidArgumentError, from_json
from ferrum.services.metering import money, published
from ferrum.services.metering.usage import Usage, usage_of

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)


def rates_for(provider, model, usage):
    tariffs = published.tariffs(provider, model, usage, [NOON])
    return tariffs[0].reachable(usage.prompt_tokens) if tariffs else None


def cost(provider, model, **fields):
    request = from_json({"provider": provider, "model": model, **fields}, pb.RecordUsageRequest)
    usage = usage_of(request)
    rates = rates_for(provider, model, usage)
    amount = rates and rates[-1].cost(usage)
    return None if amount is None else money.show(amount)


@pytest.mark.parametrize("prompt", [1_001, 200_000, 200_001, 900_000])
def test_every_published_model_costs_what_genai_prices_computes(prompt):
    usage = Usage(prompt - 700, 300, 400, 150, 77)
    theirs = genai_prices.Usage(
        input_tokens=prompt,
        cache_read_tokens=300,
        cache_write_tokens=400,
        cache_write_1h_tokens=150,
        output_tokens=77,
    )
    compared = 0
    for provider in providers:
        for model in provider.models if provider.id in ("anthropic", "openai", "deepseek") else ():
            rates = rates_for(provider.id, model.id, usage)
            if rates and (ours := rates[-1].cost(usage)) is not None:
                expected = model.calc_price(theirs, provider, genai_request_timestamp=NOON)
                assert Decimal(money.show(ours)) == expected.total_price, model.id
                compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai-compatible", "gpt-4o"),
        ("not-anthropic", "claude-sonnet-4-6"),
        ("litellm", "gpt-4o"),
        ("ollama", "deepseek-r1"),
        ("openai", "claude-sonnet-4-6"),
        ("anthropic", "claude-sonnet-5-6"),
        ("anthropic", "claude-sonnet-4-60"),
        ("anthropic", "claude-sonnet-4-6-turbo"),
        ("anthropic", "claude-opus-4-10"),
        ("anthropic", "claude-2029"),
        ("deepseek", "deepseek-r1:8b"),
        ("deepseek", "deepseek-chat-v9"),
        ("deepseek", "deepseek-v4-pro-max"),
        ("openai", "gpt-5-nano-pro"),
        ("openai", "my-moderation-model"),
        ("openai", "whisper-1"),
        ("cerebras", "qwen-3-coder-480b"),
    ],
)
def test_a_model_that_only_resembles_a_priced_one_is_unpriced(provider, model):
    assert cost(provider, model, input_tokens=1000) is None


@pytest.mark.parametrize(
    ("provider", "model", "expected"),
    [
        ("anthropic", "Claude-Sonnet-4-6", "0.003"),
        ("anthropic", "claude-sonnet-4-5-20250929", "0.003"),
        ("anthropic", "claude-sonnet-4-20250514", "0.003"),
        ("anthropic", "claude-3-7-sonnet-20250219", "0.003"),
        ("vertex", "claude-sonnet-4-5@20250929", "0.003"),
        ("bedrock", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", "0.003"),
        ("openai", "gpt-4o-2024-08-06", "0.0025"),
        ("openai", "gpt-5.2-20251211", "0.00175"),
        ("openai", "ft:gpt-4o-2024-08-06:acme::x1", "0.00375"),
        ("openai", "text-embedding-3-small", "0.00002"),
    ],
)
def test_a_release_or_an_alias_has_its_models_price(provider, model, expected):
    assert cost(provider, model, input_tokens=1000) == expected


def test_fast_mode_batches_and_searches_change_the_cost():
    counts = {"input_tokens": 1000, "output_tokens": 100}
    searched = {"server_tool_use": {"web_search_requests": 2}}
    for extra, expected in [
        ({"speed": "standard", "service_tier": "standard"}, "0.006"),
        ({"speed": "fast"}, "0.012"),
        ({"service_tier": "batch"}, "0.003"),
        (searched, "0.026"),
    ]:
        assert cost("anthropic", "claude-opus-5-5", usage=counts | extra) == expected


def test_what_has_no_rate_leaves_the_whole_call_unpriced():
    spoken = {"prompt_tokens": 9, "prompt_tokens_details": {"audio_tokens": 5}}
    assert cost("openai", "gpt-4o-audio-preview", usage=spoken) is None
    assert cost("anthropic", "claude-sonnet-4-6", input_tokens=1, speed="fast") is None
    assert cost("deepseek", "deepseek-chat", input_tokens=1, web_searches=1) is None
    assert cost("openai", "text-embedding-3-small", output_tokens=1) is None


def test_the_sdks_own_usage_objects_are_read_alike():
    from anthropic.types import Usage as Messages
    from openai.types import CompletionUsage
    from openai.types.responses import ResponseUsage

    details = {"cached_tokens": 20, "cache_write_tokens": 30}
    shapes = [
        Messages(
            input_tokens=10,
            cache_read_input_tokens=20,
            cache_creation_input_tokens=30,
            output_tokens=40,
        ),
        CompletionUsage(
            prompt_tokens=60, completion_tokens=40, total_tokens=100, prompt_tokens_details=details
        ),
        ResponseUsage(
            input_tokens=60,
            input_tokens_details=details,
            output_tokens=40,
            output_tokens_details={"reasoning_tokens": 25},
            total_tokens=100,
        ),
    ]
    for shape in shapes:
        request = from_json({"usage": shape.model_dump()}, pb.RecordUsageRequest)
        assert usage_of(request) == Usage(10, 20, 30, 0, 40)


def test_deepseeks_cache_hits_and_anthropics_hour_long_writes_have_their_rates():
    hits = {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 900, "prompt_cache_miss_tokens": 100}
    assert cost("deepseek", "deepseek-chat", usage=hits) == "0.00009"
    writes = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 3000, "cache_creation": writes}
    assert cost("anthropic", "claude-sonnet-4-6", usage=usage) == "0.01575"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"usage": {"input_tokens": -1}}, "`usage.input_tokens` is -1"),
        ({"usage": {"input_tokens": 2**62}}, "whole number from 0"),
        ({"usage": {"input_tokens": 1.5}}, "whole number"),
        ({"usage": {"input_tokens": "7"}}, "whole number"),
        ({"usage": {"prompt_tokens": True}}, "whole number"),
        ({"usage": {"input_tokens": 1, "cache_creation": 3}}, "must be an object"),
        ({"usage": {"input_tokens": 1, "speed": 3}}, "not a name"),
        ({"usage": {"prompt_tokens": 5, "prompt_cache_hit_tokens": 6}}, "should include"),
        ({"usage": {"id": "msg_1", "usage": {"input_tokens": 1}}}, "not all of it"),
        ({"usage": {"input_tokens": 1}, "output_tokens": 1}, "not both"),
        ({"cache_write_1h_tokens": 1}, "counts all writes"),
    ],
)
def test_counts_that_cannot_be_right_are_refused(fields, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint):
        cost("anthropic", "claude-sonnet-4-6", **fields)


@given(st.lists(st.integers(0, 150_000), min_size=5, max_size=5), st.integers(0, 100_000))
def test_no_split_of_the_input_costs_more_than_its_ceiling(counts, slack):
    plain, read, short, long, output = counts
    used = Usage(plain, read, short + long, long, output)
    bound = Usage(input_tokens=used.prompt_tokens + slack, output_tokens=output)
    ceilings = [
        rates.ceiling(bound) for rates in rates_for("anthropic", "claude-sonnet-4-5", bound)
    ]
    assert rates_for("anthropic", "claude-sonnet-4-5", used)[-1].cost(used) <= max(ceilings)


@given(st.integers(0, 10**27 - 1))
def test_money_is_written_exactly_and_without_an_exponent(amount):
    text = money.show(amount)
    assert set(text) <= set("0123456789.")
    assert Decimal(text).scaleb(12) == amount == money.parse(text, 12, "limit")
