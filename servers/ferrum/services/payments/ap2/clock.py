"""When a verification takes place, and what is valid then."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ferrum.services.payments.ap2.refusal import RefusedError

SKEW_SECONDS = 300


@dataclass(frozen=True)
class Clock:
    now: float
    """In seconds since the epoch."""
    skew: float = SKEW_SECONDS

    def check(self, claims: Mapping[str, Any]) -> None:
        for name in ("exp", "nbf", "iat"):
            if (moment := claims.get(name)) is None:
                continue
            if type(moment) not in (int, float):
                raise RefusedError("schema", f"{name} must be a number of seconds")
            if name == "exp" and moment < self.now - self.skew:
                raise RefusedError("expired", f"it expired at {in_words(moment)}")
            if name != "exp" and moment > self.now + self.skew:
                raise RefusedError("not_yet_valid", f"it isn't valid before {in_words(moment)}")


def instant(text: str) -> float:
    """Of an ISO 8601 date or time. No zone means UTC. Raises ValueError."""
    moment = datetime.fromisoformat(text.upper())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def in_words(seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError, OSError):
        return "a time outside the calendar"
