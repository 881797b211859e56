"""The client for code that doesn't await. It drives the async one, so the two behave alike."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, ParamSpec, Self, TypeVar

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.api.clients import SyncCaller
from ferrum.client import background
from ferrum.client.client import Ferrum, connect
from ferrum.client.context import CallContext
from ferrum.client.errors import PreconditionError

P = ParamSpec("P")
T = TypeVar("T")


class _Connection:
    """What clients made by `using` share. Only the background loop touches it."""

    def __init__(self) -> None:
        self.resources = AsyncExitStack()
        self._closed = False
        self._calls: set[asyncio.Future[Any]] = set()

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._closed:
            raise PreconditionError("this client is closed; make another with connect_sync")
        call = asyncio.ensure_future(work())
        self._calls.add(call)
        try:
            return await call
        except asyncio.CancelledError:
            if self._closed:
                raise PreconditionError("the client was closed during the call") from None
            raise
        finally:
            self._calls.remove(call)

    async def close(self) -> None:
        self._closed = True
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self.resources.aclose()


class SyncFerrum(SyncCaller):
    """Like `Ferrum`, with methods that block. Threads may share it, and Ctrl-C cancels a call."""

    def __init__(self, ferrum: Ferrum, connection: _Connection) -> None:
        self._ferrum = ferrum
        self._connection = connection

    @property
    def context(self) -> CallContext:
        return self._ferrum.context

    def using(self, context: CallContext) -> "SyncFerrum":
        """A client on the same connection that calls with another context."""
        return SyncFerrum(self._ferrum.using(context), self._connection)

    def submit(self, work: Callable[[Ferrum], Awaitable[T]]) -> Future[T]:
        """Start `work` on the async client, without waiting. Cancelling the future cancels it."""
        return background.submit(self._connection.call(lambda: work(self._ferrum)))

    def unary(self, method: MethodDescriptor, request: Message) -> Any:
        return background.result(self.submit(lambda ferrum: ferrum.unary(method, request)))

    def stream(self, method: MethodDescriptor, request: Message) -> Generator[Any, None, None]:
        # When this generator is closed or dropped, so is `responses`, which the loop then ends.
        responses = self._ferrum.stream(method, request)
        while (
            response := background.result(self.submit(lambda _: anext(responses, None)))
        ) is not None:
            yield response

    def close(self) -> None:
        """Cancel the calls in flight, and drop the connection."""
        background.result(background.submit(self._connection.close()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _synchronous(
    connect: Callable[P, AbstractAsyncContextManager[Ferrum]],
) -> Callable[P, SyncFerrum]:
    def connect_sync(*args: P.args, **kwargs: P.kwargs) -> SyncFerrum:
        """Like `connect`, with the same arguments and errors. Use it in `with`, or on its own."""
        connection = _Connection()
        opening = connection.resources.enter_async_context(connect(*args, **kwargs))
        return SyncFerrum(background.result(background.submit(opening)), connection)

    return connect_sync


connect_sync = _synchronous(connect)
