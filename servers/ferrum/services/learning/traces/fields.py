"""Values of the type that a format promises, and an empty one for whatever else a file has."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

Json = dict[str, Any]

_GREATEST = 10**12


def part(value: Any, *path: str) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _number(value: Any) -> float | None:
    """A file that has been through another program may have 1.0 or "1" for 1."""
    try:
        number = float(value) if type(value) in (int, float, str) else None
    except (ValueError, OverflowError):
        return None
    return number if number is not None and abs(number) < _GREATEST else None


def integer(value: Any) -> int | None:
    number = _number(value)
    return int(number) if number is not None and number.is_integer() else None


def amount(value: Any) -> float:
    return max(_number(value) or 0, 0)


def count(value: Any) -> int:
    return int(amount(value))


def dollars(value: Any) -> Decimal | None:
    if (number := _number(value)) is None or number < 0:
        return None
    return round(Decimal(str(abs(number))), 9).normalize()


def moment(value: Any) -> datetime | None:
    """From ISO 8601 or Unix seconds. Without a zone it is in UTC."""
    try:
        if seconds := amount(value):
            return datetime.fromtimestamp(seconds, UTC)
        if isinstance(value, str):
            time = datetime.fromisoformat(value)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError, OSError):
        pass
    return None


def decoded(value: Any) -> Json:
    """An object, which may have come as JSON in a string."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            return part(json.loads(value))
        except (ValueError, RecursionError):
            pass
    return part(value)


def texts(content: Any) -> list[str]:
    """The words of a message's content, which is a string or a list of blocks."""
    blocks = content if isinstance(content, list) else [content]
    found = (block if isinstance(block, str) else part(block).get("text") for block in blocks)
    return [text for text in found if isinstance(text, str) and text]


def words(content: Any) -> str:
    return "\n".join(texts(content))
