"""What a server registers for A2A as it starts. The first request loads the doors behind it."""

from functools import cached_property
from typing import Any

# The SDK imports it, and a query that another thread builds meanwhile would fail.
import sqlalchemy.orm  # noqa: F401
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from ferrum.host.a2a.paths import CARD_PATH, GRPC_SERVICE, JSON_RPC_PATH, KEYS_PATH, REST_PATH
from ferrum.host.gate import Gate
from ferrum.host.grpc_door import Authenticate

# isort: split
import grpc  # after grpc_door, which sets the variables that gRPC reads as it loads


class HttpEntrance:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def routes(self) -> list[Route]:
        paths = (CARD_PATH, KEYS_PATH, JSON_RPC_PATH, REST_PATH + "/{rest:path}")
        return [Route(path, self) for path in paths]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    @cached_property
    def _router(self) -> Router:
        from ferrum.host.a2a.doors import http_routes

        return Router(http_routes(self._gate), redirect_slashes=False)


class GrpcEntrance(grpc.GenericRpcHandler):
    def __init__(self, gate: Gate, authenticate: Authenticate) -> None:
        self._gate = gate
        self._authenticate = authenticate

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        service, _, method = handler_call_details.method.removeprefix("/").partition("/")
        return self._methods.get(method) if service == GRPC_SERVICE else None

    @cached_property
    def _methods(self) -> dict[str, Any]:
        from ferrum.host.a2a.doors import grpc_methods

        return grpc_methods(self._gate, self._authenticate)
