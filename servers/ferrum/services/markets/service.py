"""The markets servicer."""

from functools import cached_property

import httpx2

from ferrum.api.markets.v1 import markets_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError, PreconditionError
from ferrum.client.version import version
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.markets import risk, yields
from ferrum.services.markets.positions import position
from ferrum.services.markets.prices import prices
from ferrum.services.markets.upstream import Upstream


class MarketsService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        key = settings.coingecko_api_key.strip()
        if not (key.isascii() and key.isprintable()):
            raise PreconditionError(
                "FERRUM_COINGECKO_API_KEY has characters that no key has; copy it anew"
            )
        # A redirect isn't followed, since the key would go along.
        self._http = httpx2.AsyncClient(timeout=None, headers={"user-agent": f"ferrum/{version()}"})
        self._coins = self._upstream("defillama", settings.defillama_coins_url)
        self._yields = self._upstream("defillama", settings.defillama_yields_url)
        self._protocols = self._upstream("defillama", settings.defillama_api_url)
        headers = {"x-cg-demo-api-key": key} if key else {}
        self._gecko = self._upstream("coingecko", settings.coingecko_url, **headers)

    async def get_prices(
        self, request: pb.GetPricesRequest, context: CallContext
    ) -> pb.GetPricesResponse:
        return await prices(self._coins, self._gecko, request)

    async def get_position(
        self, request: pb.GetPositionRequest, context: CallContext
    ) -> pb.GetPositionResponse:
        chain = request.chain.strip().lower() or "ethereum"
        if chain not in self._nodes:
            known = f", which has {', '.join(self._nodes)}" if self._nodes else ""
            raise PreconditionError(
                f"no node is set for {chain!r}; add CHAIN=URL to FERRUM_CHAIN_URLS{known}",
                field="chain",
            )
        return await position(self._nodes[chain], request)

    async def find_yields(
        self, request: pb.FindYieldsRequest, context: CallContext
    ) -> pb.FindYieldsResponse:
        return await yields.find(self._yields, request)

    async def score_risk(
        self, request: pb.ScoreRiskRequest, context: CallContext
    ) -> pb.ScoreRiskResponse:
        has_half_a_loan = bool(request.address) != bool(request.aave_pool)
        if has_half_a_loan or not (request.pool or request.address):
            raise InvalidArgumentError("give a `pool`, or a loan's `address` and `aave_pool`")
        sources: list[pb.Source] = []
        factors: list[pb.Factor] = []
        health = None
        if request.address:
            asked = pb.GetPositionRequest(
                address=request.address, aave_pool=request.aave_pool, chain=request.chain
            )
            held = await self.get_position(asked, context)
            if held.loan.problem:
                raise InvalidArgumentError(f"`aave_pool`: {held.loan.problem}", field="aave_pool")
            health = risk.loan_factor(held.loan)
            sources.append(held.source)
        if request.pool:
            pool, source = await yields.one(self._yields, request.pool)
            sources.append(source)
            size = await yields.protocol_tvl(self._protocols, pool)
            if size:
                sources.append(size.source)
            factors = risk.pool_factors(pool, size.value if size else None)
        return pb.ScoreRiskResponse(
            score=risk.score(factors, health),
            factors=[*factors, health] if health else factors,
            caveat=risk.CAVEAT,
            sources=sources,
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    @cached_property
    def _nodes(self) -> dict[str, Upstream]:
        pairs = [
            entry.partition("=") for entry in self.settings.chain_urls.replace(",", " ").split()
        ]
        if not all(url and "/" not in chain for chain, _, url in pairs):
            raise PreconditionError(
                "FERRUM_CHAIN_URLS must be CHAIN=URL, with commas between several"
            )
        return {chain.lower(): self._upstream("node", url) for chain, _, url in pairs}

    def _upstream(self, name: str, url: str, **headers: str) -> Upstream:
        return Upstream(self._http, name, url, self.settings.markets_timeout_seconds, headers)
