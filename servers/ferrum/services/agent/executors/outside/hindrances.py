"""Tells a host's refusals from other failures, by the little that agents say of them."""

import math
import re
import time
from datetime import datetime, timedelta

from ferrum.services.agent.executors.outside.agent import Trouble
from ferrum.services.agent.executors.protocol import Hindrance, PausedError

PATIENCE_SECONDS = 120.0
_REFUSALS = 3
"""After the first, an agent may renew its token."""
_STATUS = re.compile(r"(?:status|API Error|Error code):? (\d{3})\b", re.IGNORECASE)
# Hosts and libraries give these all kinds of status.
_NO_CREDIT_OR_KEY = (
    r"credit balance|insufficient.?(quota|balance|credit)|current quota|^quota exceeded"
    r"|api_key client option|missing credentials"
)
_LOGIN = r"authenticat|unauthorized|api.?key|log ?(ged )?in\b|sign in|refresh token|revoked"
_RATE = r"rate.?limit|usage limit|too many requests|hit your .{0,20}limit"
_OUTAGE = (
    r"overloaded|high demand|at capacity|connection|unable to connect|disconnected|network"
    r"|timed out|timeout|error sending request|server.?error|unavailable"
)
_IN = re.compile(r"(?:again|retry) (?:in|after) ((?:[\d.]+ ?[a-z]+ ?)+)", re.IGNORECASE)
_AT = re.compile(r"again at (\d\d?:\d\d [AP]M)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Troubles:
    """An agent's failed calls in a row. It may retry a while, as a pause loses its thread."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.clear()

    def clear(self) -> None:
        self.pause: PausedError | None = None
        self.is_lasting = False
        """Whether the agent's own retries are no use."""
        self._refusals, self._since = 0, math.inf

    def see(self, trouble: Trouble) -> None:
        if not (hindrance := _hindrance(trouble)):
            self.clear()
            return
        known = self.pause.seconds if self.pause and self.pause.hindrance is hindrance else None
        seconds = trouble.seconds or _wait_named_in(trouble.message) or known
        message = f"{self._agent}: {' '.join(trouble.message.split())[:400]}"
        if hindrance is Hindrance.LOGIN:
            message += "; check its login and its credit"
            self._refusals += 1
        self.pause = PausedError(hindrance, message, seconds)
        self._since = min(self._since, time.monotonic())
        wait = max(time.monotonic() - self._since, seconds or 0)
        self.is_lasting = self._refusals >= _REFUSALS or wait > PATIENCE_SECONDS


def _hindrance(trouble: Trouble) -> Hindrance | None:
    named = _STATUS.search(trouble.message)
    status = trouble.status or (int(named[1]) if named else 0)

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, trouble.message, re.IGNORECASE))

    if status in (401, 402, 403) or says(_NO_CREDIT_OR_KEY):
        return Hindrance.LOGIN
    if status == 429 or (not status and says(_RATE)):
        return Hindrance.RATE_LIMIT
    if not status and says(_LOGIN):
        return Hindrance.LOGIN
    if status >= 500 or status == 408 or (not status and says(_OUTAGE)):
        return Hindrance.OUTAGE
    return None


def _wait_named_in(message: str) -> float | None:
    if span := _IN.search(message):
        parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|[smhd])", span[1].lower())
        return sum(float(number) * _SECONDS[unit] for number, unit in parts) or None
    if moment := _AT.search(message):
        now, (clock, half) = datetime.now().astimezone(), moment[1].split()
        hour, minute = map(int, clock.split(":"))
        then = timedelta(hours=hour % 12 + 12 * (half == "PM"), minutes=minute + 1)
        since_midnight = now - now.replace(hour=0, minute=0, second=0)
        return (then - since_midnight).total_seconds() % _SECONDS["d"]
    return None
