"""One request on its way to an upstream, and the answer on its way back."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Self, cast

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ferrum.services.gateway.proxy.bodies import Body
from ferrum.services.gateway.proxy.headers import as_text, end_to_end
from ferrum.services.gateway.proxy.pools import Pool, Upstream
from ferrum.services.gateway.proxy.refusals import RefusalError, UpstreamError
from ferrum.services.gateway.proxy.table import Route
from ferrum.services.gateway.proxy.wire import Answer, Passed, PassedWhole

SMALL = 64 * 1024
"""Up to this size a body is held whole, so that its request can be tried again."""

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
_OUT_OF_ORDER = frozenset({502, 503, 504})
_FIRST_PAUSE_SECONDS = 0.025


class Reply:
    """An upstream's answer. Leaving its block ends the upstream's request, finished or not."""

    __slots__ = ("_failed", "_response", "_upstream", "body", "headers", "status")

    def __init__(self, response: Answer, upstream: Upstream) -> None:
        self._response, self._upstream = response, upstream
        self.status = response.status
        self.headers = as_text(end_to_end(response.headers))
        self.body: bytes | None = None
        """All of it, if it is small."""
        self._failed: bool | None = True if response.status in _OUT_OF_ORDER else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._response.release()  # which closes a connection whose answer isn't all read
        self._upstream.end(failed=self._failed)

    async def read_if_small(self) -> None:
        response = self._response
        length = response.content_length
        if response.content.is_eof() or (length is not None and length <= SMALL):
            try:
                self.body = await response.content.read()
                response.require_whole()
            except (aiohttp.ClientError, TimeoutError):
                self._failed = True
                raise
            self._failed = bool(self._failed)

    async def chunks(self) -> AsyncIterator[bytes]:
        if self.body is not None:
            for start in range(0, len(self.body), SMALL):
                yield self.body[start : start + SMALL]
            return
        try:
            while chunk := await self._response.content.readany():
                yield chunk
            self._response.require_whole()
        except (aiohttp.ClientError, TimeoutError) as error:
            self._failed = True
            raise failure(error) from error
        self._failed = bool(self._failed)


@dataclass(slots=True)
class Exchange:
    request: web.BaseRequest
    route: Route
    target: str
    """The path and the query, rewritten."""
    headers: CIMultiDict[str]
    """For the upstream."""
    caller: str
    """The name of its key, or `jwt:` and its token's subject. Empty on a route without auth."""
    client: aiohttp.ClientSession
    client_seconds: float
    via: str
    on_retry: Callable[[str], None]
    upstream: str = ""
    response: web.StreamResponse | None = None
    """Set once its head has gone out. From then on a failure can only cut the connection."""

    def body(self, default_limit: int | None = None) -> Body:
        own = self.route.settings.max_body
        return Body(self.request, default_limit if own is None else own, self.client_seconds)

    async def forward(self) -> web.StreamResponse:
        body: Body | bytes | None = None
        if self.request.body_exists:
            body = self.body()
            length = self.request.content_length
            body = await body.whole() if length is not None and length <= SMALL else body
        with await self.send(self.route.pool, body) as reply:
            return await self.answer(reply)

    async def send(self, pool: Pool, body: Body | bytes | None) -> Reply:
        """A request that may have arrived is sent again only if its method is idempotent."""
        tried: list[Upstream] = []
        repeatable = self.request.method in _IDEMPOTENT
        error = None
        while upstream := pool.choose(tried):
            tried.append(upstream)
            is_last = len(tried) > self.route.settings.retries
            try:
                reply = await self._attempt(pool, upstream, body)
            except UpstreamError as failed:
                error = failed
                spent = isinstance(body, Body) and body.begun
                # One that is too slow would only be given more to do.
                if is_last or spent or (failed.sent and (failed.status == 504 or not repeatable)):
                    raise
            else:
                again = reply.status in _OUT_OF_ORDER and repeatable and not isinstance(body, Body)
                if is_last or not (again and pool.has_untried(tried)):
                    return reply
                reply.__exit__()
            self.on_retry(self.route.name)
            await asyncio.sleep(random.uniform(0, _FIRST_PAUSE_SECONDS * 2 ** (len(tried) - 1)))
        raise error or unavailable(pool)

    async def answer(
        self, reply: Reply, chunks: AsyncIterator[bytes] | None = None
    ) -> web.StreamResponse:
        """`chunks` take the place of the reply's own body."""
        headers = reply.headers
        headers.add("Via", f"1.1 {self.via}")
        if chunks is None and reply.body is not None and len(reply.body) <= SMALL:
            return PassedWhole(status=reply.status, headers=headers, body=reply.body or None)
        if chunks is not None:
            headers.popall("content-length", None)
        response = self.response = Passed(status=reply.status, headers=headers)
        if self.request.version < (1, 1) and response.content_length is None:
            response.force_close()
        await response.prepare(self.request)
        async for chunk in chunks or reply.chunks():
            await self._in_time(response, chunk)
        return response

    async def _in_time(self, response: web.StreamResponse, chunk: bytes) -> None:
        try:
            async with asyncio.timeout(self.client_seconds):
                await response.write(chunk)
        except TimeoutError:
            raise RefusalError(408, "the client stopped reading") from None

    async def _attempt(self, pool: Pool, upstream: Upstream, body: Body | bytes | None) -> Reply:
        self.upstream = upstream.url
        reply = None
        began = time.monotonic()
        try:
            if isinstance(body, Body):
                async with asyncio.timeout(None) as timer:
                    body.stall = timer, self.route.timeout.sock_read or math.inf
                    try:
                        response = await self._request(pool, upstream, body.chunks())
                    finally:
                        body.stall = None
            else:
                response = await self._request(pool, upstream, body)
            reply = Reply(cast(Answer, response), upstream)
            if response.status not in _OUT_OF_ORDER:
                upstream.answered(began)
            await reply.read_if_small()
        except BaseException as error:
            fault = body.fault if isinstance(body, Body) else None
            is_theirs = not fault and isinstance(error, aiohttp.ClientError | TimeoutError)
            if reply:
                reply.__exit__()
            else:
                upstream.end(failed=is_theirs or None)
            if isinstance(error, Exception) and (fault or is_theirs):
                raise fault or failure(error) from error
            raise
        return reply

    async def _request(
        self, pool: Pool, upstream: Upstream, data: object
    ) -> aiohttp.ClientResponse:
        return await self.client.request(
            self.request.method,
            URL(upstream.url + self.target, encoded=True),
            headers=self.headers,
            data=data,
            allow_redirects=False,
            timeout=self.route.timeout,
            ssl=pool.tls,
        )


def failure(error: Exception) -> UpstreamError:
    """Its words name no address, since the client reads them."""
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return UpstreamError(504, "the upstream didn't take a connection in time", sent=False)
    if isinstance(error, aiohttp.ClientConnectorError):
        return UpstreamError(502, "the upstream can't be reached", sent=False)
    if isinstance(error, TimeoutError):
        return UpstreamError(504, "the upstream didn't answer in time", sent=True)
    return UpstreamError(502, "the upstream broke off, or its answer isn't HTTP", sent=True)


def unavailable(pool: Pool) -> UpstreamError:
    wait = {"Retry-After": str(math.ceil(pool.settings.breaker.open_seconds))}
    return UpstreamError(
        503, "every upstream is unhealthy, or has just been failing", wait, sent=False
    )
