"""Base64url, digests and JSON, each read in one spelling only."""

import binascii
import hashlib
import json
import math
from typing import Any, NoReturn

import rfc8785

from ferrum.client import InvalidArgumentError

MAX_DEPTH = 32
_TO_URL, _FROM_URL = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")


def b64(data: bytes) -> str:
    return binascii.b2a_base64(data).translate(_TO_URL, b"=\n").decode()


def from_b64(text: str) -> bytes:
    """Raises ValueError for padding or stray bits, which would give one token several hashes."""
    data = binascii.a2b_base64(text.encode().translate(_FROM_URL) + b"==")
    if b64(data) != text:
        raise ValueError("it isn't unpadded base64url")
    return data


def digest(text: str) -> str:
    """SHA-256 of a token as it was received, in base64url."""
    return b64(hashlib.sha256(text.encode(errors="replace")).digest())


def canonical_json(value: Any) -> bytes:
    """The form that RFC 8785 gives. Raises InvalidArgumentError for what has none."""
    try:
        return rfc8785.dumps(value)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"there is no canonical JSON of this: {error}") from error


def compact_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()


def strict_json(text: str) -> Any:
    """Raises ValueError for whatever two readers might take differently."""
    try:
        value = _DECODER.decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH:
            _check_depth(value, MAX_DEPTH)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None
    if "\\ud" in text or "\\uD" in text:
        compact_json(value)  # fails on half a surrogate pair
    return value


def _check_depth(value: Any, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            _check_depth(part, room - 1)


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(members)) < len(members):
        raise ValueError("an object has a name twice")
    return found


def _float(text: str) -> float:
    return value if math.isfinite(value := float(text)) else _no_number(text)


def _no_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:20]} is no finite number")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_float, parse_constant=_no_number
)
