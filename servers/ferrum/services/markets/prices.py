"""Prices from DefiLlama and CoinGecko."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence

from pydantic import BaseModel, TypeAdapter

from ferrum.api.markets.v1 import markets_pb2 as pb
from ferrum.client import InvalidArgumentError, UnavailableError
from ferrum.services.markets.figures import Figure, Name, Seconds, plain
from ferrum.services.markets.upstream import Upstream

_FRESH_SECONDS = 60
_ASSET = re.compile(r"(?:([a-z0-9][a-z0-9_-]*):)?([a-z0-9][a-z0-9_.-]*)", re.IGNORECASE | re.ASCII)
_BY_ID = "coingecko"
_PLATFORMS = {
    "arbitrum": "arbitrum-one",
    "avax": "avalanche",
    "bsc": "binance-smart-chain",
    "optimism": "optimistic-ethereum",
    "polygon": "polygon-pos",
}
"""CoinGecko's names for chains, where they aren't DefiLlama's."""


class _Coin(BaseModel):
    price: Figure
    symbol: Name = ""
    timestamp: Seconds
    confidence: Figure | None = None


class _Coins(BaseModel):
    coins: dict[str, _Coin] = {}


_LLAMA, _GECKO = TypeAdapter(_Coins), TypeAdapter(dict[str, dict[str, Figure | None]])


async def prices(
    llama: Upstream, gecko: Upstream, request: pb.GetPricesRequest
) -> pb.GetPricesResponse:
    keys = {asset: _key(asset) for asset in request.assets}
    currency = request.currency.strip().lower() or "usd"
    if not re.fullmatch("[a-z]{3,5}", currency):
        message = f"`currency` is {request.currency!r}; give a code such as usd or eur"
        raise InvalidArgumentError(message, field="currency")
    if request.source == pb.PRICE_SOURCE_DEFILLAMA and currency != "usd":
        message = f"DefiLlama has no prices in {currency}; ask for usd, or leave `source` out"
        raise InvalidArgumentError(message, field="currency")
    found: dict[str, pb.Price] = {}
    failures = []
    if request.source != pb.PRICE_SOURCE_COINGECKO and currency == "usd":
        try:
            found |= await _from_llama(llama, sorted(set(keys.values())))
        except UnavailableError as error:
            failures.append(str(error))
    by_chain = defaultdict(list)
    if request.source != pb.PRICE_SOURCE_DEFILLAMA:
        fresh = {key for key, price in found.items() if not price.source.stale}
        for chain, _, name in (key.partition(":") for key in sorted({*keys.values()} - fresh)):
            by_chain[chain].append(name)
    asked = (_from_gecko(gecko, chain, names, currency) for chain, names in by_chain.items())
    for result in await asyncio.gather(*asked, return_exceptions=True):
        if isinstance(result, UnavailableError):
            failures.append(str(result))
        elif isinstance(result, BaseException):
            raise result
        else:
            found |= result
    if failures and not found:
        raise UnavailableError("; ".join(dict.fromkeys(failures)))
    response = pb.GetPricesResponse(notes=dict.fromkeys(failures))
    for asset, key in keys.items():
        if key in found:
            response.prices.add(asset=asset, currency=currency).MergeFrom(found[key])
        else:
            response.missing.append(asset)
    return response


def _key(asset: str) -> str:
    """DefiLlama's name for it. Letter case counts only in addresses that aren't hex."""
    if not (parts := _ASSET.fullmatch(asset.strip())):
        message = f"{asset!r} is neither an id such as bitcoin nor CHAIN:ADDRESS"
        raise InvalidArgumentError(message, field="assets")
    chain, name = (parts[1] or _BY_ID).lower(), parts[2]
    return f"{chain}:{name.lower() if chain == _BY_ID or name[:2].lower() == '0x' else name}"


async def _from_llama(llama: Upstream, keys: Sequence[str]) -> dict[str, pb.Price]:
    answer = await llama.get(f"/prices/current/{','.join(keys)}", _LLAMA, _FRESH_SECONDS)
    coins = {key.lower(): coin for key, coin in answer.value.coins.items()}
    found = {}
    for key in keys:
        if coin := coins.get(key.lower()):
            found[key] = pb.Price(
                price=plain(coin.price),
                symbol=coin.symbol,
                confidence=coin.confidence,
                source=answer.source,
            )
            found[key].as_of.FromSeconds(int(coin.timestamp))
    return found


async def _from_gecko(
    gecko: Upstream, chain: str, names: Sequence[str], currency: str
) -> dict[str, pb.Price]:
    path, member = "/simple/price", "ids"
    if chain != _BY_ID:
        path, member = f"/simple/token_price/{_PLATFORMS.get(chain, chain)}", "contract_addresses"
    query = {"vs_currencies": currency, "include_last_updated_at": "true", "precision": "full"}
    answer = await gecko.get(path, _GECKO, _FRESH_SECONDS, **query, **{member: ",".join(names)})
    quotes = {name.lower(): quote for name, quote in answer.value.items()}
    found = {}
    for name in names:
        quote = quotes.get(name.lower(), {})
        if (figure := quote.get(currency)) is not None:
            price = found[f"{chain}:{name}"] = pb.Price(price=plain(figure), source=answer.source)
            if 0 < (updated := quote.get("last_updated_at") or 0) < 2e11:
                price.as_of.FromSeconds(int(updated))
    return found
