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
from a2a.types import a2a_pb2, a2a_pb2_grpc
from a2a.utils.errors import VersionNotSupportedError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from ferrum.client import CallContext
from ferrum.host.a2a.card import CARD_PATH, JSON_RPC_PATH, KEYS_PATH, REST_PATH, Signer
from ferrum.host.a2a.handler import CALLER, Handler
from ferrum.host.gate import Gate
from ferrum.host.grpc_door import Authenticate, admitted
from ferrum.host.http.replies import call_context

_ANYWHERE = ("0.0.0.0", "[::]")


def http_routes(gate: Gate) -> list[BaseRoute]:
    signer, started = cache(partial(Signer, gate.settings)), formatdate(usegmt=True)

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


def add_to_grpc(gate: Gate, server: Any, authenticate: Authenticate) -> str:
    """Returns the service's name."""
    servicer = GrpcHandler(Handler(gate), _GrpcCallers(authenticate))
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(servicer, server)  # type: ignore[no-untyped-call]
    name: str = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].full_name
    return name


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
