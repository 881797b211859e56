"""A tool's arguments, as a shell or an HTTP client sends them."""

import json
from typing import Any

from ferrum.client import InvalidArgumentError
from ferrum.core.text import decode


def parse_arguments(sent: bytes | str) -> dict[str, Any]:
    """A JSON object, in whichever encoding the shell chose. Nothing at all is an empty one."""
    if isinstance(sent, bytes):
        if (text := decode(sent)) is None:
            raise InvalidArgumentError("the arguments are binary, not JSON")
        sent = text.content
    try:
        parsed = json.loads(sent.strip() or "{}")
    except RecursionError:
        raise InvalidArgumentError("the arguments are nested too deeply") from None
    except ValueError as error:
        raise InvalidArgumentError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise InvalidArgumentError('the arguments must be a JSON object, such as {"path": "a.py"}')
    return parsed
