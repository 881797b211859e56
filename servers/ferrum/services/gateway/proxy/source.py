"""A configuration's text, and the line that is to blame for a fault in it."""

import tomllib
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ferrum.client.errors import InvalidArgumentError
from ferrum.services.gateway.proxy import config
from ferrum.services.gateway.proxy.config import Config, ConfigError, Place, Section

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(default="", repr=False)
    overrides: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What the command line says."""
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    folder: Path = Path()
    """What its paths are relative to."""

    def read(self) -> Config:
        try:
            document = tomllib.loads(self.text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidArgumentError(f"{self.name} is not valid TOML: {error}") from None
        with self.blaming():
            return self.section(Config, {**document, **self.overrides}, ())

    def section(self, kind: type[S], given: Mapping[str, Any], place: Place) -> S:
        """Raises ConfigError."""
        try:
            return kind.model_validate(
                given, context={"environ": self.environ, "folder": self.folder}
            )
        except ValidationError as error:
            # A misspelt key also leaves the right one missing, and is the better clue.
            fault = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        inner = tuple(part for part in fault["loc"] if part != "[key]")
        problem = fault["msg"].removeprefix("Value error, ").replace("Input", "it")
        if fault["type"] == "extra_forbidden":
            like = get_close_matches(str(inner[-1]), _known_keys(), 1)
            hint = f"; did you mean {like[0]}?" if like else ""
            problem = f"there is no such setting{hint}"
        raise ConfigError(
            (*place, *inner), "it is missing" if fault["type"] == "missing" else problem
        )

    @contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            line = self._line(error.place)
            what = ".".join(part for part in error.place if isinstance(part, str))
            where = f"{self.name}, line {line}" if line else self.name
            raise InvalidArgumentError(f"{where}: {what}: {error}") from None

    def _line(self, place: Place) -> int:
        """The parser keeps no lines, so this finds the shortest start of the text that has it."""
        lines = self.text.split("\n")
        while place and (place[0] in self.overrides or not _has(_start(lines, len(lines)), place)):
            place = place[:-1]
        found = bisect_left(
            range(len(lines) + 1), True, key=lambda n: _has(_start(lines, n), place)
        )
        return found if place else 0


def _start(lines: list[str], count: int) -> dict[str, Any]:
    """So many lines, and the rest of a value that begins in them."""
    for end in range(count, len(lines) + 1):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads("\n".join(lines[:end]))
    return {}


def _has(document: Any, place: Place) -> bool:
    try:
        for part in place:
            document = document[part]
    except (LookupError, TypeError):
        return False
    return True


def _known_keys() -> set[str]:
    return {name for kind in config.Section.__subclasses__() for name in kind.model_fields}
