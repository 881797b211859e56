"""Calls over gRPC."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ferrum.client.channel import MAX_MESSAGE_BYTES, check_size
from ferrum.client.context import CallContext
from ferrum.client.errors import UnavailableError, error_for

# gRPC reads these as it loads. Its fork handlers crash children that are about to exec anyway.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

CONTEXT_KEY = "ferrum-context-bin"
ERROR_KEY = "ferrum-error"
OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A caller's PATH, or an error that quotes a file, can pass the default of 8 KiB.
    ("grpc.max_metadata_size", 1024 * 1024),
    ("grpc.absolute_max_metadata_size", 1024 * 1024),
)


class GrpcChannel:
    """A connection to the server at `address`, such as `unix:/path/to/socket`."""

    def __init__(self, address: str, token: str) -> None:
        self._token = token
        # A pool of its own, so that a restarted server isn't met with its predecessor's back-off.
        options = [*OPTIONS, ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self._channel = grpc.aio.insecure_channel(address, options=options)

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        with _ferrum_errors():
            response: Message = await self._call(method, request, context)
            return response

    async def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        call = self._call(method, request, context)
        try:
            with _ferrum_errors():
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
        metadata = (("authorization", f"Bearer {self._token}"), (CONTEXT_KEY, context.to_bytes()))
        return rpc(request, metadata=metadata)


@contextmanager
def _ferrum_errors() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        status, details = error.code().name, error.details() or ""
        # The server marks its own errors, so that they can be told from those of the connection.
        sent_by_ferrum = any(key == ERROR_KEY for key, _ in error.trailing_metadata() or ())
        if status in ("UNAVAILABLE", "CANCELLED") and not sent_by_ferrum:
            raise ConnectionLostError(f"lost the connection to Ferrum: {details}") from None
        raise error_for(status, details) from None
    except asyncio.CancelledError:
        # gRPC raises this too when the channel is closed under a call that nobody cancelled.
        if (task := asyncio.current_task()) and not task.cancelling():
            raise ConnectionLostError("the connection to Ferrum was closed") from None
        raise


class ConnectionLostError(UnavailableError):
    """The server couldn't be reached, or went away during the call."""
