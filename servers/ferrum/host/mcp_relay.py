"""An MCP server that passes each request on to `ferrum serve` over HTTP."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx2
import mcp_types
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server, ServerRequestContext

from ferrum.client import FerrumError, NotFoundError, UnavailableError
from ferrum.client.errors import error_for
from ferrum.client.remote import Remote
from ferrum.client.version import version
from ferrum.host.mcp_door import protocol_error

T = TypeVar("T")
Request = ServerRequestContext[Any]

# It has no sessions, so the server can restart between two requests.
_PROTOCOL = "2026-07-28"


@asynccontextmanager
async def relay_server(remote: Remote) -> AsyncIterator[Server[Any]]:
    """Raises a FerrumError at once if the server is out of reach or refuses the token."""
    authorities = remote.authorities()
    async with httpx2.AsyncClient(
        headers={"authorization": f"Bearer {remote.token}"},
        verify=ssl.create_default_context(cadata=authorities.decode()) if authorities else True,
        timeout=httpx2.Timeout(120, connect=10),
        event_hooks={"response": [_raise_refusal]},
    ) as http:
        relay = _Relay(remote, http)
        described = await relay.ask(lambda client: client.session.send_discover(_PROTOCOL))
        yield Server(
            "ferrum",
            version=version(),
            instructions=described.get("instructions"),
            get_tool_input_schema=lambda name: None,
            on_call_tool=relay.call_tool,
            on_list_tools=relay.handler(lambda c, _: c.list_tools()),
            on_list_resources=relay.handler(lambda c, _: c.list_resources()),
            on_list_resource_templates=relay.handler(lambda c, _: c.list_resource_templates()),
            on_read_resource=relay.handler(lambda c, p: c.read_resource(p.uri)),
            on_list_prompts=relay.handler(lambda c, _: c.list_prompts()),
            on_get_prompt=relay.handler(lambda c, p: c.get_prompt(p.name, p.arguments)),
            on_completion=relay.handler(lambda c, p: c.complete(p.ref, p.argument.model_dump())),
        )


class _Relay:
    def __init__(self, remote: Remote, http: httpx2.AsyncClient) -> None:
        self._remote = remote
        self._url = remote.mcp_url()
        self._http = http

    async def ask(self, question: Callable[[Client], Awaitable[T]]) -> T:
        """Each request has its own client, because one failed request ends the SDK's transport."""
        transport = streamable_http_client(
            self._url, http_client=self._http, max_sse_event_size=None
        )
        try:
            async with Client(transport, mode=_PROTOCOL, validate_tool_results=False) as client:
                return await question(client)
        except ExceptionGroup as group:
            raise self._explain(group) from None

    def handler(
        self, question: Callable[[Client, Any], Awaitable[T]]
    ) -> Callable[[Request, Any], Awaitable[T]]:
        async def handle(request: Request, params: Any) -> T:
            try:
                return await self.ask(lambda client: question(client, params))
            except FerrumError as error:
                raise protocol_error(request, error) from None
            except MCPError as error:
                data = error.data if isinstance(error.data, dict) else {}
                if data.get("status") == "NOT_FOUND" and "uri" in data:
                    raise protocol_error(
                        request, NotFoundError(error.message), data["uri"]
                    ) from None
                raise

        return handle

    async def call_tool(
        self, request: Request, params: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult:
        meta: Any = {k: v for k, v in (request.meta or {}).items() if k == "traceparent"}
        report = request.session.report_progress
        try:
            return await self.ask(
                lambda client: client.call_tool(
                    params.name, params.arguments, progress_callback=report, meta=meta
                )
            )
        except FerrumError as error:
            text = mcp_types.TextContent(text=str(error))
            return mcp_types.CallToolResult(content=[text], is_error=True)

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, ExceptionGroup):
            return self._explain(error.exceptions[0])
        if isinstance(error, httpx2.HTTPError):
            cause = str(error) or type(error).__name__
            remedy = self._remote.remedy(cause)
            return UnavailableError(f"no connection to Ferrum at {self._url}: {cause}; {remedy}")
        return error


async def _raise_refusal(response: httpx2.Response) -> None:
    """The SDK would drop the reason of a refusal that isn't JSON-RPC."""
    if response.is_success:
        return
    await response.aread()
    try:
        body = dict(response.json())
    except (ValueError, TypeError):
        body = {}
    if "status" in body and "error" in body:
        parts = (str(body.get(name, "")) for name in ("status", "error", "field", "reason"))
        raise error_for(*parts)
    if "jsonrpc" not in body:
        raise UnavailableError(f"{response.url} answered {response.status_code}; is Ferrum there?")
