"""Metrics and the access log."""

import asyncio
import json
import time
from functools import lru_cache
from typing import TextIO

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_FLUSH_SECONDS = 0.1
_MAX_UNWRITTEN = 100_000


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self._requests = Counter(
            "gateway_requests", "Requests that have ended.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "gateway_request_seconds", "Their time.", ["route"], registry=registry, buckets=_BUCKETS
        )
        self._retries = Counter("gateway_retries", "Further tries.", ["route"], registry=registry)
        self.cuts = Counter(
            "gateway_cuts", "Answers that were cut short.", ["route"], registry=registry
        )
        self.in_flight = Gauge("gateway_in_flight", "Requests under way.", registry=registry)
        self.usable = Gauge(
            "gateway_upstream_usable",
            "1 if healthy, with its breaker not open.",
            ["pool", "url"],
            registry=registry,
        )
        self._series = lru_cache(maxsize=None)(self._find_series)
        self.ended = 0

    def observe(self, route: str, status: int, seconds: float) -> None:
        count, times = self._series(route, status)
        count.inc()
        times.observe(seconds)
        self.ended += 1

    def retried(self, route: str) -> None:
        self._retries.labels(route).inc()

    def _find_series(self, route: str, status: int) -> tuple[Counter, Histogram]:
        return self._requests.labels(route, status), self._seconds.labels(route)


class AccessLog:
    """A line of JSON for each request, without its query, which may hold a secret.

    A thread writes them, so a reader that stalls holds up no request. It then loses lines.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lines: list[str] = []

    def add(self, request: web.BaseRequest, **fields: object) -> None:
        if len(self._lines) < _MAX_UNWRITTEN:
            path = request.raw_path.partition("?")[0]
            line = {"time": round(time.time(), 3), "method": request.method, "path": path, **fields}
            self._lines.append(json.dumps(line))

    async def keep_writing(self) -> None:
        try:
            while True:
                await asyncio.sleep(_FLUSH_SECONDS)
                if self._lines:
                    lines, self._lines = self._lines, []
                    await asyncio.to_thread(self._write, lines)
        finally:
            self._write(self._lines)

    def _write(self, lines: list[str]) -> None:
        try:
            self._stream.write("".join(f"{line}\n" for line in lines))
            self._stream.flush()
        except OSError:  # a full disk or a closed pipe is no reason to stop serving
            return
