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
from ferrum.client.context import OPERATOR, USE, CallContext
from ferrum.client.home import data_folder
from ferrum.client.remote import Remote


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
    roots: Iterable[Path | str] = (),
    environ: Mapping[str, str] = os.environ,
    *,
    address: str | None = None,
    token: str | None = None,
    ca_file: Path | str | None = None,
) -> AsyncIterator[Ferrum]:
    """A client of this machine's daemon, which starts on the first call, or of `ferrum serve`.

    `address` is HOST:PORT, or grpcs://HOST:PORT for TLS. With it, `token` and `ca_file` default to
    FERRUM_TOKEN and FERRUM_CA_FILE, and `roots` are folders on the server that narrow the token's.

    Raises:
        InvalidArgumentError: A root isn't a folder, the address isn't one, or the token is missing.
    """
    # These load gRPC.
    from ferrum.client.daemon import DaemonChannel
    from ferrum.client.grpc_channel import RemoteChannel

    channel: Channel
    if address is None:
        context = CallContext.local(roots, environ)
        channel = DaemonChannel(data_folder(environ), environ)
    else:
        # The token decides which of these scopes the calls really have.
        context = CallContext(scopes=frozenset({USE, OPERATOR}), roots=tuple(map(Path, roots)))
        channel = RemoteChannel(Remote.at(address, environ, token, ca_file))
    async with aclosing(channel):
        yield Ferrum(channel, context)
