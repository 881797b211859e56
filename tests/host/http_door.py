"""The app of `ferrum serve` in the test's own process, for clients that can't send a token."""

import asyncio
from contextlib import aclosing, asynccontextmanager, closing, nullcontext

import uvicorn

from ferrum.api.access.v1.access_pb2 import CreateTokenRequest
from ferrum.core.listening import Address
from ferrum.host.gate import Gate
from ferrum.host.http.app import http_app
from ferrum.services.access.store import TokenStore


class _Server(uvicorn.Server):
    capture_signals = staticmethod(nullcontext)


@asynccontextmanager
async def http_door(settings, channel, context):
    """Its URL. A real token is added to every request, in front of the app."""
    with closing(TokenStore(settings)) as tokens:
        _, secret = await tokens.issue(CreateTokenRequest(name="test"))

    async def with_token(scope, receive, send):
        if scope["type"] == "http":
            scope["headers"].append((b"authorization", f"Bearer {secret}".encode()))
        await app(scope, receive, send)

    async with aclosing(Gate(settings, channel, context)) as gate:
        app = http_app(gate)
        server = _Server(uvicorn.Config(with_token, log_config=None, ws="none"))
        with Address("127.0.0.1", 0).bind() as listener:
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                app.state.end_streams()
                server.should_exit = True
                await serving
