"""The prices that genai-prices ships, for the models that it really knows.

Its own look-up is a guess: "openai-compatible" contains "openai", and "deepseek-r1:8b" starts as a
priced model does. A wrong price is worse than none, because it looks right.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

import genai_prices
from genai_prices import types
from genai_prices.data import providers

from ferrum.services.metering.rates import FREE, PLACES, Rates, Tariff, names_of
from ferrum.services.metering.usage import Usage

_SOURCE = f"genai-prices {genai_prices.__version__}"
_PROVIDERS = {provider.id: provider for provider in providers}
_ALIASES = {"bedrock": "aws", "gemini": "google", "vertex": "google", "xai": "x-ai"}
_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_search": "web_searches_kcount",
    "request": "requests_kcount",
}


def tariffs(provider: str, model: str, usage: Usage, moments: Iterable[datetime]) -> list[Tariff]:
    """The tariffs in force at those moments. None at all if any moment is without one."""
    found = _find(provider, model.lower())
    if found is None or usage.audio:
        return []
    info, is_own = found
    if info.id.endswith(":free"):
        return [Tariff(_SOURCE, {0: FREE})]
    # A reseller's fast or batch price is not the maker's.
    variants = info.price_variants or [] if is_own else []
    if usage.speed == "fast" and not any("fast" in each.when.values() for each in variants):
        return []
    terms = _terms(usage) if variants else None
    lists: list[types.ModelPrice] = []
    for moment in moments:
        if (prices := info.get_prices(moment, terms)) not in lists:
            lists.append(prices)
    if any(prices.input_mtok is None for prices in lists):
        return []
    return [_tariff(prices) for prices in lists]


def _terms(usage: Usage) -> dict[str, str]:
    """Anthropic's word for fast mode is a speed and OpenAI's a tier."""
    tier = "fast" if usage.speed == "fast" else usage.service_tier
    return {"speed": usage.speed, "service_tier": tier, "processing": tier}


def _tariff(prices: types.ModelPrice) -> Tariff:
    given = {
        name: price for name, key in _KEYS.items() if (price := getattr(prices, key)) is not None
    }
    tiered = [price for price in given.values() if isinstance(price, types.TieredPrices)]
    starts = {0} | {tier.start for price in tiered for tier in price.tiers}
    return Tariff(
        _SOURCE,
        {at: Rates.of({name: _rate(price, at) for name, price in given.items()}) for at in starts},
    )


def _rate(price: Decimal | types.TieredPrices, above: int) -> int:
    if isinstance(price, types.TieredPrices):
        price = [price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1]
    # A few prices have been through a float, as in 0.19999999999999998.
    return round(price.scaleb(PLACES))


@lru_cache(maxsize=1024)
def _find(provider: str, name: str) -> tuple[types.ModelInfo, bool] | None:
    """The model, and whether the price is the provider's own."""
    seller = _PROVIDERS.get(_ALIASES.get(provider, provider))
    info = seller.find_model(name, all_providers=providers) if seller else None
    if seller is None or info is None or not _is_named(info, name):
        return None
    return info, any(info is own for own in seller.models)


def _is_named(info: types.ModelInfo, name: str) -> bool:
    # A fine-tuned model costs what its base's entry says, whatever its owner called it.
    if name.startswith("ft:") and info.id.startswith("ft:"):
        return True
    known = {info.id.lower()}
    for clause in _clauses(info.match):
        if not isinstance(clause, types.ClauseRegex):
            known.update(text.lower().rstrip("-@") for text in vars(clause).values())
        elif clause.regex.endswith("$") and clause.is_match(name):
            return True
    # A region, a maker or a path may come first: us.anthropic.NAME, models/NAME.
    tails = [name, *(name[mark.end() :] for mark in re.finditer(r"[./]", name))]
    return any(name in known for tail in tails for name in names_of(tail))


def _clauses(logic: types.MatchLogic) -> Iterator[types.MatchLogic]:
    if isinstance(logic, types.ClauseOr | types.ClauseAnd):
        for part in logic.or_ if isinstance(logic, types.ClauseOr) else logic.and_:
            yield from _clauses(part)
    else:
        yield logic
