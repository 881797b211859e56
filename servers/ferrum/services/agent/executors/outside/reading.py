"""Reads what a job wrote, which may be anything at all."""

import json
import os
import stat
from pathlib import Path
from typing import Any

_MAX_BYTES = 64 * 1024 * 1024
_MAX_COUNT = 10**9


def read_from(file: Path, offset: int = 0) -> bytes:
    """Nothing, unless it is a plain file."""
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return b""
    try:
        found = os.fstat(descriptor)
        size = min(found.st_size - offset, _MAX_BYTES) if stat.S_ISREG(found.st_mode) else 0
        return os.pread(descriptor, size, offset) if size > 0 else b""
    finally:
        os.close(descriptor)


def read_object(file: Path) -> dict[str, Any]:
    return parse_object(read_from(file))


def parse_object(text: str | bytes) -> dict[str, Any]:
    try:
        return part(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def part(value: object, *names: str) -> dict[str, Any]:
    """The object at the end of these names, or an empty one."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value <= _MAX_COUNT else 0
