"""MCP for every tool, driven by the catalogue. No tool has MCP code of its own."""

import json
from typing import Any

import mcp_types
from mcp.server import Server, ServerRequestContext

from ferrum.client import Channel, Ferrum, FerrumError
from ferrum.client.context import CallContext
from ferrum.client.version import version
from ferrum.host.catalogue import Catalogue

# Some clients give up on a call after 60 seconds.
PATIENCE_SECONDS = 45
_MAX_INSTRUCTIONS = 2047


def mcp_server(catalogue: Catalogue, channel: Channel, context: CallContext) -> Server[Any]:
    """A server that makes its client's calls as `context`."""

    async def list_tools(
        request: ServerRequestContext[Any], params: mcp_types.PaginatedRequestParams | None
    ) -> mcp_types.ListToolsResult:
        tools = [mcp_types.Tool.model_validate(t.definition) for t in catalogue.tools.values()]
        return mcp_types.ListToolsResult(tools=tools)

    async def call_tool(
        request: ServerRequestContext[Any], params: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult:
        call = context.new_call(patience=PATIENCE_SECONDS, traceparent=_traceparent(request))
        ferrum = Ferrum(channel, call)
        try:
            result = await catalogue.find(params.name).call(ferrum, params.arguments or {})
        except FerrumError as error:
            return mcp_types.CallToolResult(content=[_text(str(error))], is_error=True)
        # Clients differ in which of the two they show the model, so each is complete.
        text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
        return mcp_types.CallToolResult(content=[_text(text)], structured_content=result)

    server: Server[Any] = Server(
        "ferrum",
        version=version(),
        instructions=_instructions(context),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    # The SDK's own tracing costs a tenth of a small call, and dispatch has the trace.
    server.middleware.clear()
    return server


def _traceparent(request: ServerRequestContext[Any]) -> object:
    """MCP has it in `_meta`, and HTTP in a header."""
    headers = request.request.headers if request.request else {}
    return (request.meta or {}).get("traceparent") or headers.get("traceparent")


def _text(text: str) -> mcp_types.TextContent:
    return mcp_types.TextContent(text=text)


def _instructions(context: CallContext) -> str:
    match context.roots:
        case ():
            text = "No workspace root is set. Ask the user to add `--root DIR` to Ferrum's command."
        case (root,):
            text = f"Paths are relative to the workspace, {root}."
        case roots:
            text = f"Set `workspace` in each call to one of: {', '.join(map(str, roots))}."
    return text.encode(errors="replace").decode()[:_MAX_INSTRUCTIONS]
