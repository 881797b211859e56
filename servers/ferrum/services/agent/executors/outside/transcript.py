"""What an agent printed, kept without the keys that it holds."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ferrum.core.guardrails import mask_secrets

_SECRET_NAME = re.compile(r"key|token|secret|password|credential|auth|headers", re.IGNORECASE)
_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_SHORTEST_SECRET = 8
_MAX_LINE_BYTES = 16 * 1024 * 1024
_MAX_FILE_CHARACTERS = 64 * 1024 * 1024
_LAST_LINES, _LAST_CHARACTERS = 8, 350


class Scrubber:
    def __init__(self, settings: Iterable[object] = ()) -> None:
        self._secrets: list[str] = []
        self.learn(list(settings))

    def learn(self, settings: object) -> None:
        """Take note of the secrets among variables, or in a document of any depth."""
        found = (secret for secret in _secrets(settings) if len(secret) >= _SHORTEST_SECRET)
        self._secrets = sorted({*self._secrets, *found}, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        return mask_secrets(text, self._secrets)


def _secrets(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, name)
    elif isinstance(value, str):
        yield from [value] if _SECRET_NAME.search(name) else _PASSWORD.findall(value)


class Lines:
    """Joins the chunks of a stream into lines."""

    def __init__(self) -> None:
        self._rest = b""

    def add(self, chunk: bytes) -> list[str]:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        whole = [line.decode(errors="replace") for line in lines]
        return whole + self.end() if len(self._rest) > _MAX_LINE_BYTES else whole

    def end(self) -> list[str]:
        rest, self._rest = self._rest, b""
        return [rest.decode(errors="replace")] if rest else []


class Transcript:
    """It is only added to, so an attempt that is made again loses nothing."""

    def __init__(self, file: Path, scrubber: Scrubber) -> None:
        self._file, self._scrubber = file, scrubber
        self._room = _MAX_FILE_CHARACTERS
        self._last: deque[str] = deque(maxlen=_LAST_LINES)
        file.parent.mkdir(parents=True, exist_ok=True)

    def add(self, lines: list[str]) -> None:
        if not lines:
            return
        text = self._scrubber.scrub("\n".join(lines))
        # A structured event tells a person little.
        self._last += (line for line in text.splitlines() if line.strip() and line[:2] != '{"')
        self._write(text)

    def note(self, text: str) -> None:
        """Keep what isn't the agent's output."""
        self._write(self._scrubber.scrub(text))

    def _write(self, text: str) -> None:
        if self._room > 0:
            self._room -= len(text) + 1
            with self._file.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{text}\n" if self._room > 0 else "[the rest is left out]\n")

    def last_output(self) -> str:
        return " | ".join(line.strip() for line in self._last)[-_LAST_CHARACTERS:]
