"""An RPC as a tool, a resource or a prompt, with JSON in and out."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ferrum.client import Ferrum, FerrumError, InternalError, from_json, to_json
from ferrum.host.registry import Server

if TYPE_CHECKING:
    from ferrum.api.common.v1.progress_pb2 import Progress

OnProgress = Callable[["Progress"], None]

# A call that ends sooner is spared a second one.
_WATCH_AFTER_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Offer:
    """An entry of catalogue.json. Its stub loads when `method` is first used."""

    server: Server
    rpc: str
    definition: dict[str, Any]
    """As MCP lists it."""

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @cached_property
    def method(self) -> MethodDescriptor:
        method: MethodDescriptor = self.server.descriptor().methods_by_name[self.rpc]
        return method

    def _request(self, arguments: Mapping[str, Any]) -> Message:
        return from_json(arguments, GetMessageClass(self.method.input_type))


@dataclass(frozen=True, kw_only=True)
class Tool(Offer):
    everyday: bool
    progress_from: str
    """The RPC whose stream reports on this one, if there is one."""
    attachments: list[str]
    """The fields of the result that hold `Content`."""

    @property
    def reports_progress(self) -> bool:
        return bool(self.progress_from or self.method.server_streaming)

    async def call(
        self, ferrum: Ferrum, arguments: Mapping[str, Any], on_progress: OnProgress | None = None
    ) -> dict[str, Any]:
        request = self._request(arguments)
        if self.method.server_streaming:
            return to_json(await _follow(ferrum, self.method, request, on_progress))
        if not (on_progress and self.progress_from):
            return to_json(await ferrum.unary(self.method, request))
        watching = asyncio.create_task(self._watch(ferrum, request, on_progress))
        try:
            return to_json(await ferrum.unary(self.method, request))
        finally:
            watching.cancel()

    async def _watch(self, ferrum: Ferrum, request: Message, on_progress: OnProgress) -> None:
        await asyncio.sleep(_WATCH_AFTER_SECONDS)
        watcher = self.method.containing_service.methods_by_name[self.progress_from]
        names = watcher.input_type.fields_by_name
        shared = {field.name: value for field, value in request.ListFields() if field.name in names}
        # The call itself says what is wrong, if anything is.
        with suppress(FerrumError):
            question = GetMessageClass(watcher.input_type)(**shared)
            await _follow(ferrum, watcher, question, on_progress)


@dataclass(frozen=True, kw_only=True)
class Readable(Offer):
    """What a client fetches with arguments that are all text."""

    field: str
    """The part of the response to give, or empty for all of it."""
    choices: dict[str, list[str]]
    """Each argument's values, where they can be listed."""

    async def read(self, ferrum: Ferrum, arguments: Mapping[str, Any]) -> Any:
        # Clients send a box that the user left blank as an empty string.
        request = self._request({name: value or None for name, value in arguments.items()})
        response = to_json(await ferrum.unary(self.method, request))
        return response.get(self.field, "") if self.field else response


@dataclass(frozen=True, kw_only=True)
class Resource(Readable):
    blob: bool
    uri: str | None
    """Where it can be read without arguments, if it can."""

    @property
    def template(self) -> str:
        return str(self.definition["uriTemplate"])


class Prompt(Readable):
    """Its field holds a string, a `Content` or a list of them."""


async def _follow(
    ferrum: Ferrum, method: MethodDescriptor, request: Message, on_progress: OnProgress | None
) -> Message:
    """Pass on a stream's progress, and return its last message."""
    last: Message | None = None
    async with aclosing(ferrum.stream(method, request)) as responses:
        async for response in responses:
            last = response
            if on_progress and response.HasField("progress"):
                on_progress(response.progress)
    if last is None:
        raise InternalError(f"{method.name} ended without a result")
    return last
