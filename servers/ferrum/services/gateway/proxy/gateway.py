"""The data plane: what every request goes through."""

import asyncio
import logging
import secrets
import socket
import struct
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from aiohttp import web
from opentelemetry import propagate, trace

from ferrum.client.errors import FerrumError
from ferrum.services.gateway.proxy import websockets
from ferrum.services.gateway.proxy.exchange import Exchange
from ferrum.services.gateway.proxy.headers import for_upstream, is_text
from ferrum.services.gateway.proxy.records import AccessLog, Metrics
from ferrum.services.gateway.proxy.refusals import RefusalError
from ferrum.services.gateway.proxy.source import Source
from ferrum.services.gateway.proxy.table import AdapterFactory, Route, Table
from ferrum.services.gateway.proxy.wire import new_client

_CLIENT_LEFT = 499

log = logging.getLogger(__name__)


class Gateway:
    def __init__(
        self,
        load: Callable[[], Source],
        adapters: Mapping[str, AdapterFactory],
        access_log: AccessLog | None = None,
        tracer: trace.Tracer | None = None,
    ) -> None:
        """Raises InvalidArgumentError if the configuration is wrong."""
        self._load, self._adapters = load, adapters
        self._access_log, self._tracer = access_log, tracer
        self.table = Table(load(), adapters)
        self.metrics = Metrics()
        self.instance_id = secrets.token_hex(8)
        self.in_flight = self.reloads = 0
        self.url = self.reload_error = ""
        self.draining = False
        self.on_reload: Callable[[], None] = lambda: None
        self._via = f"ferrum-{self.instance_id[:8]}"
        self._watching: list[asyncio.Task[None]] = []
        self._reloading = asyncio.Lock()
        self.metrics.in_flight.set_function(lambda: self.in_flight)

    async def start(self) -> None:
        self._client = new_client()
        await self._put_in_force(self.table)

    async def reload(self) -> None:
        """Raises FerrumError, and then goes on as before."""
        async with self._reloading:
            try:
                table = await asyncio.to_thread(
                    lambda: Table(self._load(), self._adapters, self.table)
                )
                await self._put_in_force(table)
            except FerrumError as error:
                self.reload_error = str(error)
                raise
            self.reloads = self.reloads + 1
            self.reload_error = ""
            self.on_reload()

    async def aclose(self) -> None:
        await self._stop_watching()
        await self._client.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        started, passage = time.monotonic(), _Passage()
        self.in_flight += 1
        span = _begin_span(self._tracer, request) if self._tracer else None
        try:
            exchange = passage.exchange = self._admit(request, passage)
            if span:
                propagate.inject(exchange.headers, trace.set_span_in_context(span))
            response = await self._serve(exchange)
            passage.status = response.status
        except RefusalError as refusal:
            response = self._refuse(request, passage, refusal)
        except ConnectionError:
            raise
        except Exception:
            log.exception("%s failed", request.method)
            response = self._refuse(
                request, passage, RefusalError(500, "the gateway failed; see its log")
            )
        finally:
            self.in_flight -= 1
            self._record(request, passage, time.monotonic() - started, span)
        if self.draining:
            response.force_close()
        return response

    def _admit(self, request: web.BaseRequest, passage: "_Passage") -> Exchange:
        table, given = self.table, request.headers
        path, mark, query = request.raw_path.partition("?")
        if not path.startswith("/") or "#" in path or len(hosts := given.getall("host", ())) > 1:
            raise RefusalError(400, "send a path and one Host; this is no forward proxy")
        if "via" in given and self._via in ",".join(given.getall("via")):
            raise RefusalError(508, "the request has come round to this gateway again")
        host = hosts[0].lower() if hosts else ""
        host = (host if host.endswith("]") else host.rsplit(":", 1)[0]).rstrip(".")
        route, path = table.match(host, request.method, path)
        if not is_text(given):
            raise RefusalError(400, "a header isn't UTF-8, so it can't be passed on unchanged")
        headers, passage.client = for_upstream(request, table.trusted, self._via)
        passage.route = route
        settings = route.settings
        caller = ""
        if route.door:
            caller, own_headers = route.door.admit(given)
            for name in own_headers:
                headers.popall(name, None)
            headers["X-Forwarded-User"] = passage.caller = ascii(caller)[1:-1]
        if route.limiter:
            route.limiter.take(caller or passage.client)
        if request.method in ("OPTIONS", "TRACE") and given.get("max-forwards", "").isdecimal():
            if not (hops := int(given["max-forwards"][:9])):
                raise RefusalError(200 if request.method == "OPTIONS" else 405, "it ends here")
            headers["Max-Forwards"] = str(hops - 1)
        headers.popall("expect", None)
        if not settings.keep_host:
            headers.popall("host", None)
        headers.update(settings.set_headers)
        if settings.rewrite is not None:
            rest = path[len(route.prefix) :]
            path = settings.rewrite.rstrip("/") + rest if rest else settings.rewrite
        seconds = table.config.client_seconds
        return Exchange(
            request,
            route,
            path + mark + query,
            headers,
            caller,
            self._client,
            seconds,
            self._via,
            self.metrics.retried,
        )

    async def _serve(self, exchange: Exchange) -> web.StreamResponse:
        if (adapter := exchange.route.adapter) is not None:
            work = adapter.serve(exchange)
        elif websockets.is_wanted(exchange.request):
            work = websockets.bridge(exchange)
        else:
            work = exchange.forward()
        if (seconds := exchange.route.settings.total_seconds) is None:
            return await work
        try:
            async with asyncio.timeout(seconds):
                return await work
        except TimeoutError:
            raise RefusalError(504, f"the request took more than its {seconds:g} s") from None

    def _refuse(
        self, request: web.BaseRequest, passage: "_Passage", refusal: RefusalError
    ) -> web.StreamResponse:
        passage.status = refusal.status
        passage.error = str(refusal)
        route = passage.route
        if route and passage.exchange and passage.exchange.response is not None:
            self.metrics.cuts.labels(route.name).inc()
            _reset(request)
            return passage.exchange.response
        response = refusal.response(
            route.adapter.word(refusal) if route and route.adapter else None
        )
        if not request.content.is_eof():
            response.force_close()
        return response

    def _record(
        self, request: web.BaseRequest, passage: "_Passage", seconds: float, span: trace.Span | None
    ) -> None:
        route = passage.route.name if passage.route else ""
        self.metrics.observe(route, passage.status, seconds)
        if span:
            span.update_name(f"{request.method} {route}".strip())
            span.set_attributes({"http.route": route, "http.response.status_code": passage.status})
            if passage.status >= 500:
                span.set_status(trace.StatusCode.ERROR, passage.error)
            span.end()
        if self._access_log and self.table.config.access_log:
            exchange = passage.exchange
            self._access_log.add(
                request,
                status=passage.status,
                seconds=round(seconds, 4),
                route=route,
                client=passage.client or request.remote,
                caller=passage.caller,
                upstream=exchange.upstream if exchange else "",
                trace=(exchange or request).headers.get("traceparent", "")[3:35],
                error=passage.error,
            )

    async def _put_in_force(self, table: Table) -> None:
        for adapter in filter(None, (route.adapter for route in table.routes)):
            await adapter.start()
        await self._stop_watching()
        self.table = table
        self._watching = [asyncio.create_task(p.watch(self._client)) for p in table.pools.values()]

    async def _stop_watching(self) -> None:
        for task in self._watching:
            task.cancel()
        await asyncio.gather(*self._watching, return_exceptions=True)


class _Passage:
    """What has become known of a request, however it ends."""

    route: Route | None = None
    exchange: Exchange | None = None
    status = _CLIENT_LEFT
    client = caller = error = ""


def _begin_span(tracer: trace.Tracer, request: web.BaseRequest) -> trace.Span:
    attributes = {
        "http.request.method": request.method,
        "url.path": request.raw_path.partition("?")[0],
    }
    return tracer.start_span(
        request.method, propagate.extract(request.headers), trace.SpanKind.SERVER, attributes
    )


def _reset(request: web.BaseRequest) -> None:
    """A cut mustn't be taken for the end. HTTP/1.0 has no last chunk, and needs a reset."""
    if (transport := request.transport) is None:
        return
    if request.version < (1, 1):
        with suppress(OSError):
            linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, linger
            )
    transport.abort()
