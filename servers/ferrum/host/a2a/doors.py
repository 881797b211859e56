"""The three transports, behind the same tokens as every other call."""

import hashlib
from email.utils import formatdate
from functools import cache, partial
from typing import Any

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.grpc_handler import (
    DefaultGrpcServerCallContextBuilder,
    GrpcHandler,
)
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.types import a2a_pb2_grpc
from a2a.utils.errors import VersionNotSupportedError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from ferrum.client import CallContext
from ferrum.host.a2a.card import Signer
from ferrum.host.a2a.handler import CALLER, Handler
from ferrum.host.a2a.paths import CARD_PATH, JSON_RPC_PATH, KEYS_PATH, REST_PATH
from ferrum.host.gate import Gate
from ferrum.host.grpc_door import Authenticate, admitted
from ferrum.host.http.replies import call_context

_ANYWHERE = ("0.0.0.0", "[::]")


def http_routes(gate: Gate) -> list[BaseRoute]:
    signer = cache(partial(Signer, gate.settings))
    started = formatdate(usegmt=True)

    async def card(request: Request) -> Response:
        here = request.url
        url = f"{here.scheme}://{here.netloc}{request.scope['root_path']}"
        host, _, port = gate.doors.get("grpc", "").rpartition(":")
        reached = here.netloc.removesuffix(f":{here.port}")
        grpc = port and f"{reached if host in _ANYWHERE else host}:{port}"
        signed = signer().card(url, grpc, takes_payments=gate.offers_payments)
        # A signature differs each time, so the tag is a weak one, of what the card is made from.
        tag = hashlib.sha256(f"{url} {grpc} {gate.instance_id}".encode()).hexdigest()[:32]
        headers = {"cache-control": "max-age=300", "etag": f'W/"{tag}"', "last-modified": started}
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return JSONResponse(agent_card_to_dict(signed), headers=headers)

    async def keys(request: Request) -> Response:
        return JSONResponse({"keys": [signer().jwk]})

    handler, callers = Handler(gate), _HttpCallers()
    rest = create_rest_routes(handler, callers, path_prefix=REST_PATH)
    return [
        Route(CARD_PATH, card),
        Route(KEYS_PATH, keys),
        *create_jsonrpc_routes(handler, JSON_RPC_PATH, callers),
        # The SDK's mount for tenants would take every path that is unknown.
        *(route for route in rest if isinstance(route, Route)),
    ]


def grpc_methods(gate: Gate, authenticate: Authenticate) -> dict[str, Any]:
    """The handler of each method, by its name."""
    servicer = GrpcHandler(Handler(gate), _GrpcCallers(authenticate))
    collector = _Collector()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(servicer, collector)  # type: ignore[no-untyped-call]
    return collector.methods


class _Collector:
    """Stands for the server, which takes no more handlers once it runs."""

    methods: dict[str, Any]

    def add_generic_rpc_handlers(self, handlers: object) -> None:
        """They are the same methods again."""

    def add_registered_method_handlers(self, service: str, methods: dict[str, Any]) -> None:
        self.methods = methods


class _HttpCallers(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        async def caller() -> CallContext:
            return call_context(request)

        built = super().build(request)
        built.state[CALLER] = caller
        return built


class _GrpcCallers(DefaultGrpcServerCallContextBuilder):
    def __init__(self, authenticate: Authenticate) -> None:
        self._authenticate = authenticate

    def build(self, context: Any) -> ServerCallContext:
        async def caller() -> CallContext:
            held = await admitted(context, self._authenticate)
            # The SDK checks the version over HTTP alone.
            asked = str(dict(context.invocation_metadata()).get("a2a-version") or "1")
            if asked.partition(".")[0] != "1":
                raise VersionNotSupportedError(message=f"this is A2A 1.0, and not {asked[:20]}")
            return held

        built = super().build(context)
        built.state[CALLER] = caller
        return built
