"""A gateway on loopback for one agent's calls to one model host."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from ferrum.api.gateway.v1.gateway_pb2 import OpenDoorRequest, OpenDoorResponse
from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.client import FerrumError
from ferrum.services.gateway.adapters.models import Ledger, Models
from ferrum.services.gateway.proxy.gateway import Gateway
from ferrum.services.gateway.proxy.serving import data_plane
from ferrum.services.gateway.proxy.source import Source


async def open_door(
    request: OpenDoorRequest, metering: MeteringClient
) -> AsyncGenerator[OpenDoorResponse, None]:
    """Gives its address and its key, and then each call that was refused, until it is closed."""
    key = secrets.token_urlsafe()
    refusals = asyncio.Queue[FerrumError]()
    ledger = Ledger(metering, request.task, refusals.put_nowait)
    load = partial(Source, "the door", overrides=_configuration(request, key))
    gateway = Gateway(load, {"models": partial(Models, ledger)})
    async with aclosing(ledger), data_plane(gateway) as url:
        yield OpenDoorResponse(url=url, key=key)
        while True:
            refusal = await refusals.get()
            yield OpenDoorResponse(refusal=str(refusal), reason=refusal.reason)


def _configuration(request: OpenDoorRequest, key: str) -> dict[str, Any]:
    options = {"format": request.format, "provider": request.provider, "api_key": request.api_key}
    route = {"pool": "host", "keys": [request.agent], "adapter": "models", "options": options}
    return {
        "listen": "127.0.0.1:0",
        "drain_seconds": 0.1,
        "keys": {request.agent: {"secret": key}},
        # The agent has its own ways with a host that is down.
        "pools": {"host": {"upstreams": [request.upstream], "breaker": {"failures": 0}}},
        "routes": [route],
    }
