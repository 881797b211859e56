"""A channel and a context, together: what a program calls Ferrum through."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.api.clients import Caller
from ferrum.client.channel import Channel
from ferrum.client.context import CallContext
from ferrum.client.home import data_folder


class Ferrum(Caller):
    """Every server as an attribute, and every RPC as a method with keyword arguments."""

    def __init__(self, channel: Channel, context: CallContext) -> None:
        self.channel = channel
        self.context = context

    def using(self, context: CallContext) -> "Ferrum":
        """A client on the same channel that calls with another context."""
        return Ferrum(self.channel, context)

    async def unary(self, method: MethodDescriptor, request: Message) -> Any:
        return await self.channel.unary(method, request, self.context)

    def stream(self, method: MethodDescriptor, request: Message) -> AsyncGenerator[Any, None]:
        return self.channel.stream(method, request, self.context)


@asynccontextmanager
async def connect(
    roots: Iterable[Path | str] = (), environ: Mapping[str, str] = os.environ
) -> AsyncIterator[Ferrum]:
    """A client of this machine's daemon, which starts on the first call.

    Raises:
        InvalidArgumentError: A root isn't a folder.
    """
    from ferrum.client.daemon import DaemonChannel  # loads gRPC

    context = CallContext.local(roots, environ)
    async with aclosing(DaemonChannel(data_folder(environ), environ)) as channel:
        yield Ferrum(channel, context)
