"""MCP over Streamable HTTP, and over the older SSE transport.

The SDK takes longer to load than all the rest of a server, so the first request loads it.
"""

import asyncio
from typing import TYPE_CHECKING

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ferrum.client import CallContext
from ferrum.host.gate import Gate

if TYPE_CHECKING:
    from ferrum.host.http.mcp_endpoint import Endpoint


class McpDoor:
    """Each grant has MCP servers of its own, so no token can see or use another's session."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._endpoints: dict[tuple[bytes, str], Endpoint] = {}
        self._closing = asyncio.Event()

    def routes(self) -> list[Route]:
        transports = {"mcp": ("GET", "POST", "DELETE"), "sse": ("GET",), "messages": ("POST",)}
        return [
            Route(f"{_prefix(server)}/{name}", _Entrance(self, server, name), methods=verbs)
            for server in ("", *(s.name for s in self._gate.servers if s.offers()["tools"]))
            for name, verbs in transports.items()
        ]

    async def endpoint(self, context: CallContext, server: str) -> "Endpoint":
        # Contexts of one token are equal: each is the server's own, narrowed by the grant.
        key = (context.to_bytes(), server)
        if key not in self._endpoints:
            from ferrum.host.http.mcp_endpoint import Endpoint

            self._endpoints[key] = Endpoint(
                self._gate, context, server, _prefix(server), self._closing
            )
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


def _prefix(server: str) -> str:
    return f"/{server}" if server else ""
