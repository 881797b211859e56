"""Tools at POST /tools/{tool}, and the RPCs that have a plain route."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ferrum.client import (
    CallContext,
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
from ferrum.host.http.replies import error_body, unless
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
        ferrum = Ferrum(self._gate, _context(request).without_operator())
        return await _while_wanted(request, tool.call(ferrum, arguments))

    def _route(self, route: PlainRoute) -> Route:
        method = route.method

        async def call(request: Request) -> Response:
            given = _query(request, method) if route.verb == "GET" else await _body(request)
            message = from_json(given | request.path_params, GetMessageClass(method.input_type))
            ferrum = Ferrum(self._gate, _context(request))
            if method.server_streaming:
                return await _events(request, ferrum.stream(method, message))

            async def answer() -> dict[str, Any]:
                return to_json(await ferrum.unary(method, message))

            return await _while_wanted(request, answer())

        return Route(route.path, call, methods=[route.verb])


def _context(request: Request) -> CallContext:
    context: CallContext = request.state.context
    traceparent = request.headers.get("traceparent")
    return context.new_call(patience=context.patience, traceparent=traceparent)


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


async def _while_wanted(request: Request, result: Awaitable[dict[str, Any]]) -> Response:
    return JSONResponse(await unless(_departure(request), result))


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _events(request: Request, responses: AsyncGenerator[Any, None]) -> Response:
    """A failure before the first message has its HTTP code. A later one is an event, `error`."""
    first = await unless(_departure(request), anext(responses, None))

    async def events() -> AsyncIterator[dict[str, str]]:
        async with aclosing(responses):
            try:
                response = first
                while response is not None:
                    yield {"data": json.dumps(to_json(response))}
                    response = await anext(responses, None)
            except FerrumError as error:
                yield {"event": "error", "data": json.dumps(error_body(error))}

    return EventSourceResponse(events(), background=BackgroundTask(_close, responses))


async def _close(responses: AsyncGenerator[Any, None]) -> None:
    """For a client that left before its first event."""
    await responses.aclose()
