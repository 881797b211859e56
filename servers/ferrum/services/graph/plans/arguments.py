"""Checks of what callers give. Embedded use has no door before it to make them."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.services.graph.plans.records import NewStep

MAX_NAME = 200
MAX_TEXT = 4000
MAX_TOOLS = 200
MAX_LEASE_SECONDS = 86_400

_MAX_COUNT = 2**31 - 1
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def text(value: Any, field: str, most: int = MAX_NAME, *, optional: bool = False) -> str:
    if not isinstance(value, str):
        raise _wrong(field, f"must be a string, not {type(value).__name__}")
    if len(value) > most:
        raise LimitExceededError(
            f"`{field}` has {len(value):,} characters, and the limit is {most:,}; shorten it",
            field=field,
        )
    if not (optional or value.strip()):
        raise _wrong(field, "is blank")
    if _UNSTORABLE.search(value):
        raise _wrong(field, "can't hold the NUL character or half of a surrogate pair")
    return value


def names(values: Any, field: str) -> tuple[str, ...]:
    """Each once, in the order given."""
    return tuple(dict.fromkeys(text(value, field) for value in _items(values, field)))


def tools(values: Any) -> tuple[str, ...]:
    if len(distinct := names(values, "tools")) > MAX_TOOLS:
        raise LimitExceededError(
            f"`tools` has {len(distinct):,} entries, and the limit is {MAX_TOOLS}; name fewer",
            field="tools",
        )
    return distinct


def new_steps(values: Any, field: str) -> list[NewStep]:
    return [_new_step(step, f"{field}[{at}]") for at, step in enumerate(_items(values, field))]


def dependencies(values: Any, field: str) -> dict[str, tuple[str, ...]]:
    return {key: names(after, f"{field}.{key}") for key, after in _by_key(values, field)}


def titles(values: Any, field: str) -> dict[str, str]:
    return {key: text(title, f"{field}.{key}", MAX_TEXT) for key, title in _by_key(values, field)}


def lease(seconds: Any) -> float:
    if type(seconds) not in (int, float) or not 0 < seconds <= MAX_LEASE_SECONDS:
        raise _wrong(
            "lease_seconds", f"must be above 0 and at most {MAX_LEASE_SECONDS:,}, not {seconds!r}"
        )
    return float(seconds)


def count(value: Any, field: str, least: int = 1) -> int:
    if type(value) is not int or not least <= value <= _MAX_COUNT:
        raise _wrong(field, f"must be a whole number from {least} to {_MAX_COUNT:,}, not {value!r}")
    return value


def digest(*arguments: Any) -> str:
    """Tells a retry from another call."""
    return hashlib.sha256(json.dumps(arguments, default=vars).encode()).hexdigest()


def _new_step(step: Any, field: str) -> NewStep:
    given = vars(step) if isinstance(step, NewStep) else step
    if not isinstance(given, Mapping) or given.keys() - {"after"} != {"key", "title"}:
        raise _wrong(field, "must have a `key`, a `title`, perhaps `after`, and nothing else")
    return NewStep(
        text(given["key"], f"{field}.key"),
        text(given["title"], f"{field}.title", MAX_TEXT),
        names(given.get("after") or (), f"{field}.after"),
    )


def _by_key(values: Any, field: str) -> list[tuple[str, Any]]:
    if not isinstance(values, Mapping | None):
        raise _wrong(field, f"must be a mapping from steps' keys, not {type(values).__name__}")
    return [(text(key, field), value) for key, value in (values or {}).items()]


def _items(values: Any, field: str) -> Iterable[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise _wrong(field, f"must be a list, not {type(values).__name__}")
    return values


def _wrong(field: str, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"`{field}` {problem}", field=field)
