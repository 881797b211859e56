"""OpenAI's routes for chat, embeddings and models, in front of the inference server."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

from google.protobuf.descriptor import MethodDescriptor
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import Ferrum, FerrumError, UnavailableError
from ferrum.host.arguments import parse_arguments
from ferrum.host.gate import Gate
from ferrum.host.http import openai_replies as replies
from ferrum.host.http.openai_errors import openai_error
from ferrum.host.http.openai_requests import ROUTES, Chat, embed_request, renaming
from ferrum.host.http.openai_schemas import CHAT, EMBEDDINGS, Json
from ferrum.host.http.replies import Event, call_context, event_stream, while_wanted
from ferrum.services.inference import schemas

_RPCS = pb.DESCRIPTOR.services_by_name["InferenceService"].methods_by_name


@dataclass(frozen=True)
class Operation:
    verb: str
    path: str
    answer: Callable[[Request], Awaitable[Response]]
    method: MethodDescriptor
    """Whoever may call this may use it."""
    body: Json | None = None

    @property
    def description(self) -> str:
        return self.answer.__doc__ or ""


class OpenAiDoor:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        operations = [
            Operation("POST", "/v1/chat/completions", self.chat, _RPCS["Generate"], CHAT),
            Operation("POST", "/v1/embeddings", self.embeddings, _RPCS["Embed"], EMBEDDINGS),
            Operation("GET", "/v1/models", self.models, _RPCS["ListModels"]),
            Operation("GET", "/v1/models/{id}", self.model, _RPCS["DescribeModel"]),
        ]
        self.operations = operations if gate.serves("inference") else []

    def routes(self) -> list[Route]:
        return [
            Route(one.path.replace("{id}", "{id:path}"), one.answer, methods=[one.verb])
            for one in self.operations
        ]

    async def chat(self, request: Request) -> Response:
        """Continue a conversation. With `stream`, the reply comes as server-sent events."""
        chat = await asyncio.to_thread(Chat, parse_arguments(await request.body()))
        if chat.streamed:
            return await event_stream(request, _events(self._client(request), chat), _error_event)
        return await while_wanted(request, _whole(self._client(request), chat))

    async def embeddings(self, request: Request) -> Response:
        """Turn texts into vectors."""
        body = parse_arguments(await request.body())

        async def answer() -> Json:
            with renaming({}):
                response = await self._client(request).unary(_RPCS["Embed"], embed_request(body))
            return replies.embeddings(response, packed=body.get("encoding_format") == "base64")

        return await while_wanted(request, answer())

    async def models(self, request: Request) -> Response:
        """List the routes, and the models that are ready or configured."""
        return JSONResponse({"object": "list", "data": await self._listed(request)})

    async def model(self, request: Request) -> Response:
        """Find a route or a model, which may be one that has yet to be pulled."""
        id = request.path_params["id"]
        for listed in await self._listed(request):
            if listed["id"] == id:
                return JSONResponse(listed)
        found = await self._client(request).inference.describe_model(model=id)
        return JSONResponse(replies.model(found.model, found.tier))

    async def _listed(self, request: Request) -> list[Json]:
        listed = await self._client(request).inference.list_models()
        routes = [replies.model(name, "ferrum") for name in ROUTES]
        return [*routes, *(replies.model(one.name, one.tier) for one in listed.models)]

    def _client(self, request: Request) -> Ferrum:
        # OpenAI's clients know nothing of `running`, so a call takes as long as it takes.
        return Ferrum(self._gate, replace(call_context(request), patience=None))


async def _whole(ferrum: Ferrum, chat: Chat) -> Json:
    with renaming(chat.names):
        reply = await ferrum.unary(_RPCS["Generate"], chat.request)
    await _hold_calls(reply, chat)
    return replies.Completion().whole(reply)


async def _events(ferrum: Ferrum, chat: Chat) -> AsyncGenerator[Event, None]:
    completion = replies.Completion(include_usage=chat.include_usage)
    with renaming(chat.names):
        async with aclosing(ferrum.stream(_RPCS["StreamGeneration"], chat.request)) as pieces:
            async for piece in pieces:
                if piece.HasField("reply"):
                    await _hold_calls(piece.reply, chat)
                for chunk in completion.chunks(piece):
                    yield _event(chunk)
    yield {"data": "[DONE]"}


async def _hold_calls(reply: pb.GenerateResponse, chat: Chat) -> None:
    """Keep the promises about tool calls that the inference server doesn't make."""
    if not chat.parallel_calls:
        del reply.tool_calls[1:]
    for call in reply.tool_calls:
        if call.name in chat.strict_tools:
            await asyncio.to_thread(_check_arguments, call, chat.strict_tools[call.name])


def _check_arguments(call: pb.ToolCall, parameters: Json) -> None:
    schema = schemas.read_for_output(parameters, "tools")
    try:
        schemas.check(replies.arguments_text(call), schema)
    except UnavailableError:
        message = f"the model's arguments don't fit the strict tool {call.name}; try again"
        raise UnavailableError(message) from None


def _error_event(error: FerrumError) -> Event:
    _, body = openai_error(error)
    return _event(body)


def _event(data: Json) -> Event:
    return {"data": json.dumps(data)}
