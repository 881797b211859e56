"""The tools as every framework wants them: a name, a schema, and JSON in and out."""

import asyncio
import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from importlib import import_module, resources
from typing import Any

from google.protobuf.message_factory import GetMessageClass

from ferrum.client import (
    Ferrum,
    InternalError,
    InvalidArgumentError,
    SyncFerrum,
    background,
    from_json,
    to_json,
)


@dataclass(frozen=True)
class Tool:
    server: str
    rpc: str
    everyday: bool
    name: str
    description: str
    schema: dict[str, Any]

    async def call(self, ferrum: Ferrum | SyncFerrum, arguments: Mapping[str, Any]) -> str:
        """The result as JSON text. That of an RPC that streams is its last message."""
        if isinstance(ferrum, SyncFerrum):
            return await asyncio.wrap_future(ferrum.submit(partial(self.call, arguments=arguments)))
        stubs = import_module(f"ferrum.api.{self.server}.v1.{self.server}_pb2")
        service = stubs.DESCRIPTOR.services_by_name[f"{self.server.capitalize()}Service"]
        method = service.methods_by_name[self.rpc]
        request = from_json(arguments, GetMessageClass(method.input_type))
        if method.server_streaming:
            result = None
            async with aclosing(ferrum.stream(method, request)) as responses:
                async for response in responses:
                    result = response
            if result is None:
                raise InternalError(f"{method.name} ended without a result")
        else:
            result = await ferrum.unary(method, request)
        return json.dumps(to_json(result), ensure_ascii=False, separators=(",", ":"))

    def call_sync(self, ferrum: SyncFerrum, arguments: Mapping[str, Any]) -> str:
        return background.result(ferrum.submit(partial(self.call, arguments=arguments)))


def choose(names: Sequence[str]) -> list[Tool]:
    """The tools that have one of `names`, or whose server does. With none, the everyday tools."""
    tools = list(_catalogues())
    servers = sorted({tool.server for tool in tools})
    known = [*servers, *(tool.name for tool in tools)]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name).lower(), known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the servers are {', '.join(servers)}"
            raise InvalidArgumentError(f"there is no server or tool {name!r}; {hint}")
    if not names:
        return [tool for tool in tools if tool.everyday]
    return [tool for tool in tools if tool.server in names or tool.name in names]


def _catalogues() -> Iterator[Tool]:
    for folder in sorted(resources.files("ferrum.api").iterdir(), key=lambda folder: folder.name):
        if (catalogue := folder / "v1" / "catalogue.json").is_file():
            for entry in json.loads(catalogue.read_bytes())["tools"]:
                definition = entry["definition"]
                yield Tool(
                    server=folder.name,
                    rpc=entry["rpc"],
                    everyday=entry["everyday"],
                    name=definition["name"],
                    description=definition["description"],
                    schema=definition["inputSchema"],
                )
