"""The Starlette app."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from ferrum.client import FerrumError, InvalidArgumentError, NotFoundError
from ferrum.client.version import version
from ferrum.core.failures import explain
from ferrum.host.gate import Gate
from ferrum.host.http.guard import Guard
from ferrum.host.http.mcp import McpDoor
from ferrum.host.http.openai_door import OpenAiDoor
from ferrum.host.http.openai_errors import error_response_at
from ferrum.host.http.openapi import openapi
from ferrum.host.http.rest import RestDoor
from ferrum.host.scopes import allows


def http_app(gate: Gate, hosts: Iterable[str] = (), pages: Sequence[BaseRoute] = ()) -> Starlette:
    """Serves the gate's servers to requests for loopback, an IP address or one of `hosts`.

    Whoever runs it calls `app.state.end_streams()` before waiting for its connections to close.
    """
    mcp = McpDoor(gate)
    rest = RestDoor(gate)
    openai = OpenAiDoor(gate)

    async def health(request: Request) -> Response:
        status, code = ("draining", 503) if gate.draining else ("ok", 200)
        body = {"status": status, "version": version(), "instance_id": gate.instance_id}
        return JSONResponse(body, code)

    async def metrics(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(gate.metrics.registry), headers={"content-type": kind})

    async def document(request: Request) -> Response:
        context = request.state.context
        tools = [tool for tool in rest.catalogue.tools.values() if allows(context, tool.method)]
        routes = [route for route in rest.plain_routes if allows(context, route.method)]
        operations = [one for one in openai.operations if allows(context, one.method)]
        return JSONResponse(openapi(tools, routes, operations))

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with aclosing(mcp):
            yield

    app = Starlette(
        routes=[
            Route("/health", health),
            Route("/metrics", metrics),
            Route("/openapi.json", document),
            *mcp.routes(),
            *rest.routes(),
            *openai.routes(),
            *_a2a_routes(gate),
            *pages,
        ],
        middleware=[Middleware(Guard, gate, hosts, bool(pages))],
        exception_handlers={
            HTTPException: _no_route,
            ClientDisconnect: lambda request, error: Response(status_code=400),
            FerrumError: _failed,
            Exception: _failed,
        },
        lifespan=lifespan,
    )
    app.state.end_streams = mcp.end_streams
    return app


def _a2a_routes(gate: Gate) -> list[Route]:
    if not gate.serves("team"):
        return []
    from ferrum.host.a2a.entrances import HttpEntrance

    return HttpEntrance(gate).routes()


async def _failed(request: Request, error: Exception) -> Response:
    return error_response_at(request.scope, explain(error))


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    path = request.scope["path"][:100]
    if allowed := (error.headers or {}).get("Allow"):
        wrong = InvalidArgumentError(f"{path} takes {allowed}, not {request.method}")
        response = error_response_at(request.scope, wrong, 405)
        response.headers["Allow"] = allowed
        return response
    where = "MCP is at /mcp and /SERVER/mcp, and /openapi.json lists the other routes"
    missing = NotFoundError(f"nothing is served at {path}; {where}")
    return error_response_at(request.scope, missing, 404)
