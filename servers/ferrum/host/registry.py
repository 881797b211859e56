"""The servers. Each is a proto and a folder of the same name, found by convention."""

import json
from dataclasses import dataclass
from importlib import import_module, resources
from typing import Any

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from ferrum.client import InvalidArgumentError
from ferrum.core.service import Service


@dataclass(frozen=True)
class Server:
    name: str
    resident: bool = False
    """Holds a model or outlives its client, so it lives in the daemon."""
    everyday: bool = False
    """Offered by `ferrum mcp` when no server is named."""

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
        Server("runner", everyday=True),
        Server("memory", everyday=True),
        Server("agent", everyday=True, resident=True),
        Server("inference", resident=True),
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
