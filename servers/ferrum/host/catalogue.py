"""The tools, resources and prompts that a door offers. Listing them loads no stub or service."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from google.protobuf.descriptor import MethodDescriptor

from ferrum.client import InvalidArgumentError
from ferrum.host.offers import Offer, Prompt, Resource, Tool
from ferrum.host.registry import SERVERS, Server, server_named

__all__ = ["Catalogue", "Tool", "offers_of"]

T = TypeVar("T", bound=Offer)


class Catalogue:
    """A choice of offers. Those that are `unlisted` answer only a caller who knows their name."""

    def __init__(self, listed: Iterable[Offer], unlisted: Iterable[Offer] = ()) -> None:
        self._listed = list(listed)
        self._known = {(type(offer), offer.name): offer for offer in (*unlisted, *self._listed)}
        self.tools = _by_name(Tool, self._listed)
        self.resources = _by_name(Resource, self._listed)
        self.prompts = _by_name(Prompt, self._listed)

    @classmethod
    def of(cls, servers: Iterable[str]) -> "Catalogue":
        """All that the named servers offer."""
        return cls(offer for name in servers for offer in offers_of(server_named(name)))

    @classmethod
    def everyday(cls) -> "Catalogue":
        """Only tools take up a model's context, so only they are picked among."""
        servers = [server for server in SERVERS.values() if server.everyday]
        offers = [offer for server in servers for offer in offers_of(server)]
        return cls(offer for offer in offers if not isinstance(offer, Tool) or offer.everyday)

    def besides(self, other: "Catalogue") -> "Catalogue":
        """This catalogue, with what `other` lists usable though unlisted."""
        return Catalogue(self._listed, other._listed)

    def listing(self, allowed: Callable[[MethodDescriptor], bool]) -> "Catalogue":
        """This catalogue, listing only what is allowed. A call of the rest is told why not."""
        listed = [offer for offer in self._listed if allowed(offer.method)]
        return Catalogue(listed, self._known.values())

    def find(self, name: str) -> Tool:
        return self._find(Tool, name)

    def find_prompt(self, name: str) -> Prompt:
        return self._find(Prompt, name)

    def known_resources(self) -> Iterable[Resource]:
        """The unlisted ones too."""
        return _by_name(Resource, self._known.values()).values()

    def _find(self, kind: type[T], name: str) -> T:
        if isinstance(found := self._known.get((kind, name)), kind):
            return found
        noun = kind.__name__.lower()
        raise InvalidArgumentError(f"there is no {noun} {name[:100]!r}; {self._hint(kind, name)}")

    def _hint(self, kind: type[T], name: str) -> str:
        everywhere = (offer for server in SERVERS.values() for offer in offers_of(server))
        if other := _by_name(kind, everywhere).get(name):
            server = other.server.name
            return f"`ferrum mcp {server}` offers it, or over HTTP /{server}/mcp"
        usable = _by_name(kind, self._known.values())
        if close := difflib.get_close_matches(name[:100].lower(), usable, n=1):
            return f"did you mean {close[0]}?"
        listed = ", ".join(_by_name(kind, self._listed))
        here = f"use one of {listed}" if listed else "none is offered here"
        return f"{here}; `ferrum mcp SERVER`, or over HTTP /SERVER/mcp, lists all of one server's"


def offers_of(server: Server) -> Iterator[Offer]:
    entries = server.offers()
    for section, kind in (("tools", Tool), ("resources", Resource), ("prompts", Prompt)):
        for entry in entries[section]:
            yield kind(server=server, **entry)


def _by_name(kind: type[T], offers: Iterable[Offer]) -> dict[str, T]:
    return {offer.name: offer for offer in offers if isinstance(offer, kind)}
