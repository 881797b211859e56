"""MCP for every tool, resource and prompt in a catalogue. None has MCP code of its own."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import mcp_types
from anyio.lowlevel import checkpoint_if_cancelled
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.shared.uri_template import UriTemplate
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from ferrum.client import Channel, Ferrum, FerrumError, InvalidArgumentError, NotFoundError
from ferrum.client.context import CallContext
from ferrum.client.version import version
from ferrum.host.catalogue import Catalogue
from ferrum.host.mcp_content import blocks, resource_contents, tool_result
from ferrum.host.mcp_progress import Reporter
from ferrum.host.offers import OnProgress, Readable, Resource

Request = ServerRequestContext[Any]
Page = mcp_types.PaginatedRequestParams | None

# Some clients give up on a call after 60 seconds.
PATIENCE_SECONDS = 45
_MAX_INSTRUCTIONS = 2047
_MAX_COMPLETIONS = 100
_MAX_SHOWN_URI = 2000
# Until 2026-07-28, which says "invalid params" instead.
_RESOURCE_NOT_FOUND = -32002
_WRONG_PARAMS = {"INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED"}


def mcp_server(catalogue: Catalogue, channel: Channel, context: CallContext) -> Server[Any]:
    """A server that makes its client's calls as `context`."""
    bridge = _Bridge(catalogue, channel, context)
    server: Server[Any] = Server(
        "ferrum",
        version=version(),
        instructions=_instructions(context),
        # No argument travels in a header. Left to find that out, the SDK lists tools for each call.
        get_tool_input_schema=lambda name: None,
        on_list_tools=bridge.list_tools,
        on_call_tool=bridge.call_tool,
        on_list_resources=bridge.list_resources,
        on_list_resource_templates=bridge.list_templates,
        on_read_resource=bridge.read_resource,
        on_list_prompts=bridge.list_prompts,
        on_get_prompt=bridge.get_prompt,
        on_completion=bridge.complete,
    )
    # The SDK's own tracing costs a tenth of a small call, and dispatch has the trace.
    server.middleware.clear()
    return server


class _Bridge:
    """The SDK cancels a handler whose client has cancelled or left, and so the RPC under it."""

    def __init__(self, catalogue: Catalogue, channel: Channel, context: CallContext) -> None:
        self._catalogue = catalogue
        self._channel = channel
        self._context = context

    async def list_tools(self, request: Request, page: Page) -> mcp_types.ListToolsResult:
        tools = [tool.definition for tool in self._catalogue.tools.values()]
        return mcp_types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(
        self, request: Request, params: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult:
        try:
            tool = self._catalogue.find(params.name)
            async with self._call(request, expects_news=tool.reports_progress) as (ferrum, report):
                result = await tool.call(ferrum, params.arguments or {}, report)
        except FerrumError as error:
            return mcp_types.CallToolResult(content=blocks(str(error)), is_error=True)
        return tool_result(tool, result)

    async def list_resources(self, request: Request, page: Page) -> mcp_types.ListResourcesResult:
        fixed = [r.definition | {"uri": r.uri} for r in self._catalogue.resources.values() if r.uri]
        return mcp_types.ListResourcesResult.model_validate({"resources": fixed})

    async def list_templates(
        self, request: Request, page: Page
    ) -> mcp_types.ListResourceTemplatesResult:
        found = [r.definition for r in self._catalogue.resources.values() if r.template != r.uri]
        return mcp_types.ListResourceTemplatesResult.model_validate({"resourceTemplates": found})

    async def read_resource(
        self, request: Request, params: mcp_types.ReadResourceRequestParams
    ) -> mcp_types.ReadResourceResult:
        with _protocol_errors(request, uri=params.uri[:_MAX_SHOWN_URI]):
            resource, arguments = self._resource_at(params.uri)
            value = await self._read(request, resource, arguments)
        contents = resource_contents(resource, params.uri, value)
        return mcp_types.ReadResourceResult(contents=[contents])

    async def list_prompts(self, request: Request, page: Page) -> mcp_types.ListPromptsResult:
        prompts = [prompt.definition for prompt in self._catalogue.prompts.values()]
        return mcp_types.ListPromptsResult.model_validate({"prompts": prompts})

    async def get_prompt(
        self, request: Request, params: mcp_types.GetPromptRequestParams
    ) -> mcp_types.GetPromptResult:
        with _protocol_errors(request):
            prompt = self._catalogue.find_prompt(params.name)
            value = await self._read(request, prompt, params.arguments or {})
        return mcp_types.GetPromptResult(
            description=prompt.definition["description"],
            messages=[mcp_types.PromptMessage(role="user", content=b) for b in blocks(value)],
        )

    async def complete(
        self, request: Request, params: mcp_types.CompleteRequestParams
    ) -> mcp_types.CompleteResult:
        with _protocol_errors(request):
            choices = self._referred_to(params.ref).choices.get(params.argument.name, [])
        values = [choice for choice in choices if choice.startswith(params.argument.value.lower())]
        completion = mcp_types.Completion(
            values=values[:_MAX_COMPLETIONS],
            total=len(values),
            has_more=len(values) > _MAX_COMPLETIONS,
        )
        return mcp_types.CompleteResult(completion=completion)

    async def _read(self, request: Request, offer: Readable, arguments: Mapping[str, Any]) -> Any:
        async with self._call(request) as (ferrum, _):
            return await offer.read(ferrum, arguments)

    @asynccontextmanager
    async def _call(
        self, request: Request, *, expects_news: bool = False
    ) -> AsyncIterator[tuple[Ferrum, OnProgress | None]]:
        """A client for this request, and where to report progress if that was asked for."""
        patience = self._context.patience or PATIENCE_SECONDS
        call = self._context.new_call(patience=patience, traceparent=_traceparent(request))
        ferrum = Ferrum(self._channel, call)
        try:
            if (request.meta or {}).get("progress_token") is None:
                yield ferrum, None
            else:
                with Reporter(request.session, expects_news=expects_news) as reporter:
                    yield ferrum, reporter.report
        except asyncio.CancelledError:
            # gRPC raises a CancelledError of its own making. The SDK wouldn't know it for the one
            # that it sent, and would end the whole session.
            await checkpoint_if_cancelled()
            raise

    def _resource_at(self, uri: str) -> tuple[Resource, Mapping[str, Any]]:
        # A fixed URI goes before a template that would match it too.
        for resource in sorted(self._catalogue.known_resources(), key=lambda r: r.uri is None):
            if (arguments := UriTemplate.parse(resource.template).match(uri)) is not None:
                return resource, arguments
        templates = ", ".join(r.template for r in self._catalogue.resources.values())
        hint = f"use one of {templates}" if templates else "none is offered here"
        raise NotFoundError(f"there is no resource {uri[:100]!r}; {hint}")

    def _referred_to(
        self, ref: mcp_types.PromptReference | mcp_types.ResourceTemplateReference
    ) -> Readable:
        if isinstance(ref, mcp_types.PromptReference):
            return self._catalogue.find_prompt(ref.name)
        for resource in self._catalogue.known_resources():
            if ref.uri in (resource.template, resource.uri):
                return resource
        raise InvalidArgumentError(
            f"there is no resource template {ref.uri[:100]!r}; see resources/templates/list"
        )


@contextmanager
def _protocol_errors(request: Request, uri: str | None = None) -> Iterator[None]:
    try:
        yield
    except FerrumError as error:
        raise protocol_error(request, error, uri) from None


def protocol_error(request: Request, error: FerrumError, uri: str | None = None) -> MCPError:
    """Only a tool has a result that can say it failed. For the rest it is a JSON-RPC error."""
    code = mcp_types.INVALID_PARAMS if error.status in _WRONG_PARAMS else mcp_types.INTERNAL_ERROR
    data = {"status": error.status}
    if uri is not None:
        data["uri"] = uri
        handshake = request.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS
        if handshake and isinstance(error, NotFoundError):
            code = _RESOURCE_NOT_FOUND
    return MCPError(code, str(error), data)


def _traceparent(request: Request) -> object:
    """MCP has it in `_meta`, and HTTP in a header."""
    headers = request.request.headers if request.request else {}
    return (request.meta or {}).get("traceparent") or headers.get("traceparent")


def _instructions(context: CallContext) -> str:
    match context.roots:
        case ():
            text = (
                "No workspace root is set. The user sets one by `--root DIR` or `ferrum roots add`."
            )
        case (root,):
            text = f"Paths are relative to the workspace, {root}."
        case roots:
            text = f"Set `workspace` in each call to one of: {', '.join(map(str, roots))}."
    return text.encode(errors="replace").decode()[:_MAX_INSTRUCTIONS]
