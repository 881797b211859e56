"""The time limit on each test."""

from __future__ import annotations

import faulthandler
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from .events import Log, format_frames, open_for_appending

_REPEAT_SECONDS = 0.25
_GRACE_SECONDS = 3
_IMPORT_FACTOR = 3


class TimeLimitError(BaseException):
    """Not an Exception, so that the code under test is unlikely to catch it."""


class Watchdog:
    """Interrupts a test that runs too long, and ends the process if the test won't have it."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._seconds: float = log.request["per_test_timeout_seconds"]
        self._stacks = open_for_appending("hung.txt")
        self._fired = False

    @contextmanager
    def watching(self, id: str, importing: bool = False) -> Iterator[None]:
        if not self._seconds or threading.current_thread() is not threading.main_thread():
            yield
            return
        seconds = self._seconds * (_IMPORT_FACTOR if importing else 1)
        message = f"timed out after {seconds:g} s"

        def interrupt(number: int, frame: FrameType | None) -> None:
            if not self._fired:
                self._fired = True
                where = format_frames(traceback.extract_stack(frame))
                outcome = "error" if importing else "failed"
                self._log.result(
                    id, outcome, message, where + message, timed_out=True, seconds=seconds
                )
            raise TimeLimitError(message)

        self._fired = False
        faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=self._stacks)
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            faulthandler.cancel_dump_traceback_later()
