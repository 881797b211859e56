"""A request's body, within the limits of size and of a client's time."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ferrum.services.gateway.proxy.refusals import RefusalError


class Body:
    def __init__(self, request: web.BaseRequest, limit: int | None, client_seconds: float) -> None:
        self._request = request
        self._limit = limit
        self._seconds = client_seconds
        self.begun = False
        self.fault: RefusalError | None = None
        """Why it couldn't be read. The HTTP client would report that as the upstream's failure."""
        self.stall: tuple[asyncio.Timeout, float] | None = None
        """A timer to set off if whoever reads it takes no more for that long."""
        self._check(request.content_length or 0)

    async def whole(self) -> bytes:
        """A client has its time once for all of it, or a trickle could hold it for days."""
        try:
            async with asyncio.timeout(self._seconds):
                return b"".join([chunk async for chunk in self.chunks()])
        except TimeoutError:
            raise RefusalError(408, "the body didn't arrive in time") from None

    async def chunks(self) -> AsyncIterator[bytes]:
        request, size = self._request, 0
        self.begun = True
        if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            while chunk := await self._next():
                self._check(size := size + len(chunk))
                self._watch(reader=True)
                yield chunk
                self._watch(reader=False)
        except RefusalError as refusal:
            self.fault = refusal
            raise

    async def _next(self) -> bytes:
        try:
            async with asyncio.timeout(self._seconds):
                return await self._request.content.readany()
        except TimeoutError:
            raise RefusalError(408, "the body didn't arrive in time") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise RefusalError(400, "the body's framing is broken") from None

    def _watch(self, *, reader: bool) -> None:
        if self.stall and not self.stall[0].expired():
            timer, seconds = self.stall
            timer.reschedule(asyncio.get_running_loop().time() + seconds if reader else None)

    def _check(self, size: int) -> None:
        if self._limit is not None and size > self._limit:
            raise RefusalError(413, f"the body is larger than the limit of {self._limit:,} bytes")
