"""A run's deadline, the machine's naps, and waiting for a host that is limiting or down."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ferrum.services.agent.executors.protocol import Hindrance, PausedError

FIRST_WAIT_SECONDS = 5.0
NAP_SECONDS = 30.0
"""A gap this long between two ticks means that the machine slept."""
_TICK_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 900
_PATIENCE = {Hindrance.RATE_LIMIT: 12 * 3600, Hindrance.OUTAGE: 3600, Hindrance.LOGIN: 0}
_WAITS_FOR_A_FIRST_ANSWER = 3
"""A host that has never answered may have the wrong address."""


class HaltError(Exception):
    """The run must end for now, and can be resumed."""


class Clock:
    """Goes by the wall clock, since the system's timers stand still while it sleeps."""

    def __init__(self, deadline: float | None) -> None:
        self.deadline = deadline
        self._naps, self._last = 0, time.time()

    @property
    def naps(self) -> int:
        self._tick()
        return self._naps

    async def run_out(self) -> None:
        """Returns at the deadline, if there is one."""
        end = math.inf if self.deadline is None else self.deadline
        while (left := end - time.time()) > 0:
            await asyncio.sleep(min(left, _TICK_SECONDS))
            self._tick()

    def _tick(self) -> None:
        now = time.time()
        if now - self._last > NAP_SECONDS:
            self._naps += 1
        self._last = now


@dataclass
class Pauses:
    """Waits out what hinders a run."""

    tokens_used: Callable[[], Awaitable[int]]
    """By the run so far. If that has grown between two pauses, the first one was got over."""
    _tokens: int = 0
    _answered: bool = False
    _waits: int = 0
    _since: dict[Hindrance, float] = field(default_factory=dict)

    async def wait(self, pause: PausedError, report: Callable[[str], None]) -> None:
        """Raises HaltError if waiting is no use."""
        if (tokens := await self.tokens_used()) > self._tokens:
            self._tokens = tokens
            self.passed()
        now = time.time()
        since = self._since.setdefault(pause.hindrance, now)
        self._answered |= pause.hindrance is Hindrance.RATE_LIMIT
        backoff = min(FIRST_WAIT_SECONDS * 2 ** min(self._waits, 20), _LONGEST_WAIT_SECONDS)
        until = now + max(pause.seconds or 0, backoff)
        too_long = until - since > _PATIENCE[pause.hindrance]
        never_answered = pause.hindrance is Hindrance.OUTAGE and not self._answered
        if too_long or (never_answered and self._waits >= _WAITS_FOR_A_FIRST_ANSWER):
            raise HaltError(str(pause)) from pause
        self._waits += 1
        report(f"paused until {time.strftime('%H:%M:%S', time.localtime(until))}: {pause}")
        await Clock(until).run_out()

    def passed(self) -> None:
        """An attempt was made unhindered."""
        self._answered, self._waits = True, 0
        self._since.clear()
