"""What is kept of a trace's texts: their starts and ends, without secrets."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ferrum.core.guardrails import MASK, is_secret_name, redact

GAP = "\n[…]\n"

# Half of a secret isn't recognised, so more is redacted than is kept.
_MARGIN = 400
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_ARGUMENT = 2000
_ALL_ARGUMENTS = 6000
_SHORTEST_ARGUMENT = 100
_DEEPEST = 6
_MOST_VALUES = 200


@dataclass(frozen=True)
class Redactor:
    home: str = ""
    known: Sequence[str] = field(default=(), repr=False)
    """Secrets that may have no telling shape."""

    def text(self, text: str, start: int, end: int = 0) -> str:
        """At most about so many characters of its start and of its end."""
        if len(text) <= start + end + 2 * _MARGIN:
            text = self._clean(text)
            if len(text) <= start + end + len(GAP):
                return text
            head, tail = text[:start], text[len(text) - end :]
        else:
            head = self._clean(text[: start + _MARGIN])[:-_MARGIN][:start]
            tail = self._clean(text[-end - _MARGIN :])[_MARGIN:][-end:] if end else ""
        return head + GAP + tail if end else head + "…"

    def name(self, text: str) -> str:
        return self.text(text, 150)

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        room, values = _ALL_ARGUMENTS, _MOST_VALUES

        def keep(value: Any, depth: int) -> Any:
            nonlocal room, values
            values -= 1
            if isinstance(value, dict | list) and depth > _DEEPEST:
                return "…"
            match value:
                case dict():
                    return {
                        self.name(key): MASK if _is_secret(key, item) else keep(item, depth + 1)
                        for key, item in islice(value.items(), _MOST_VALUES)
                        if values > 0
                    }
                case list():
                    return [keep(v, depth + 1) for v in value[:_MOST_VALUES] if values > 0]
                case str():
                    half = max(min(room, _ARGUMENT), _SHORTEST_ARGUMENT) // 2
                    text = self.text(value, half, half)
                    room -= len(text)
                    return text
                case int() if abs(value) >= 2**63:
                    return str(value)[:_SHORTEST_ARGUMENT]
                case float() if not math.isfinite(value):
                    return str(value)
            return value

        kept: dict[str, Any] = keep(given, 0)
        return kept

    def whole(self, value: Any) -> Any:
        """JSON of any shape, with nothing cut."""
        if isinstance(value, dict):
            return {
                key: MASK if _is_secret(key, item) else self.whole(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.whole(item) for item in value]
        return self._clean(value) if isinstance(value, str) else value

    def _clean(self, text: str) -> str:
        text = _UNSTORABLE.sub("\ufffd", _COLOURS.sub("", text))
        return redact(text, home=self.home, known=self.known)


def _is_secret(key: str, value: Any) -> bool:
    return bool(value) and isinstance(value, str) and is_secret_name(key[-40:])
