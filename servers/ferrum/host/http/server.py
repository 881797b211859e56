"""The HTTP app on a socket."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from starlette.routing import BaseRoute

from ferrum.core.listening import Address, Tls
from ferrum.host.gate import Gate
from ferrum.host.http.app import http_app
from ferrum.host.http.guard import MAX_HEADER_BYTES

# For the last results to reach the clients that hold a stream open.
_FLUSH_SECONDS = 0.2
_CLOSE_SECONDS = 3


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.listening = asyncio.Event()

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Were uvicorn to hear SIGTERM, the SSE library would cut off calls in flight."""
        return nullcontext()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.listening.set()


@asynccontextmanager
async def serve_http(
    gate: Gate,
    address: Address,
    tls: Tls | None = None,
    hosts: Iterable[str] = (),
    pages: Sequence[BaseRoute] = (),
) -> AsyncIterator[Address]:
    """Serve until the block ends. Gives the address, with the port that it really has."""
    app = http_app(gate, [address.host, socket.gethostname(), *hosts], pages)
    config = uvicorn.Config(
        app,
        http="h11",  # the other parser would buffer headers without end
        h11_max_incomplete_event_size=2 * MAX_HEADER_BYTES,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        # Longer than most clients and proxies keep an idle connection, so that none is closed as it
        # is being reused. uvicorn holds on to a connection that was reset for as long.
        timeout_keep_alive=65,
        timeout_graceful_shutdown=_CLOSE_SECONDS,
    )
    config.load()
    config.ssl = tls.context() if tls else None
    server = _Server(config)
    with address.bind() as listener:
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: server.listening.set())
        try:
            await server.listening.wait()
            yield address.at(listener.getsockname()[1])
        finally:
            try:
                if server.server_state.tasks:
                    await asyncio.sleep(_FLUSH_SECONDS)
            finally:  # a second Ctrl-C only hastens it
                app.state.end_streams()
                server.should_exit = True
                await serving
