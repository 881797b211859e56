"""MCP over Streamable HTTP, and over the older SSE transport."""

import asyncio
from collections.abc import Awaitable

from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from ferrum.client import CallContext
from ferrum.client.channel import MAX_MESSAGE_BYTES
from ferrum.host.gate import Gate
from ferrum.host.http.replies import unless
from ferrum.host.mcp_door import mcp_server
from ferrum.host.offering import offered_to

MAX_SESSIONS = 2000
SESSION_IDLE_SECONDS = 30 * 60


class McpDoor:
    """Each grant has MCP servers of its own, so no token can see or use another's session."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._endpoints: dict[tuple[bytes, str], _Endpoint] = {}
        self._closing = asyncio.Event()

    def routes(self) -> list[Route]:
        transports = {"mcp": ("GET", "POST", "DELETE"), "sse": ("GET",), "messages": ("POST",)}
        return [
            Route(f"{_prefix(server)}/{name}", _Entrance(self, server, name), methods=verbs)
            for server in ("", *(s.name for s in self._gate.servers if s.offers()["tools"]))
            for name, verbs in transports.items()
        ]

    async def endpoint(self, context: CallContext, server: str) -> "_Endpoint":
        # Contexts of one token are equal: each is the server's own, narrowed by the grant.
        key = (context.to_bytes(), server)
        if key not in self._endpoints:
            self._endpoints[key] = _Endpoint(self._gate, context, server, self._closing)
        await self._endpoints[key].ready.wait()
        return self._endpoints[key]

    def end_streams(self) -> None:
        """End the streams that clients hold open, which would keep the HTTP server waiting."""
        self._closing.set()

    async def aclose(self) -> None:
        for endpoint in self._endpoints.values():
            endpoint.task.cancel()
        await asyncio.gather(*(e.task for e in self._endpoints.values()), return_exceptions=True)


class _Entrance:
    """An ASGI app, which Starlette tells from a request handler by its not being a function."""

    def __init__(self, door: McpDoor, server: str, transport: str) -> None:
        self._door = door
        self._server = server
        self._transport = transport

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = await self._door.endpoint(scope["state"]["context"], self._server)
        await getattr(endpoint, self._transport)(scope, receive, send)


class _Endpoint:
    def __init__(
        self, gate: Gate, context: CallContext, server: str, closing: asyncio.Event
    ) -> None:
        catalogue = offered_to(context, (server,) if server else ())
        self._server = mcp_server(catalogue, gate, context.without_operator())
        self._sessions = StreamableHTTPSessionManager(
            self._server,
            session_idle_timeout=SESSION_IDLE_SECONDS,
            max_request_body_size=MAX_MESSAGE_BYTES,
            max_sessions=MAX_SESSIONS,
        )
        self._sse = SseServerTransport(
            f"{_prefix(server)}/messages", max_request_body_size=MAX_MESSAGE_BYTES
        )
        self._closing = closing
        self.ready = asyncio.Event()
        self.task = asyncio.create_task(self._hold_sessions())

    async def mcp(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "GET":
            reply = _Reply(send)
            await self._until_closing(self._sessions.handle_request(scope, receive, reply), reply)
        else:
            await self._sessions.handle_request(scope, receive, send)

    async def sse(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def converse() -> None:
            async with self._sse.connect_sse(scope, receive, reply) as (incoming, outgoing):
                options = self._server.create_initialization_options()
                await self._server.run(incoming, outgoing, options)

        reply = _Reply(send)
        await self._until_closing(converse(), reply)

    async def messages(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._sse.handle_post_message(scope, receive, send)

    async def _until_closing(self, stream: Awaitable[None], reply: "_Reply") -> None:
        await unless(self._closing.wait(), stream)
        await reply.finish()

    async def _hold_sessions(self) -> None:
        async with self._sessions.run():
            self.ready.set()
            await asyncio.Future()


class _Reply:
    """A `send` that can bring a response to a proper end after its sender was cancelled."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._started = self._ended = False

    async def __call__(self, message: Message) -> None:
        self._started = True
        self._ended = message["type"] == "http.response.body" and not message.get("more_body")
        await self._send(message)

    async def finish(self) -> None:
        if not self._started:
            await self({"type": "http.response.start", "status": 503})
        if not self._ended:
            await self({"type": "http.response.body"})


def _prefix(server: str) -> str:
    return f"/{server}" if server else ""
