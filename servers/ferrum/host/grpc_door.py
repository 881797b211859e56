"""gRPC for any service, driven by its descriptor."""

import hmac
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from ferrum.client import (
    CallContext,
    Channel,
    FerrumError,
    InvalidArgumentError,
    UnauthenticatedError,
)
from ferrum.client.grpc_channel import CONTEXT_KEY, ERROR_KEY, OPTIONS

# isort: split
import grpc  # after grpc_channel, which sets the variables that gRPC reads as it loads

Metadata = Mapping[str, str | bytes]
Authenticate = Callable[[Metadata], CallContext]


def local_callers(secret: str) -> Authenticate:
    """Whoever can read the data folder's secret is its owner, and states their own context."""

    def authenticate(metadata: Metadata) -> CallContext:
        shown = str(metadata.get("authorization", "")).encode()
        if not hmac.compare_digest(shown, f"Bearer {secret}".encode()):
            raise UnauthenticatedError(
                "send `authorization: Bearer` and the text of the data folder's file `secret`"
            )
        stated = metadata.get(CONTEXT_KEY)
        return CallContext.from_bytes(stated) if isinstance(stated, bytes) else CallContext()

    return authenticate


@asynccontextmanager
async def serve_grpc(
    channel: Channel,
    services: Iterable[ServiceDescriptor],
    address: str,
    authenticate: Authenticate,
) -> AsyncIterator[None]:
    """Serve until the block ends; calls then have a second to finish."""
    server = grpc.aio.server(options=[*OPTIONS, ("grpc.so_reuseport", 0)])
    for service in services:
        handlers = {m.name: _Rpc(m, channel, authenticate).handler() for m in service.methods}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
    server.add_insecure_port(address)
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace=1)


class _Rpc:
    def __init__(
        self, method: MethodDescriptor, channel: Channel, authenticate: Authenticate
    ) -> None:
        self._method = method
        self._channel = channel
        self._authenticate = authenticate

    def handler(self) -> Any:
        if self._method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(self._stream)
        return grpc.unary_unary_rpc_method_handler(self._unary)

    async def _unary(self, data: bytes, call: Any) -> bytes:
        try:
            response = await self._channel.unary(self._method, *self._receive(data, call))
        except FerrumError as error:
            await _abort(call, error)
        return response.SerializeToString()

    async def _stream(self, data: bytes, call: Any) -> None:
        try:
            responses = self._channel.stream(self._method, *self._receive(data, call))
            async with aclosing(responses):
                async for response in responses:
                    await call.write(response.SerializeToString())
        except FerrumError as error:
            await _abort(call, error)

    def _receive(self, data: bytes, call: Any) -> tuple[Message, CallContext]:
        context = self._authenticate(dict(call.invocation_metadata()))
        if (remaining := call.time_remaining()) is not None:
            deadline = time.time() + remaining
            context = replace(context, deadline=min(deadline, context.deadline or deadline))
        try:
            return GetMessageClass(self._method.input_type).FromString(data), context
        except DecodeError:
            raise InvalidArgumentError(f"that is no {self._method.input_type.name}") from None


async def _abort(call: Any, error: FerrumError) -> None:
    await call.abort(grpc.StatusCode[error.status], str(error), ((ERROR_KEY, error.status),))
