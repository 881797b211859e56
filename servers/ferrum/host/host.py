"""A process's channel: each call goes to a servicer here or, if it is resident, to the daemon."""

from collections.abc import AsyncGenerator, Mapping

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.client import CallContext, Channel
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS, server_name


class Host:
    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        """`environ` is what the daemon starts with, should this process have to start it."""
        self._home = settings.home
        self._environ = environ
        self._here = Dispatcher(lambda name: SERVERS[name].servicer()(settings, self))
        self._daemon: Channel | None = None

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        return await self._channel(method).unary(method, request, context)

    def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        return self._channel(method).stream(method, request, context)

    async def aclose(self) -> None:
        await self._here.aclose()
        if self._daemon:
            await self._daemon.aclose()

    def _channel(self, method: MethodDescriptor) -> Channel:
        server = SERVERS.get(server_name(method))
        if server and not server.resident:
            return self._here
        if self._daemon is None:
            from ferrum.client.daemon import DaemonChannel  # loads gRPC

            self._daemon = DaemonChannel(self._home, self._environ)
        return self._daemon
