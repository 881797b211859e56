"""Pools and their yields, from DefiLlama."""

import re
from typing import Generic, TypeVar
from urllib.parse import quote

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, OnErrorOmit, TypeAdapter
from pydantic.alias_generators import to_camel

from ferrum.api.markets.v1 import markets_pb2 as pb
from ferrum.client import InvalidArgumentError, NotFoundError, UnavailableError
from ferrum.services.markets.figures import Figure, Name, plain
from ferrum.services.markets.upstream import Answer, Upstream

T = TypeVar("T")

_FRESH_SECONDS = 900
_LIMIT = 10


class _Figures(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    tvl_usd: Figure | None = None
    apy: Figure | None = None
    apy_base: Figure | None = None
    apy_reward: Figure | None = None

    @property
    def tvl(self) -> str:
        return "" if self.tvl_usd is None else plain(self.tvl_usd)


class Pool(_Figures):
    pool: Name
    chain: Name
    project: Name
    symbol: Name
    apy_mean30d: Figure | None = Field(None, alias="apyMean30d")
    stablecoin: bool | None = None
    il_risk: Name | None = None
    sigma: Figure | None = None
    count: Figure | None = None
    outlier: bool | None = None


class _Day(_Figures):
    timestamp: AwareDatetime


class _Data(BaseModel, Generic[T]):
    data: list[OnErrorOmit[T]]
    """One odd row among thousands shouldn't cost the rest."""


_POOLS, _CHART = TypeAdapter(_Data[Pool]), TypeAdapter(_Data[_Day])
_FIGURE: TypeAdapter[float] = TypeAdapter(Figure)


async def find(llama: Upstream, request: pb.FindYieldsRequest) -> pb.FindYieldsResponse:
    if request.history_days and not request.pool:
        raise InvalidArgumentError("`history_days` needs a `pool`", field="history_days")
    if not re.fullmatch(r"([0-9]+(\.[0-9]+)?)?", request.min_tvl):
        message = f'`min_tvl` is {request.min_tvl!r}; give dollars as a decimal, as in "5000000"'
        raise InvalidArgumentError(message, field="min_tvl")
    answer = await _all(llama)
    pools = [_named(answer, request.pool)] if request.pool else answer.value.data
    matching = [pool for pool in pools if _matches(pool, request)]
    by_yield = request.order == pb.POOL_ORDER_APY
    matching.sort(key=lambda pool: -((pool.apy if by_yield else pool.tvl_usd) or 0))
    response = pb.FindYieldsResponse(
        pools=map(_pool, matching[: request.limit or _LIMIT]),
        matches=len(matching),
        sources=[answer.source],
    )
    if request.history_days:
        chart = await llama.get(f"/chart/{quote(pools[0].pool, safe='')}", _CHART, _FRESH_SECONDS)
        for day in sorted(chart.value.data, key=lambda day: day.timestamp)[-request.history_days :]:
            response.history.add(tvl=day.tvl, apy=day.apy).as_of.FromDatetime(day.timestamp)
        response.sources.append(chart.source)
    return response


async def one(llama: Upstream, id: str) -> tuple[Pool, pb.Source]:
    answer = await _all(llama)
    return _named(answer, id), answer.source


async def protocol_tvl(llama: Upstream, pool: Pool) -> Answer[float] | None:
    """The dollars in the pool's protocol. None if the source doesn't say."""
    try:
        return await llama.get(f"/tvl/{quote(pool.project, safe='')}", _FIGURE, _FRESH_SECONDS)
    except UnavailableError:
        return None


async def _all(llama: Upstream) -> Answer[_Data[Pool]]:
    """The source has no filter."""
    answer = await llama.get("/pools", _POOLS, _FRESH_SECONDS)
    if not answer.value.data:
        raise llama.failure("listed no pool in the documented form")
    return answer


def _named(answer: Answer[_Data[Pool]], id: str) -> Pool:
    wanted = id.strip().lower()
    if pool := next((pool for pool in answer.value.data if pool.pool.lower() == wanted), None):
        return pool
    raise NotFoundError(f"there is no pool {id!r}; market_yield gives their ids", field="pool")


def _matches(pool: Pool, wanted: pb.FindYieldsRequest) -> bool:
    return (
        wanted.chain.strip().lower() in ("", pool.chain.lower())
        and wanted.project.strip().lower() in ("", pool.project.lower())
        and (pool.tvl_usd or 0) >= float(wanted.min_tvl or 0)
        and (bool(pool.stablecoin) or not wanted.stablecoins)
        and (not wanted.symbol or _tokens(wanted.symbol) <= _tokens(pool.symbol))
    )


def _tokens(symbol: str) -> set[str]:
    return set(re.findall(r"[^-/\s]+", symbol.lower()))


def _pool(pool: Pool) -> pb.Pool:
    return pb.Pool(
        id=pool.pool,
        chain=pool.chain,
        project=pool.project,
        symbol=pool.symbol,
        tvl=pool.tvl,
        apy=pool.apy,
        apy_base=pool.apy_base,
        apy_reward=pool.apy_reward,
        apy_mean_30d=pool.apy_mean30d,
        stablecoin=bool(pool.stablecoin),
    )
