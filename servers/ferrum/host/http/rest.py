"""Tools at POST /tools/{tool}, and the RPCs that have a plain route."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ferrum.client import (
    Ferrum,
    FerrumError,
    InvalidArgumentError,
    NotFoundError,
    from_json,
    to_json,
)
from ferrum.host.arguments import parse_arguments
from ferrum.host.catalogue import Catalogue
from ferrum.host.gate import Gate
from ferrum.host.http.replies import Event, call_context, error_body, event_stream, while_wanted
from ferrum.host.registry import Server


@dataclass(frozen=True, kw_only=True)
class PlainRoute:
    server: Server
    rpc: str
    verb: str
    path: str
    description: str
    arguments: dict[str, Any]
    result: dict[str, Any]

    @property
    def method(self) -> MethodDescriptor:
        method: MethodDescriptor = self.server.descriptor().methods_by_name[self.rpc]
        return method


class RestDoor:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self.catalogue = Catalogue.of(server.name for server in gate.servers)
        self.plain_routes = [
            PlainRoute(server=server, **entry)
            for server in gate.servers
            for entry in server.offers()["routes"]
        ]

    def routes(self) -> list[Route]:
        return [
            Route("/tools/{tool}", self._call_tool, methods=["POST"]),
            *map(self._route, self.plain_routes),
        ]

    async def _call_tool(self, request: Request) -> Response:
        try:
            tool = self.catalogue.find(request.path_params["tool"])
        except InvalidArgumentError as error:
            raise NotFoundError(str(error)) from None
        arguments = await _body(request)
        ferrum = Ferrum(self._gate, call_context(request).without_operator())
        return await while_wanted(request, tool.call(ferrum, arguments))

    def _route(self, route: PlainRoute) -> Route:
        method = route.method

        async def call(request: Request) -> Response:
            given = _query(request, method) if route.verb == "GET" else await _body(request)
            message = from_json(given | request.path_params, GetMessageClass(method.input_type))
            ferrum = Ferrum(self._gate, call_context(request))
            if method.server_streaming:
                events = _events(ferrum.stream(method, message))
                return await event_stream(request, events, _error_event)

            async def answer() -> dict[str, Any]:
                return to_json(await ferrum.unary(method, message))

            return await while_wanted(request, answer())

        return Route(route.path, call, methods=[route.verb])


async def _body(request: Request) -> dict[str, Any]:
    """Whatever its content type says: `curl -d` calls JSON a form."""
    if request.query_params:
        raise InvalidArgumentError("the arguments go in the body, as JSON, and not in the query")
    return parse_arguments(await request.body())


def _query(request: Request, method: MethodDescriptor) -> dict[str, Any]:
    """A list is given by repeating its name."""
    fields = method.input_type.fields_by_name
    arguments: dict[str, Any] = {}
    for name in request.query_params:
        values = request.query_params.getlist(name)
        is_list = name in fields and fields[name].is_repeated and not fields[name].message_type
        arguments[name] = values if is_list or len(values) > 1 else values[0]
    return arguments


async def _events(responses: AsyncGenerator[Any, None]) -> AsyncGenerator[Event, None]:
    async with aclosing(responses):
        async for response in responses:
            yield {"data": json.dumps(to_json(response))}


def _error_event(error: FerrumError) -> Event:
    return {"event": "error", "data": json.dumps(error_body(error))}
