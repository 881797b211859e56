"""A host that runs every server itself, as the daemon and workers do."""

import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager

# DBOS would import it later, and a query that another thread builds meanwhile would fail.
import sqlalchemy.orm  # noqa: F401
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.client import CallContext
from ferrum.core.nodes import Shift
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.host.host import Host
from ferrum.host.registry import SERVERS


class Resident(Host):
    """It keeps track of whether any server has work."""

    def __init__(self, settings: Settings, others: Mapping[str, Service] = {}) -> None:
        super().__init__(settings, {})
        self._others = others
        self._calls = 0
        self.last_call_ended = time.monotonic()

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        with self._counted():
            return await super().unary(method, request, context)

    async def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        with self._counted():
            async with aclosing(super().stream(method, request, context)) as responses:
                async for response in responses:
                    yield response

    def has_work(self, own_calls: int = 0) -> bool:
        return self._calls > own_calls or self._here.background_work

    def service(self, name: str) -> Service:
        return self._here.service(name)

    async def join(self, shift: Shift) -> None:
        for server in SERVERS.values():
            if server.queued:
                await self.service(server.name).join(shift)

    async def end_work(self) -> None:
        await self._here.end_work()

    def _make_service(self, name: str) -> Service:
        return self._others.get(name) or super()._make_service(name)

    def _runs_here(self, method: MethodDescriptor) -> bool:
        return True

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            self.last_call_ended = time.monotonic()
