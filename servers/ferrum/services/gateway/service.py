"""The gateway servicer."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import TypeVar

import httpx2
from google.protobuf.message import Message

from ferrum.api.gateway.v1 import gateway_pb2 as pb
from ferrum.client import (
    CallContext,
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
        from ferrum.services.gateway.door import open_door  # asking for a status needs no aiohttp

        if AGENT not in context.scopes:
            raise PermissionDeniedError(
                "only Ferrum's own servers may open a door; see `ferrum gateway`"
            )
        metering = self.clients(replace(context, deadline=None)).metering
        async with aclosing(open_door(request, metering)) as news:
            async for response in news:
                yield response

    async def _ask(self, what: str, kind: type[M]) -> M:
        if not (found := await whereabouts.running(self.settings, "gateway")):
            raise UnavailableError(
                "no gateway runs on this data folder; `ferrum gateway` starts one"
            )
        try:
            async with httpx2.AsyncClient(trust_env=False, headers=found.headers) as client:
                response = await client.get(f"{found.url}/{what}")
            return from_json(response.raise_for_status().json(), kind)
        except httpx2.HTTPError as error:
            raise UnavailableError(f"the gateway's admin plane failed: {error}") from error
