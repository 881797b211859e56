"""One grant's MCP server, on the SDK's two HTTP transports."""

import asyncio
from collections.abc import Awaitable

from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from ferrum.client import CallContext
from ferrum.client.channel import MAX_MESSAGE_BYTES
from ferrum.host.gate import Gate
from ferrum.host.http.replies import unless
from ferrum.host.mcp_door import mcp_server
from ferrum.host.offering import offered_to

MAX_SESSIONS = 2000
SESSION_IDLE_SECONDS = 30 * 60


class Endpoint:
    """Its methods `mcp`, `sse` and `messages` are the ASGI apps of those paths."""

    def __init__(
        self, gate: Gate, context: CallContext, server: str, prefix: str, closing: asyncio.Event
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
            f"{prefix}/messages", max_request_body_size=MAX_MESSAGE_BYTES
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
