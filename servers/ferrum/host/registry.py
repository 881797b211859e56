"""The servers. Each is a proto and a folder of the same name, found by convention."""

import json
import sys
from dataclasses import dataclass
from importlib import import_module, resources
from typing import Any

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.core.service import Service


@dataclass(frozen=True)
class Server:
    name: str
    resident: bool = False
    """Holds a model or outlives its client, so it lives in the daemon."""
    passing: frozenset[str] = frozenset()
    """Those of a resident server's methods that need no daemon, and run where they are called."""
    queued: bool = False
    """Its work can be done by `ferrum worker`."""
    runs_commands: bool = False
    """Needs a sandbox, of which Windows has none."""
    everyday: bool = False
    """Offered by `ferrum mcp` when no server is named."""
    opt_in: bool = False
    """Served on the network only where the command or the token names it."""

    def descriptor(self) -> ServiceDescriptor:
        stubs = import_module(f"ferrum.api.{self.name}.v1.{self.name}_pb2")
        service: ServiceDescriptor = stubs.DESCRIPTOR.services_by_name[self._class_name]
        return service

    def offers(self) -> dict[str, list[dict[str, Any]]]:
        """What codegen wrote of its tools and routes. Reading it loads no stub."""
        file = resources.files("ferrum.api").joinpath(self.name, "v1", "catalogue.json")
        offers: dict[str, list[dict[str, Any]]] = json.loads(file.read_bytes())
        return offers

    def servicer(self) -> type[Service]:
        if self.runs_commands and sys.platform == "win32":
            raise PreconditionError("Ferrum has no sandbox for Windows; run commands in WSL2")
        module = import_module(f"ferrum.services.{self.name}.service")
        servicer: type[Service] = getattr(module, self._class_name)
        return servicer

    @property
    def _class_name(self) -> str:
        return f"{self.name.capitalize()}Service"


SERVERS = {
    server.name: server
    for server in (
        Server("coding", everyday=True),
        Server("runner", everyday=True, runs_commands=True),
        Server("memory", everyday=True),
        Server("graph", everyday=True),
        Server("agent", everyday=True, resident=True, passing=frozenset({"VerifyChange"})),
        Server("knowledge"),
        Server("inference", resident=True),
        Server("persona"),
        Server("metering"),
        Server("review"),
        Server("evals"),
        Server("learning"),
        Server("experiments", resident=True),
        Server("team", resident=True, queued=True),
        Server("mail"),
        Server("relay", resident=True, queued=True),
        Server("gateway"),
        Server("machines", resident=True, runs_commands=True),
        Server("payments", opt_in=True),
        Server("markets", opt_in=True),
        Server("access"),
    )
}


def server_named(name: str) -> Server:
    if name.lower() not in SERVERS:
        raise InvalidArgumentError(f"there is no server {name!r}; use {', '.join(SERVERS)}")
    return SERVERS[name.lower()]


def server_name(method: MethodDescriptor) -> str:
    """`coding`, for a method in the package ferrum.api.coding.v1."""
    return method.full_name.split(".")[-4]
