"""The types of arguments and options: text, times and lengths of time."""

import math
import re
import time
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import click
from google.protobuf.timestamp_pb2 import Timestamp

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"[0-9]*\.?[0-9]+"
_PART = re.compile(
    rf"({_NUMBER}) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?"
    r"|w(?:eeks?)?) ?"
)
_LONGEST = 36_500 * _SECONDS["d"]
_TIMES_OF_DAY = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p")

NOT_TEXT = "has bytes that aren't UTF-8 text"


class _Text(click.ParamType[str]):
    name = "text"

    def convert(self, value: str, param: Any, ctx: Any) -> str:
        if re.search("[\ud800-\udfff]", value):
            self.fail(f"it {NOT_TEXT}", param, ctx)
        return value


class _Time(click.ParamType[Timestamp]):
    name = "time"

    def __init__(self, zone: tzinfo | None = None) -> None:
        self._zone = zone
        """Of a time that names none. None is the local one."""

    def convert(self, value: str, param: Any, ctx: Any) -> Timestamp:
        moment = Timestamp()
        try:
            typed = datetime.fromisoformat(value.strip().upper())
            moment.FromDatetime(typed.replace(tzinfo=typed.tzinfo or self._zone).astimezone(UTC))
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is no time; use 2026-01-31 or 2026-01-31T09:00", param, ctx)
        return moment


class Span(click.ParamType[float]):
    """A length of time, as seconds. With `whole` it is rounded up to an int."""

    name = "span"

    def __init__(self, least: float = 0.001, most: int = _LONGEST, *, whole: bool = False) -> None:
        self._least, self._most, self._whole = least, most, whole

    def convert(self, value: str | float, param: Any, ctx: Any) -> float:
        text = str(value).strip()
        seconds = float(text) if re.fullmatch(_NUMBER, text) else _with_units(text)
        if seconds is None:
            self.fail(f"{value!r} is no length of time; use 90, 45s, 20m or 1h30m", param, ctx)
        if seconds < self._least:
            self.fail(f"{value!r} is too short; the least is {self._least:g}s", param, ctx)
        if seconds > self._most:
            self.fail(f"{value!r} is too long; the most is {self._most}s", param, ctx)
        return math.ceil(seconds) if self._whole else seconds


class _Until(click.ParamType[float]):
    """A time to come, as the seconds from now."""

    name = "when"

    def convert(self, value: str, param: Any, ctx: Any) -> float:
        # A bare 7 is refused: it could as well be an hour of the day as seconds.
        if _with_units(value) is not None:
            return SPAN.convert(value, param, ctx)
        now = time.time()
        try:
            end = _time_of_day(value, now) or datetime.fromisoformat(value.strip().upper())
            # By timestamps, so that a night in which the clocks change has its true length.
            seconds = end.timestamp() - now
        except (ValueError, OverflowError):
            examples = "07:00, 7am, 90m, 30d or 2026-12-24T07:00"
            self.fail(f"{value!r} is no time; use {examples}", param, ctx)
        if seconds <= 0:
            self.fail(f"{value} has passed", param, ctx)
        return seconds


TEXT = _Text()
TIME = _Time()
UTC_TIME = _Time(UTC)
SPAN = Span()
UNTIL = _Until()


def _with_units(text: str) -> float | None:
    words = text.strip().lower()
    if not words or _PART.sub("", words):
        return None
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in _PART.findall(words))


def _time_of_day(text: str, now: float) -> datetime | None:
    """Its next occurrence, in local time."""
    for form in _TIMES_OF_DAY:
        try:
            hour, minute, second = time.strptime(text.replace(" ", ""), form)[3:6]
        except ValueError:
            continue
        today = datetime(*time.localtime(now)[:3], hour, minute, second)  # noqa: DTZ001
        return today if today.timestamp() > now else today + timedelta(days=1)
    return None
