"""The tools, as codegen described them. Listing them loads no stub and no service."""

import difflib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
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
    """A choice of tools."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools = {tool.name: tool for tool in tools}

    @classmethod
    def of(cls, servers: Iterable[str]) -> "Catalogue":
        """Every tool of the named servers."""
        return cls(tool for name in servers for tool in _tools(server_named(name)))

    @classmethod
    def everyday(cls) -> "Catalogue":
        servers = [server for server in SERVERS.values() if server.everyday]
        return cls(tool for server in servers for tool in _tools(server) if tool.everyday)

    def find(self, name: str) -> Tool:
        if name not in self.tools:
            close = difflib.get_close_matches(name[:100].lower(), self.tools, n=1)
            hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(self.tools)}"
            raise InvalidArgumentError(f"there is no tool {name[:100]!r}; {hint}")
        return self.tools[name]


def _tools(server: Server) -> list[Tool]:
    file = resources.files("ferrum.api").joinpath(server.name, "v1", "tools.json")
    return [
        Tool(server, entry["rpc"], entry["everyday"], entry["definition"])
        for entry in json.loads(file.read_bytes())
    ]
