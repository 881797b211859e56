"""The outermost handler: whatever went wrong leaves as a `FerrumError`."""

import asyncio
import errno
import logging

from ferrum.client import FerrumError, InternalError, InvalidArgumentError, UnavailableError
from ferrum.core.logs import trace_id

log = logging.getLogger(__name__)


def explain(error: Exception) -> FerrumError:
    """What to tell the caller. The traceback of a fault goes to the log alone."""
    if isinstance(error, FerrumError):
        return error
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        # No later try makes a name shorter.
        kind = InvalidArgumentError if error.errno == errno.ENAMETOOLONG else UnavailableError
        return kind(f"{error.strerror}{where}")
    log.error("unexpected failure", exc_info=error)
    trace = f" under trace {trace_id.get()}" if trace_id.get() else ""
    return InternalError(
        f"Ferrum failed with {type(error).__name__}; please report the traceback logged{trace}"
    )


def status_of(error: BaseException | None) -> str:
    """The name of the gRPC status with which a call ended."""
    if isinstance(error, asyncio.CancelledError | GeneratorExit):
        return "CANCELLED"
    return error.status if isinstance(error, FerrumError) else "INTERNAL" if error else "OK"
