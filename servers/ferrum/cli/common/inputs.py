"""What a command reads besides its arguments."""

import json
import sys
from typing import Any

from ferrum.cli.common.interrupts import interruptible
from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.core.text import decode


def standard_input(max_mib: int) -> str:
    """Its text, in whatever encoding it was saved."""
    with interruptible():
        data = sys.stdin.buffer.read((max_mib << 20) + 1)
    if len(data) > max_mib << 20:
        raise LimitExceededError(f"standard input is larger than the limit of {max_mib} MiB")
    if (text := decode(data)) is None:
        raise InvalidArgumentError("standard input is binary, not text")
    return text.legible()


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{where} is not valid JSON: {error}") from None
