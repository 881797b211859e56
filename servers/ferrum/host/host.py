"""A process's channel: each call goes to a servicer here, to the daemon, or where it is placed."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.client import CallContext, Channel
from ferrum.client.remote import Remote
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS, server_name


class Host:
    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        """`environ` is what the daemon starts with, should this process have to start it."""
        self._settings = settings
        self._environ = environ
        self._here = Dispatcher(self._make_service)
        self._daemon: Channel | None = None
        self._remotes: dict[Remote, Channel] = {}

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        channel, context = self._route(method, context)
        return await channel.unary(method, request, context)

    def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        channel, context = self._route(method, context)
        return channel.stream(method, request, context)

    async def aclose(self) -> None:
        for channel in filter(None, [self._here, self._daemon, *self._remotes.values()]):
            await channel.aclose()

    def _make_service(self, name: str) -> Service:
        return SERVERS[name].servicer()(self._settings, self)

    def _runs_here(self, method: MethodDescriptor) -> bool:
        server = SERVERS.get(server_name(method))
        return server is not None and (not server.resident or method.name in server.passing)

    def _route(self, method: MethodDescriptor, context: CallContext) -> tuple[Channel, CallContext]:
        name = server_name(method)
        # Both kinds of channel load gRPC, which most runs of the program never need.
        if remote := context.placements.get(name):
            if remote not in self._remotes:
                from ferrum.client.grpc_channel import RemoteChannel

                self._remotes[remote] = RemoteChannel(remote)
            return self._remotes[remote], replace(context, forwarded_to=name)
        if self._runs_here(method):
            return self._here, context
        if self._daemon is None:
            from ferrum.client.daemon import DaemonChannel

            self._daemon = DaemonChannel(self._settings.home, self._environ)
        return self._daemon, context
