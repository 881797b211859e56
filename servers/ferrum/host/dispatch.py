"""The one path of every call: scopes, validation, limits, trace, the servicer, errors."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import cache
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.client import CallContext, DeadlineExceededError, FerrumError
from ferrum.client.channel import check_size
from ferrum.client.fields import snake_case
from ferrum.core.failures import explain
from ferrum.core.logs import trace_id
from ferrum.core.service import Service
from ferrum.core.traces import span
from ferrum.host.registry import server_name
from ferrum.host.scopes import authorize
from ferrum.host.validation import validate

log = logging.getLogger(__name__)


class Dispatcher:
    """The in-process channel. It makes each server's servicer when that is first called."""

    def __init__(self, make_service: Callable[[str], Service]) -> None:
        self._make_service = make_service
        self._services: dict[str, Service] = {}

    @property
    def background_work(self) -> bool:
        return any(service.busy for service in self._services.values())

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        with _traced(method, context) as context:
            handler = self._admit(method, request, context)
            return await _step(method, context, lambda: handler(request, context))

    async def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        with _traced(method, context) as context:
            handler = self._admit(method, request, context)
            async with aclosing(handler(request, context)) as responses:
                while True:
                    try:
                        response = await _step(method, context, responses.__anext__)
                    except StopAsyncIteration:
                        return
                    yield response

    def service(self, name: str) -> Service:
        if name not in self._services:
            self._services[name] = self._make_service(name)
        return self._services[name]

    async def end_work(self) -> None:
        """Cancel what goes on in the background, while the services that it needs still answer."""
        await asyncio.gather(*(service.end_work() for service in self._services.values()))

    async def aclose(self) -> None:
        await self.end_work()
        while self._services:
            await self._services.popitem()[1].aclose()

    def _admit(self, method: MethodDescriptor, request: Message, context: CallContext) -> Any:
        authorize(context, method, request)
        check_size(request, "request")
        validate(request)
        server, handler = _route(method)
        return getattr(self.service(server), handler)


@cache
def _route(method: MethodDescriptor) -> tuple[str, str]:
    return server_name(method), snake_case(method.name)


@contextmanager
def _traced(method: MethodDescriptor, context: CallContext) -> Iterator[CallContext]:
    if log.isEnabledFor(logging.DEBUG):
        fields = {"svc": server_name(method), "trace": context.trace_id}
        log.debug("%s called", method.name, extra={"fields": fields})
    with span(method, context) as inner:
        try:
            yield inner
        except FerrumError:
            raise
        except Exception as error:
            raise explain(error) from error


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
