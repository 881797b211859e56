"""The tools, as codegen described them. Listing them loads no stub and no service."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from ferrum.client import Ferrum, InvalidArgumentError, from_json, to_json
from ferrum.host.registry import SERVERS, Server, server_named


@dataclass(frozen=True)
class Tool:
    server: Server
    rpc: str
    everyday: bool
    definition: dict[str, Any]
    """The tool as MCP lists it."""

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @cached_property
    def method(self) -> MethodDescriptor:
        method: MethodDescriptor = self.server.descriptor().methods_by_name[self.rpc]
        return method

    async def call(self, ferrum: Ferrum, arguments: Mapping[str, Any]) -> dict[str, Any]:
        request = from_json(arguments, GetMessageClass(self.method.input_type))
        return to_json(await ferrum.unary(self.method, request))


class Catalogue:
    """A choice of tools. Those that are `unlisted` answer only a caller who knows their name."""

    def __init__(self, tools: Iterable[Tool], unlisted: Iterable[Tool] = ()) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._unlisted = {tool.name: tool for tool in unlisted}

    @classmethod
    def of(cls, servers: Iterable[str]) -> "Catalogue":
        """Every tool of the named servers."""
        return cls(tool for name in servers for tool in _tools(server_named(name)))

    @classmethod
    def everyday(cls) -> "Catalogue":
        servers = [server for server in SERVERS.values() if server.everyday]
        return cls(tool for server in servers for tool in _tools(server) if tool.everyday)

    def besides(self, other: "Catalogue") -> "Catalogue":
        """This catalogue, with the tools of `other` callable though unlisted."""
        return Catalogue(self.tools.values(), other.tools.values())

    def listing(self, allowed: Callable[[MethodDescriptor], bool]) -> "Catalogue":
        """This catalogue, listing only what is allowed. A call of the rest is told why not."""
        listed = [tool for tool in self.tools.values() if allowed(tool.method)]
        return Catalogue(listed, [*self.tools.values(), *self._unlisted.values()])

    def find(self, name: str) -> Tool:
        if name in self._unlisted:
            return self._unlisted[name]
        if name not in self.tools:
            close = difflib.get_close_matches(name[:100].lower(), self.tools, n=1)
            hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(self.tools)}"
            raise InvalidArgumentError(f"there is no tool {name[:100]!r}; {hint}")
        return self.tools[name]


def _tools(server: Server) -> list[Tool]:
    return [
        Tool(server, entry["rpc"], entry["everyday"], entry["definition"])
        for entry in server.offers()["tools"]
    ]
