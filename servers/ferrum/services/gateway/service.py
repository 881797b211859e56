"""The gateway servicer."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TypeVar

import httpx2
from google.protobuf.message import Message

from ferrum.api.gateway.v1 import gateway_pb2 as pb
from ferrum.client import (
    CallContext,
    FerrumError,
    PermissionDeniedError,
    UnavailableError,
    from_json,
)
from ferrum.client.context import AGENT
from ferrum.core.service import Service
from ferrum.engines import whereabouts

M = TypeVar("M", bound=Message)


class GatewayService(Service):
    async def get_status(
        self, request: pb.GetStatusRequest, context: CallContext
    ) -> pb.GetStatusResponse:
        return await self._ask("status", pb.GetStatusResponse)

    async def list_routes(
        self, request: pb.ListRoutesRequest, context: CallContext
    ) -> pb.ListRoutesResponse:
        return await self._ask("routes", pb.ListRoutesResponse)

    async def open_door(
        self, request: pb.OpenDoorRequest, context: CallContext
    ) -> AsyncGenerator[pb.OpenDoorResponse, None]:
        from ferrum.services.gateway.adapters.models import Ledger, Models
        from ferrum.services.gateway.proxy.gateway import Gateway
        from ferrum.services.gateway.proxy.serving import data_plane
        from ferrum.services.gateway.proxy.source import Source

        if AGENT not in context.scopes:
            raise PermissionDeniedError(
                "only Ferrum's own servers may open a door; see `ferrum gateway`"
            )
        refusals, key = asyncio.Queue[FerrumError](), secrets.token_urlsafe()
        metering = self.clients(replace(context, deadline=None)).metering
        ledger = Ledger(metering, request.task, refusals.put_nowait)
        options = {
            "format": request.format,
            "provider": request.provider,
            "api_key": request.api_key,
        }
        settings = {
            "listen": "127.0.0.1:0",
            "drain_seconds": 0.1,
            "keys": {request.agent: {"secret": key}},
            # The agent has its own ways with a host that is down.
            "pools": {"host": {"upstreams": [request.upstream], "breaker": {"failures": 0}}},
            "routes": [
                {"pool": "host", "keys": [request.agent], "adapter": "models", "options": options}
            ],
        }
        gateway = Gateway(
            partial(Source, "the door", overrides=settings), {"models": partial(Models, ledger)}
        )
        async with aclosing(ledger), data_plane(gateway) as url:
            yield pb.OpenDoorResponse(url=url, key=key)
            while True:
                refusal = await refusals.get()
                yield pb.OpenDoorResponse(refusal=str(refusal), reason=refusal.reason)

    async def _ask(self, what: str, kind: type[M]) -> M:
        if not (found := await whereabouts.running(self.settings, "gateway")):
            raise UnavailableError(
                "no gateway runs on this data folder; `ferrum gateway` starts one"
            )
        try:
            async with httpx2.AsyncClient(trust_env=False, headers=found.headers) as client:
                return from_json(
                    (await client.get(f"{found.url}/{what}")).raise_for_status().json(), kind
                )
        except httpx2.HTTPError as error:
            raise UnavailableError(f"the gateway's admin plane failed: {error}") from error
