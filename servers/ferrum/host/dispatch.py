"""The one path of every call: scopes, validation, limits, trace, the servicer, errors."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import cache
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.api.options.v1 import options_pb2
from ferrum.client import CallContext, DeadlineExceededError, FerrumError, PermissionDeniedError
from ferrum.client.channel import check_size
from ferrum.client.context import OPERATOR, USE
from ferrum.client.fields import snake_case
from ferrum.core.failures import explain
from ferrum.core.logs import trace_id
from ferrum.core.service import Service
from ferrum.host.registry import server_name
from ferrum.host.validation import validate


class Dispatcher:
    """The in-process channel. It makes each server's servicer when that is first called."""

    def __init__(self, make_service: Callable[[str], Service]) -> None:
        self._make_service = make_service
        self._services: dict[str, Service] = {}
        self.calls_in_flight = 0
        self.last_call_ended = time.monotonic()

    @property
    def background_work(self) -> bool:
        return any(service.busy for service in self._services.values())

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        with self._in_flight():
            handler = self._admit(method, request, context)
            return await _step(method, context, lambda: handler(request, context))

    async def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        with self._in_flight():
            handler = self._admit(method, request, context)
            async with aclosing(handler(request, context)) as responses:
                while True:
                    try:
                        response = await _step(method, context, responses.__anext__)
                    except StopAsyncIteration:
                        return
                    yield response

    async def end_work(self) -> None:
        """Cancel what goes on in the background, while the services that it needs still answer."""
        await asyncio.gather(*(service.end_work() for service in self._services.values()))

    async def aclose(self) -> None:
        await self.end_work()
        while self._services:
            await self._services.popitem()[1].aclose()

    def _admit(self, method: MethodDescriptor, request: Message, context: CallContext) -> Any:
        server, handler, scope = _route(method)
        if scope not in context.scopes:
            raise PermissionDeniedError(f"{method.name} needs the {scope} scope")
        check_size(request, "request")
        validate(request)
        if server not in self._services:
            self._services[server] = self._make_service(server)
        return getattr(self._services[server], handler)

    @contextmanager
    def _in_flight(self) -> Iterator[None]:
        self.calls_in_flight += 1
        try:
            yield
        except FerrumError:
            raise
        except Exception as error:
            raise explain(error) from error
        finally:
            self.calls_in_flight -= 1
            self.last_call_ended = time.monotonic()


@cache
def _route(method: MethodDescriptor) -> tuple[str, str, str]:
    options: Any = method.GetOptions().Extensions
    scope = OPERATOR if options[options_pb2.operator_only] else USE
    return server_name(method), snake_case(method.name), scope


async def _step(
    method: MethodDescriptor, context: CallContext, produce: Callable[[], Any]
) -> Message:
    """Let the servicer work towards one response, under the call's trace and deadline."""
    remaining = None if context.deadline is None else context.deadline - time.time()
    timer = asyncio.timeout(remaining)
    token = trace_id.set(context.trace_id)
    try:
        if remaining is not None and remaining <= 0:
            raise DeadlineExceededError(f"the deadline passed before {method.name} could answer")
        async with timer:
            response: Message = await produce()
    except (FerrumError, StopAsyncIteration):
        raise
    except Exception as error:
        if timer.expired():
            raise DeadlineExceededError(f"{method.name} didn't end by its deadline") from None
        raise explain(error) from error
    finally:
        trace_id.reset(token)
    check_size(response, "result")
    return response
