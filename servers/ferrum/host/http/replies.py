"""What the HTTP routes share: errors as responses, and work that ends when it isn't wanted."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from starlette.responses import JSONResponse

from ferrum.client import FerrumError

T = TypeVar("T")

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


def error_body(error: FerrumError) -> dict[str, str]:
    return {"error": str(error), "status": error.status, "field": error.field}


def error_response(error: FerrumError, code: int | None = None) -> JSONResponse:
    """With the code that Google's APIs give the error's status, unless HTTP has a closer one."""
    code = code or _CODES.get(error.status, 500)
    headers = {"WWW-Authenticate": 'Bearer realm="ferrum"'} if code == 401 else None
    return JSONResponse(error_body(error), code, headers)


async def unless(stop: Coroutine[Any, Any, object], work: Awaitable[T]) -> T | None:
    """What `work` gives, or None if `stop` comes first and it was cancelled."""
    working, stopping = asyncio.ensure_future(work), asyncio.create_task(stop)
    try:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        if working.cancel():
            await asyncio.wait([working])
    return None if working.cancelled() else working.result()
