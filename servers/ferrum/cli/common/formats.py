"""How times, dollars and counts are shown to people. JSON and CSV have the API's own forms."""

from datetime import UTC, datetime
from decimal import Decimal

from google.protobuf.timestamp_pb2 import Timestamp

_CENT = Decimal("0.01")


def when(moment: Timestamp | str, *, seconds: bool = False) -> str:
    """In local time. A string is a time as JSON has it. `seconds` is for the lines of a log."""
    time = datetime.fromisoformat(moment) if isinstance(moment, str) else moment.ToDatetime(UTC)
    try:
        time = time.astimezone()
    except (OverflowError, ValueError):  # at either end of the calendar
        return time.isoformat(" ", "minutes")
    return time.replace(tzinfo=None).isoformat(" ", "seconds" if seconds else "minutes")


def dollars(amount: str) -> str:
    """To the cent; or, for less than one, to two digits."""
    value = Decimal(amount or 0)
    if 0 < value < _CENT:
        return exact_dollars(f"{value:.{1 - value.adjusted()}f}".rstrip("0"))
    return f"${value:,.2f}"


def exact_dollars(amount: str) -> str:
    """Every digit, so that rows add up to their total."""
    whole, _, fraction = amount.partition(".")
    return f"${int(whole):,}.{fraction:0<2}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def group_heading(name: str) -> str:
    """Of a column of `--by`. The servers cut days and months as budgets do."""
    return f"{name.capitalize()} (UTC)" if name in ("day", "month") else name.capitalize()
