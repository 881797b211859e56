"""Calls over gRPC."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ferrum.client.channel import MAX_MESSAGE_BYTES, check_size
from ferrum.client.context import CallContext
from ferrum.client.errors import FerrumError, UnavailableError, error_for
from ferrum.client.remote import Remote
from ferrum.client.statuses import DETAILS_KEY, from_status

# gRPC reads these as it loads. Its fork handlers crash children that are about to exec anyway.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

CONTEXT_KEY = "ferrum-context-bin"
OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A caller's PATH, or an error that quotes a file, can pass the default of 8 KiB.
    ("grpc.max_metadata_size", 1024 * 1024),
    ("grpc.absolute_max_metadata_size", 1024 * 1024),
)
_CLIENT_OPTIONS = (
    *OPTIONS,
    # A pool of its own, so that a restarted server isn't met with its predecessor's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.min_reconnect_backoff_ms", 10_000),  # despite its name, the time-out for connecting
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Notices a machine that vanished during a long call.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
)


class GrpcChannel:
    """A connection to the server at `address`, such as `unix:/path/to/socket`."""

    def __init__(
        self, address: str, token: str, tls: grpc.ChannelCredentials | None = None
    ) -> None:
        self._address = address
        self._token = token
        self._channel = (
            grpc.aio.secure_channel(address, tls, _CLIENT_OPTIONS)
            if tls
            else grpc.aio.insecure_channel(address, _CLIENT_OPTIONS)
        )

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        with self._ferrum_errors():
            response: Message = await self._call(method, request, context)
            return response

    async def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        call = self._call(method, request, context)
        try:
            with self._ferrum_errors():
                async for response in call:
                    yield response
        finally:
            call.cancel()

    async def aclose(self) -> None:
        await self._channel.close()

    def _call(self, method: MethodDescriptor, request: Message, context: CallContext) -> Any:
        check_size(request, "request")
        kind = self._channel.unary_stream if method.server_streaming else self._channel.unary_unary
        rpc = kind(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=type(request).SerializeToString,
            response_deserializer=GetMessageClass(method.output_type).FromString,
        )
        stated = self._stated(context).to_bytes()
        metadata = (("authorization", f"Bearer {self._token}"), (CONTEXT_KEY, stated))
        return rpc(request, metadata=metadata)

    def _stated(self, context: CallContext) -> CallContext:
        return context

    @contextmanager
    def _ferrum_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            raise self._explain(error) from None
        except asyncio.CancelledError:
            # gRPC raises this too when the channel is closed under a call that nobody cancelled.
            if (task := asyncio.current_task()) and not task.cancelling():
                raise ConnectionLostError("the connection to Ferrum was closed") from None
            raise

    def _explain(self, error: grpc.aio.AioRpcError) -> FerrumError:
        for key, value in error.trailing_metadata() or ():
            if key == DETAILS_KEY and isinstance(value, bytes) and (sent := from_status(value)):
                return sent
        return self._failure(error.code().name, error.details() or "")

    def _failure(self, status: str, details: str) -> FerrumError:
        """For a status that Ferrum didn't send."""
        if status in ("UNAVAILABLE", "CANCELLED"):
            return ConnectionLostError(f"no connection to Ferrum at {self._address}: {details}")
        if status == "UNIMPLEMENTED":
            details = f"{self._address} doesn't serve this method; see what `ferrum serve` names"
        return error_for(status, details)


class RemoteChannel(GrpcChannel):
    """A connection to `ferrum serve`. It is sent nothing of this machine's environment or keys."""

    def __init__(self, remote: Remote) -> None:
        target, secure = remote.grpc_target()
        tls = grpc.ssl_channel_credentials(remote.authorities()) if secure else None
        super().__init__(target, remote.token, tls)
        self._remote = remote

    def _failure(self, status: str, details: str) -> FerrumError:
        # What answers in HTTP/1 gets the status that its code suggests, which would mislead.
        if status == "UNAVAILABLE" or "HTTP" in details:
            return super()._failure("UNAVAILABLE", f"{details}; {self._remote.remedy(details)}")
        return super()._failure(status, details)

    def _stated(self, context: CallContext) -> CallContext:
        return replace(
            context, environment={}, providers={}, variables={}, for_agents={}, placements={}
        )


class ConnectionLostError(UnavailableError):
    """The server couldn't be reached, or went away during the call."""
