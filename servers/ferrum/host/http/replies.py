"""What the HTTP routes share: errors as responses, and work that ends when it isn't wanted."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from typing import Any, TypeVar

from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ferrum.client import CallContext, FerrumError

T = TypeVar("T")
Event = dict[str, str]

_CODES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


def call_context(request: Request) -> CallContext:
    context: CallContext = request.state.context
    traceparent = request.headers.get("traceparent")
    return context.new_call(patience=context.patience, traceparent=traceparent)


def error_body(error: FerrumError) -> dict[str, str]:
    return {
        "error": str(error),
        "status": error.status,
        "field": error.field,
        "reason": error.reason,
    }


def http_status(error: FerrumError) -> int:
    """The code that Google's APIs give the error's status."""
    return _CODES.get(error.status, 500)


def error_response(error: FerrumError, code: int | None = None) -> JSONResponse:
    code = code or http_status(error)
    headers = {"WWW-Authenticate": 'Bearer realm="ferrum"'} if code == 401 else None
    return JSONResponse(error_body(error), code, headers)


async def unless(stop: Coroutine[Any, Any, object], work: Awaitable[T]) -> T | None:
    """What `work` gives, or None if `stop` comes first and it was cancelled."""
    working = asyncio.ensure_future(work)
    stopping = asyncio.create_task(stop)
    try:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        if working.cancel():
            await asyncio.wait([working])
    return None if working.cancelled() else working.result()


async def while_wanted(request: Request, result: Awaitable[dict[str, Any]]) -> Response:
    return JSONResponse(await unless(_departure(request), result))


async def event_stream(
    request: Request, events: AsyncGenerator[Event, None], failed: Callable[[FerrumError], Event]
) -> Response:
    """A failure before the first event has its HTTP code. A later one is the last event."""
    first = await unless(_departure(request), anext(events, None))

    async def resumed() -> AsyncIterator[Event]:
        async with aclosing(events):
            try:
                event = first
                while event is not None:
                    yield event
                    event = await anext(events, None)
            except FerrumError as error:
                yield failed(error)

    return EventSourceResponse(resumed(), background=BackgroundTask(_close, events), sep="\n")


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _close(events: AsyncGenerator[Event, None]) -> None:
    """For a client that left before its first event."""
    await events.aclose()
