"""The admin plane."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ferrum.client.errors import FerrumError
from ferrum.core.listening import Address
from ferrum.services.gateway.proxy.gateway import Gateway
from ferrum.services.gateway.proxy.refusals import RefusalError


class Admin:
    def __init__(self, gateway: Gateway, own_key: str = "") -> None:
        """`own_key` opens it too, whatever the configuration says."""
        self._gateway, self._own_key = gateway, own_key
        self._routes: dict[str, Callable[[], Awaitable[web.Response]]] = {
            "GET /health": self._health,
            "GET /metrics": self._metrics,
            "GET /status": self._status,
            "GET /routes": self._list_routes,
            "GET /breakers": self._breakers,
            "POST /reload": self._reload,
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if not (serve := self._routes.get(f"{request.method} {request.path}")):
                raise RefusalError(404, f"the admin plane has {', '.join(self._routes)}")
            if request.path != "/health":
                self._admit(request)
            return await serve()
        except RefusalError as refusal:
            return refusal.response()

    def _admit(self, request: web.BaseRequest) -> None:
        if key := self._gateway.table.config.admin_key:
            shown = request.headers.get("authorization", "").encode(errors="replace")
            keys = (f"Bearer {one}".encode() for one in (key, self._own_key) if one)
            if not any(hmac.compare_digest(shown, one) for one in keys):
                raise RefusalError(401, "send the `admin_key`, as `Authorization: Bearer`")
        elif "origin" in request.headers or not Address(request.url.host or "", 0).is_loopback:
            raise RefusalError(403, "without an `admin_key`, no web page may call the admin plane")

    async def _health(self) -> web.Response:
        status, code = ("draining", 503) if self._gateway.draining else ("ok", 200)
        return web.json_response(
            {"status": status, "instance_id": self._gateway.instance_id}, status=code
        )

    async def _metrics(self) -> web.Response:
        metrics = self._gateway.metrics
        metrics.usable.clear()
        for pool in self._gateway.table.pools.values():
            for upstream in pool.upstreams:
                metrics.usable.labels(pool.name, upstream.url).set(upstream.usable)
        return web.Response(
            body=generate_latest(metrics.registry), headers={"content-type": CONTENT_TYPE_LATEST}
        )

    async def _status(self) -> web.Response:
        gateway = self._gateway
        status = {
            name: getattr(gateway, name) for name in ("url", "in_flight", "reloads", "reload_error")
        }
        return web.json_response(
            status | {"requests": gateway.metrics.ended, "upstreams": self._upstreams()}
        )

    async def _list_routes(self) -> web.Response:
        return web.json_response(
            {"routes": [one.described() for one in self._gateway.table.routes]}
        )

    async def _breakers(self) -> web.Response:
        return web.json_response({"upstreams": self._upstreams()})

    async def _reload(self) -> web.Response:
        try:
            await self._gateway.reload()
        except FerrumError as error:
            raise RefusalError(400, str(error)) from None
        return await self._list_routes()

    def _upstreams(self) -> list[dict[str, Any]]:
        return [
            {
                "pool": pool.name,
                "url": one.url,
                "healthy": one.healthy,
                "breaker": one.state,
                "in_flight": one.in_flight,
            }
            for pool in self._gateway.table.pools.values()
            for one in pool.upstreams
        ]
