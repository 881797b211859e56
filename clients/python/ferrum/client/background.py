"""The event loop that synchronous clients share.

It has a thread of its own, so a caller needs no loop and may already be in one.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from ferrum.client.errors import PreconditionError

T = TypeVar("T")

# Some interrupts, such as Ctrl-C on Windows, are noticed only between waits.
_WAKE_SECONDS = 0.2

_starting = threading.Lock()
_started: tuple[int, asyncio.AbstractEventLoop] | None = None


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start `work` on the loop. Cancelling the future cancels it."""
    global _started
    with _starting:
        if _started is None:
            _started = os.getpid(), asyncio.new_event_loop()
            threading.Thread(target=_started[1].run_forever, name="ferrum", daemon=True).start()
    process, loop = _started
    if process != os.getpid():
        work.close()
        raise PreconditionError(
            "gRPC doesn't survive a fork; use threads, or multiprocessing's start method 'spawn'"
        )
    return asyncio.run_coroutine_threadsafe(work, loop)


def result(future: Future[T]) -> T:
    """Wait for `future`. Whatever interrupts the wait, such as Ctrl-C, cancels it."""
    try:
        while not future.done():
            wait([future], _WAKE_SECONDS)
        return future.result()
    finally:
        future.cancel()
