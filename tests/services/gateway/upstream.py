"""A loopback web service with every way of behaving, and of misbehaving."""

import asyncio
import hashlib
from contextlib import asynccontextmanager

from aiohttp import web

BLOCK = bytes(1 << 20)


class Upstream:
    def __init__(self):
        self.asked, self.status, self.sent = [], 200, 0
        self.left, self.go_on = asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def serving(self, port=0):
        runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        self.port = runner.addresses[0][1]
        self.url, self.stop = f"http://127.0.0.1:{self.port}", runner.cleanup
        try:
            yield self
        finally:
            if runner.sites:
                await runner.cleanup()

    async def _handle(self, request):
        self.asked.append(f"{request.method} {request.raw_path}")
        try:
            return await getattr(self, f"_{request.path.rpartition('/')[2]}_page", self._echo)(
                request
            )
        except asyncio.CancelledError:
            self.left.set()
            raise

    async def _echo(self, request):
        digest, size = hashlib.sha256(), 0
        async for chunk in request.content.iter_any():
            digest.update(chunk)
            size += len(chunk)
        seen = {
            "path": request.raw_path,
            "size": size,
            "sha256": digest.hexdigest(),
            "port": self.port,
        }
        seen["headers"] = [[name.lower(), value] for name, value in request.headers.items()]
        own = [
            ("Set-Cookie", "a=1"),
            ("Set-Cookie", "b=2"),
            ("Connection", "x-hop"),
            ("X-Hop", "1"),
        ]
        return web.json_response(seen, status=self.status, headers=own)

    async def _hang_page(self, request):
        await self.go_on.wait()
        return web.Response(text="late")

    async def _reset_page(self, request):
        request.transport.abort()
        return web.Response()

    async def _events_page(self, request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: first\n\n")
        await self.go_on.wait()
        if "cut" in request.query:
            request.transport.abort()
        else:
            await response.write(b"data: last\n\n")
        return response

    async def _blocks_page(self, request):
        await (response := web.StreamResponse()).prepare(request)
        for _ in range(int(request.query["count"])):
            await response.write(BLOCK)
            self.sent += 1
        return response

    async def _socket_page(self, request):
        if "stranger" in request.query:
            return web.Response(status=401, headers={"WWW-Authenticate": "Basic"})
        socket = web.WebSocketResponse(protocols=["chat"])
        socket.headers.extend([("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
        await socket.prepare(request)
        async for message in socket:
            if message.data == "close":
                await socket.close(code=4001, message=b"done")
            elif message.data == "die":
                request.transport.abort()
            else:
                await (socket.send_str if isinstance(message.data, str) else socket.send_bytes)(
                    message.data
                )
        self.left.set()
        return socket
