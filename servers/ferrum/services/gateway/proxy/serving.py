"""The two planes on their sockets."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.http_exceptions import LineTooLong

from ferrum.core.listening import Address, Tls
from ferrum.services.gateway.proxy.admin import Admin
from ferrum.services.gateway.proxy.gateway import Gateway

_MAX_LINE = 8190
_MAX_FIELD = 16384
_MAX_FIELDS = 100
_LINGER_SECONDS, _CUT_OFF_SECONDS = 5, 0.1

_Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

log = logging.getLogger(__name__)


@asynccontextmanager
async def data_plane(gateway: Gateway) -> AsyncIterator[str]:
    """Gives its URL. At the end, the requests under way have their time to finish."""
    config, tls = gateway.table.config, None
    if files := _tls_files(gateway):
        tls = files.context()
        gateway.on_reload = lambda: _renew(tls, gateway)
    async with aclosing(gateway):
        await gateway.start()
        server = _Server(
            gateway.handle, config.client_seconds, lambda: gateway.table.config.max_connections
        )
        async with _listening(server, Address.parse(config.listen), tls) as (address, listener):
            gateway.url = f"{'https' if tls else 'http'}://{address}"
            try:
                yield gateway.url
            finally:
                gateway.draining = True
                listener.close()
                await _drained(gateway, server)


@asynccontextmanager
async def admin_plane(gateway: Gateway, own_key: str = "") -> AsyncIterator[str]:
    config = gateway.table.config
    server = _Server(Admin(gateway, own_key).handle, config.client_seconds, lambda: 100)
    async with _listening(server, Address.parse(config.admin), None) as (address, _):
        yield f"http://{address}"


class _Connection(web.RequestHandler):
    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp would log a client's bad request with a traceback, and call each one a 400."""
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        too_large = isinstance(exc, LineTooLong) or "Too many headers" in exc.message
        words = (
            "the request's line or headers are too large" if too_large else "that isn't valid HTTP"
        )
        response = web.json_response({"error": words}, status=431 if too_large else 400)
        response.force_close()
        return response


class _Server(web.Server):
    def __init__(self, handle: _Handler, client_seconds: float, room: Callable[[], int]) -> None:
        super().__init__(handle, handler_cancellation=True)
        self._client_seconds = client_seconds
        self._room = room
        self._open = 0

    def __call__(self) -> web.RequestHandler:
        return _Connection(
            self,
            loop=asyncio.get_running_loop(),
            # It also bounds the wait for a request's head, however slowly that trickles in.
            keepalive_timeout=self._client_seconds,
            lingering_time=_LINGER_SECONDS,
            max_line_size=_MAX_LINE,
            max_field_size=_MAX_FIELD,
            max_headers=_MAX_FIELDS,
            auto_decompress=False,
            access_log=None,  # type: ignore[arg-type]
        )

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._open += 1
        if self._open > self._room():
            transport.abort()

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        super().connection_lost(handler, exc)
        self._open -= 1


@asynccontextmanager
async def _listening(
    server: _Server, address: Address, tls: ssl.SSLContext | None
) -> AsyncIterator[tuple[Address, asyncio.Server]]:
    with address.bind() as bound:
        options: dict[str, Any] = {"sock": bound, "ssl": tls, "backlog": 2048}
        port = bound.getsockname()[1]
        listener = await asyncio.get_running_loop().create_server(server, **options)
        try:
            yield address.at(port), listener
        finally:
            listener.close()
            for connection in server.connections:
                if connection.transport and connection.transport.get_write_buffer_size():
                    connection.transport.abort()
            await server.shutdown(_CUT_OFF_SECONDS)


async def _drained(gateway: Gateway, server: _Server) -> None:
    """aiohttp's own shutdown stops reading, which would starve an upload that is under way."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + gateway.table.config.drain_seconds
    while loop.time() < deadline:
        await asyncio.sleep(0.02)
        unsent = (
            one.transport.get_write_buffer_size() for one in server.connections if one.transport
        )
        if not (gateway.in_flight or any(unsent)):
            return
    log.warning("%d requests are cut off", gateway.in_flight)


def _tls_files(gateway: Gateway) -> Tls | None:
    tls = gateway.table.config.tls
    return Tls(Path(tls.certificate), Path(tls.key or tls.certificate)) if tls else None


def _renew(context: ssl.SSLContext, gateway: Gateway) -> None:
    if files := _tls_files(gateway):
        context.load_cert_chain(files.certificate, files.key)
