"""What may be stored, and as what text."""

import json
import reprlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.services.graph.elements import Properties

MAX_NAME = 200
"""Characters. Two such names fit in an entry of a PostgreSQL index, whatever their script."""
MAX_LABELS = 64
MAX_PROPERTIES = 1000
MAX_BYTES = 1 << 20
"""Of one node's or edge's properties, as JSON."""

_INTEGERS = range(-(1 << 63), 1 << 63)

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def is_name(text: str) -> bool:
    return bool(text) and "\0" not in text and _is_unicode(text)


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidArgumentError(
            f"{what} must be text that isn't empty, not {reprlib.repr(name)}"
        )
    if len(name) > MAX_NAME:
        raise LimitExceededError(
            f"{what} may have {MAX_NAME} characters; {reprlib.repr(name)} has more"
        )
    if not is_name(name):
        raise InvalidArgumentError(
            f"{what} can't hold NUL or a lone surrogate: {reprlib.repr(name)}"
        )
    return str.__str__(name)


def pack_labels(labels: Iterable[str]) -> str:
    if isinstance(labels, str | Mapping) or not isinstance(labels, Iterable):
        raise InvalidArgumentError(f"labels come in a list, not as {reprlib.repr(labels)}")
    unique = dict.fromkeys(checked_name(label, "a label") for label in labels)
    if len(unique) > MAX_LABELS:
        raise LimitExceededError(f"a node may have {MAX_LABELS} labels, not {len(unique)}")
    return _to_json(list(unique))


@lru_cache(maxsize=1024)
def unpack_labels(text: str) -> tuple[str, ...]:
    return tuple(json.loads(text))


def pack_properties(properties: Properties) -> str:
    if not isinstance(properties, Mapping):
        raise InvalidArgumentError(f"properties come in a map, not as {reprlib.repr(properties)}")
    if not properties:
        return "{}"
    present = {key: value for key, value in properties.items() if value is not None}
    if len(present) > MAX_PROPERTIES:
        raise LimitExceededError(
            f"a node or an edge may have {MAX_PROPERTIES} properties, not {len(present)}"
        )
    # Measured first, so that a list that holds one long string many times is never written out.
    if sum(_least_size(key, value) for key, value in present.items()) <= MAX_BYTES:
        text = _to_json(present)
        if len(text.encode()) <= MAX_BYTES:
            return text
    raise LimitExceededError(
        f"the properties of a node or an edge may take {MAX_BYTES >> 20} MiB; "
        "keep the data in a file and store its path"
    )


def _least_size(key: str, value: Any) -> int:
    checked_name(key, "a property's name")
    if not isinstance(value, list | tuple):
        return _scalar_size(key, value, "")
    size = 0
    for item in value:
        size += _scalar_size(key, item, "a list with ")
        if size > MAX_BYTES:
            break
    return size


def _scalar_size(key: str, value: Any, within: str) -> int:
    if isinstance(value, str):
        if _is_unicode(value):
            return len(value) + 1
        fault = "a lone surrogate, which isn't Unicode text"
    elif isinstance(value, int):
        if _INTEGERS.start <= value < _INTEGERS.stop:
            return 1
        fault = "an integer beyond 64 bits; store it as a string"
    elif isinstance(value, float):
        return 1
    else:
        kinds = {dict: "a map", list: "a list", tuple: "a list", type(None): "a null"}
        kind = kinds.get(type(value), f"a value of type {type(value).__name__}")
        fault = f"{kind}; a property is a boolean, a number, a string or a flat list of those"
    raise InvalidArgumentError(f"the property {key!r} can't be {within}{fault}")


def _is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
