"""WebSockets, message by message. Each side's pings are answered by the other side."""

import asyncio
import time
from typing import cast

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from ferrum.services.gateway.proxy.exchange import Exchange, failure, unavailable
from ferrum.services.gateway.proxy.headers import as_text, end_to_end
from ferrum.services.gateway.proxy.pools import Upstream
from ferrum.services.gateway.proxy.refusals import RefusalError
from ferrum.services.gateway.proxy.wire import Socket

_MAX_MESSAGE = 16 << 20
_OF_ONE_HANDSHAKE = ("sec-websocket-", "content-")
_OF_A_REFUSAL = ("WWW-Authenticate", "Retry-After")
_CARRIED = (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG)

_Side = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def is_wanted(request: web.BaseRequest) -> bool:
    return request.headers.get("upgrade", "").lower() == "websocket"


async def bridge(exchange: Exchange) -> web.StreamResponse:
    request = exchange.request
    limit = exchange.route.settings.max_body or _MAX_MESSAGE
    if request.method != "GET" or not web.WebSocketResponse().can_prepare(request):
        raise RefusalError(400, "that is no valid WebSocket handshake")
    far, upstream = await _connect(exchange, limit)
    failed = None
    try:
        protocols = [far.protocol] if far.protocol else []
        near = web.WebSocketResponse(
            protocols=protocols, autoping=False, max_msg_size=limit, compress=False
        )
        near.headers.extend(as_text(end_to_end(far.headers, _OF_ONE_HANDSHAKE)))
        near.headers.add("Via", f"1.1 {exchange.via}")
        exchange.response = near
        await near.prepare(request)
        seconds = exchange.client_seconds
        async with asyncio.TaskGroup() as both:
            both.create_task(_pump(near, far, seconds))
            both.create_task(_pump(far, near, seconds))
        failed = False
        return near
    finally:
        upstream.end(failed=failed)
        await asyncio.shield(far.close(code=WSCloseCode.GOING_AWAY))


async def _connect(exchange: Exchange, limit: int) -> tuple[Socket, Upstream]:
    route = exchange.route
    headers = exchange.headers
    tried = list[Upstream]()
    offered = ",".join(headers.getall("sec-websocket-protocol", ()))
    for name in [name for name in headers if name.lower().startswith("sec-websocket-")]:
        headers.popall(name, None)
    while upstream := route.pool.choose(tried):
        tried.append(upstream)
        exchange.upstream = upstream.url
        began = time.monotonic()
        try:
            async with asyncio.timeout(route.timeout.sock_read):
                socket = await exchange.client.ws_connect(
                    URL(upstream.url + exchange.target, encoded=True),
                    headers=headers,
                    protocols=[one.strip() for one in offered.split(",") if one.strip()],
                    autoping=False,
                    max_msg_size=limit,
                    ssl=route.pool.tls,
                )
        except BaseException as error:
            if isinstance(error, aiohttp.WSServerHandshakeError) and 400 <= error.status < 500:
                upstream.end(failed=False)
                raise _refusal(error) from None
            failed = isinstance(error, aiohttp.ClientError | TimeoutError)
            upstream.end(failed=failed or None)
            if not (failed and isinstance(error, Exception)):
                raise
            if (refusal := failure(error)).sent or len(tried) > route.settings.retries:
                raise refusal from error
        else:
            upstream.answered(began)
            return cast(Socket, socket), upstream
    raise unavailable(route.pool)


def _refusal(error: aiohttp.WSServerHandshakeError) -> RefusalError:
    said = as_text(CIMultiDict(error.headers or {}))
    headers = {name: said[name] for name in _OF_A_REFUSAL if name in said}
    return RefusalError(error.status, "the upstream refuses the WebSocket", headers)


async def _pump(source: _Side, sink: _Side, seconds: float) -> None:
    """A side that is lost closes the other with an error, and never as if all were well."""
    code = int(WSCloseCode.INTERNAL_ERROR)
    reason = b"the other side was lost"
    try:
        while True:
            message = await source.receive()
            if message.type is WSMsgType.CLOSE:
                code = message.data or WSCloseCode.OK
                reason = (message.extra or "").encode()
            if message.type not in _CARRIED:
                break
            data = message.data.encode() if message.type is WSMsgType.TEXT else message.data
            async with asyncio.timeout(seconds):
                await sink.send_frame(data, message.type)
    except (ConnectionError, TimeoutError):
        await source.close(code=code, message=reason, **_hastily(source))
    await sink.close(code=code, message=reason, **_hastily(sink))


def _hastily(socket: _Side) -> dict[str, bool]:
    """The server's side would wait for a client that has stopped reading."""
    return {"drain": False} if isinstance(socket, web.WebSocketResponse) else {}
