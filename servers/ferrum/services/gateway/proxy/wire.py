"""aiohttp's client and responses, without the habits that a proxy mustn't have."""

import asyncio
from typing import Self

import aiohttp
from aiohttp import web
from aiohttp.connector import Connection
from multidict import MultiMapping

# Less than most servers keep an idle connection, so that none is closed as a request goes out.
_IDLE_SECONDS = 4
_MAX_FIELD_BYTES = 64 * 1024


class Answer(aiohttp.ClientResponse):
    """Where a body has no stated length, aiohttp takes a reset for its end."""

    _lost: asyncio.Future[None] | None = None

    async def start(self, connection: Connection) -> Self:
        self._lost = connection.protocol.closed if connection.protocol is not None else None
        if self._lost:
            self._lost.remove_done_callback(_notice)
            self._lost.add_done_callback(_notice)
        await super().start(connection)
        return self

    def require_whole(self) -> None:
        if self._lost and self._lost.done() and _notice(self._lost):
            is_framed = "content-length" in self.headers or "transfer-encoding" in self.headers
            if not (is_framed or self.method == "HEAD" or self.status in (204, 304)):
                raise aiohttp.ClientPayloadError("the connection was reset")


class Socket(aiohttp.ClientWebSocketResponse):
    @property
    def headers(self) -> MultiMapping[str]:
        """Of the answer to its handshake, which aiohttp keeps to itself."""
        return self._response.headers


class Passed(web.StreamResponse):
    """Has only the upstream's Server and Content-Type."""

    async def _prepare_headers(self) -> None:
        absent = [name for name in ("Server", "Content-Type") if name not in self.headers]
        await super()._prepare_headers()
        for name in absent:
            self.headers.popall(name, None)


class PassedWhole(Passed, web.Response):
    pass


def new_client() -> aiohttp.ClientSession:
    client = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        response_class=Answer,
        ws_response_class=Socket,
        max_line_size=_MAX_FIELD_BYTES,
        max_field_size=_MAX_FIELD_BYTES,
        middlewares=[_no_redirected_handshake],
    )
    client._retry_connection = False  # the route says how often
    return client


async def _no_redirected_handshake(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """`ws_connect` would follow it anywhere, with the route's secrets."""
    response = await send(request)
    if 300 <= response.status < 400 and "upgrade" in request.headers:
        response.close()
        raise aiohttp.ClientPayloadError("a WebSocket handshake was redirected")
    return response


def _notice(lost: asyncio.Future[None]) -> BaseException | None:
    return None if lost.cancelled() else lost.exception()
