"""Upstreams: which of them gets a request, and when one is left alone."""

import asyncio
import logging
import ssl
import time
from collections.abc import Collection
from typing import Self

import aiohttp

from ferrum.services.gateway.proxy import config

log = logging.getLogger(__name__)


class Upstream:
    """With its circuit breaker. A reload keeps the object, and so what is known of it."""

    def __init__(self, url: str, breaker: config.Breaker) -> None:
        self.url, self.breaker = url, breaker
        self.healthy, self.in_flight = True, 0
        self._failures = 0
        self._opened = self._open_until = 0.0
        """While the breaker is open: the time before which it gets no request."""

    @property
    def state(self) -> str:
        if not self._open_until:
            return "closed"
        return "open" if time.monotonic() < self._open_until else "half_open"

    @property
    def usable(self) -> bool:
        return self.healthy and (not self._open_until or time.monotonic() >= self._open_until)

    def begin(self) -> Self:
        """A half-open breaker lets one request through in each of its periods."""
        self.in_flight += 1
        if self._open_until:
            self._open_until = time.monotonic() + self.breaker.open_seconds
        return self

    def answered(self, began: float) -> None:
        """An endless stream mustn't keep the breaker open, though it may yet fail.

        A request from before the breaker opened says nothing of the time since.
        """
        if began >= self._opened:
            self._open_until = 0.0

    def end(self, *, failed: bool | None) -> None:
        """None if the client left, which says nothing of the upstream."""
        self.in_flight -= 1
        if failed is False:
            self._failures = 0
        elif failed:
            self._failures += 1
            if 0 < self.breaker.failures <= self._failures:
                self._opened = time.monotonic()
                self._open_until = self._opened + self.breaker.open_seconds


class Pool:
    def __init__(self, name: str, settings: config.Pool, earlier: "Pool | None") -> None:
        self.name, self.settings = name, settings
        known = {one.url: one for one in earlier.upstreams} if earlier else {}
        urls = dict.fromkeys(settings.upstreams)
        self.upstreams: list[Upstream] = [
            known.get(url) or Upstream(url, settings.breaker) for url in urls
        ]
        self.tls: ssl.SSLContext | bool = True
        if settings.ca_file:
            self.tls = ssl.create_default_context(cafile=settings.ca_file)
        self._turn = 0

    def choose(self, tried: Collection[Upstream]) -> Upstream | None:
        usable = [one for one in self.upstreams if one.usable]
        if not usable:
            return None
        if tried:
            usable = [one for one in usable if one not in tried] or usable
        else:
            self._turn += 1
        at = self._turn % len(usable)
        if self.settings.balance == "round-robin":
            return usable[at].begin()
        return min(usable[at:] + usable[:at], key=lambda one: one.in_flight).begin()

    def has_untried(self, tried: Collection[Upstream]) -> bool:
        return any(one.usable and one not in tried for one in self.upstreams)

    async def watch(self, client: aiohttp.ClientSession) -> None:
        """Puts its settings in force, and checks its upstreams' health until it is cancelled."""
        health = self.settings.health
        for upstream in self.upstreams:
            upstream.breaker = self.settings.breaker
            upstream.healthy = upstream.healthy or not health
        if health:
            await asyncio.gather(*(self._check(client, one, health) for one in self.upstreams))

    async def _check(
        self, client: aiohttp.ClientSession, upstream: Upstream, health: config.Health
    ) -> None:
        timeout = aiohttp.ClientTimeout(total=health.timeout_seconds)
        failures = 0
        while True:
            try:
                async with client.get(
                    upstream.url + health.path, timeout=timeout, ssl=self.tls, allow_redirects=False
                ) as response:
                    failures = 0 if response.status < 400 else failures + 1
            except (aiohttp.ClientError, TimeoutError):
                failures += 1
            healthy = not failures or (upstream.healthy and failures < health.failures)
            if healthy != upstream.healthy:
                log.warning("%s is %s", upstream.url, "healthy again" if healthy else "unhealthy")
            upstream.healthy = healthy
            await asyncio.sleep(health.interval_seconds)
