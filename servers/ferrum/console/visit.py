"""What a page is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from ferrum.client import Ferrum, FerrumError, InvalidArgumentError

T = TypeVar("T")

PAGE = 25


@dataclass(frozen=True)
class Visit:
    ferrum: Ferrum
    """The person's client. Its only root, if it has any, is the repository that they look at."""
    everywhere: Ferrum
    """The same, with all of their roots."""
    given: Mapping[str, str]
    """The query or the form, and the parts of the path."""

    def __getitem__(self, name: str) -> str:
        return self.given.get(name, "")

    def number(self, name: str, default: int = 0) -> int:
        if not (text := self[name].strip()):
            return default
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise InvalidArgumentError(
                f"`{name}` must be a whole number, not {text[:40]!r}", field=name
            )
        return int(text)


@dataclass(frozen=True)
class Page:
    template: str
    values: dict[str, Any] = field(default_factory=dict)
    live: str = ""
    """The path of the stream that says when it has changed."""
    status: int = 200


@dataclass(frozen=True)
class Redirect:
    path: str


Handler = Callable[[Visit], Awaitable[Page | Redirect]]


async def or_error(call: Awaitable[T]) -> T | FerrumError:
    """For a part of a page, whose failure needn't hide the rest."""
    try:
        return await call
    except FerrumError as error:
        return error


def path(*parts: object, **query: object) -> str:
    """Below the console's own. Empty values are left out of the query."""
    place = "/".join(["/console", *(quote(str(part), safe="") for part in parts)])
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{place}?{given}" if given else place
