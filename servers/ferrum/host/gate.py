"""What every network door shares: tokens, the limit on calls, metrics, the log, and draining."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import TypeVar

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.client import (
    CallContext,
    Channel,
    LimitExceededError,
    UnauthenticatedError,
    UnavailableError,
)
from ferrum.core.failures import status_of
from ferrum.core.settings import Settings
from ferrum.host.metrics import Metrics
from ferrum.host.narrowing import granted
from ferrum.host.registry import SERVERS, server_name
from ferrum.services.access.store import TokenStore

MAX_CALLS_PER_TOKEN = 256
_CLEAN_UP_SECONDS = 3

T = TypeVar("T")

log = logging.getLogger(__name__)


class Gate:
    """The channel from the network doors to `channel`. `context` is the server's own."""

    def __init__(self, settings: Settings, channel: Channel, context: CallContext) -> None:
        self.settings = settings
        self._tokens = TokenStore(settings)
        self._channel = channel
        self._context = context
        self._calls: Counter[str] = Counter()
        self._timers: set[asyncio.Timeout] = set()
        self._quiet = asyncio.Event()
        self._quiet.set()
        self.instance_id = secrets.token_hex(8)
        self.draining = False
        self.on_drain: list[Callable[[], Awaitable[None]]] = []
        self.doors: dict[str, str] = {}
        """The addresses of those that are open, by their kind."""
        self.metrics = Metrics()
        self.metrics.in_flight.set_function(self._calls.total)
        served = SERVERS if context.servers is None else {*context.servers, "access"}
        self.servers = [server for name, server in SERVERS.items() if name in served]

    def serves(self, name: str) -> bool:
        return any(server.name == name for server in self.servers)

    @property
    def offers_payments(self) -> bool:
        return "payments" in (self._context.servers or ())

    async def has_tokens(self) -> bool:
        return bool(await self._tokens.all())

    async def admit(self, authorization: str) -> CallContext:
        """The context of whoever sent this header. Raises UnauthenticatedError."""
        scheme, _, secret = authorization.strip().partition(" ")
        try:
            if scheme.lower() != "bearer" or not secret:
                raise UnauthenticatedError(
                    "send the header `Authorization: Bearer TOKEN`; "
                    "`ferrum token create NAME` on the server issues one"
                )
            return granted(self._context, await self._tokens.check(secret.strip()))
        except UnauthenticatedError as error:
            self.metrics.turned_away.inc()
            log.info("turned a caller away: %s", error)
            raise

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        with self._observed(method, context), self._in_flight(context.principal):
            return await self._until_cut_off(self._channel.unary(method, request, context))

    async def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        with self._observed(method, context), self._in_flight(context.principal):
            async with aclosing(self._channel.stream(method, request, context)) as responses:
                while (response := await self._until_cut_off(anext(responses, None))) is not None:
                    yield response

    async def drain(self) -> None:
        """Refuse new calls, and wait for those in flight."""
        self.draining = True
        for announce in self.on_drain:
            await announce()
        await self._quiet.wait()

    async def cut_off(self) -> None:
        """Cancel the calls in flight, and tell their callers why."""
        self.draining = True
        for timer in self._timers:
            timer.reschedule(0)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                await self._quiet.wait()

    async def aclose(self) -> None:
        self._tokens.close()

    async def _until_cut_off(self, work: Awaitable[T]) -> T:
        timer = asyncio.timeout(None)
        try:
            async with timer:
                self._timers.add(timer)
                return await work
        except TimeoutError:
            raise UnavailableError("the server shut down, and cancelled this call") from None
        finally:
            self._timers.discard(timer)

    @contextmanager
    def _in_flight(self, principal: str) -> Iterator[None]:
        if self.draining:
            raise UnavailableError("the server is shutting down; try again shortly")
        if self._calls[principal] >= MAX_CALLS_PER_TOKEN:
            message = f"a token may have {MAX_CALLS_PER_TOKEN} calls in flight"
            raise LimitExceededError(message, reason="rate")
        self._calls[principal] += 1
        self._quiet.clear()
        try:
            yield
        finally:
            self._calls[principal] -= 1
            if not self._calls.total():
                self._quiet.set()

    @contextmanager
    def _observed(self, method: MethodDescriptor, context: CallContext) -> Iterator[None]:
        started, failure = time.monotonic(), None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            server = server_name(method)
            status = status_of(failure)
            seconds = time.monotonic() - started
            self.metrics.calls.labels(server, method.name, status).inc()
            self.metrics.seconds.labels(server, method.name).observe(seconds)
            fields = {"svc": server, "principal": context.principal, "trace": context.trace_id}
            log.info("%s: %s in %.3f s", method.name, status, seconds, extra={"fields": fields})
