"""gRPC for any service, driven by its descriptor."""

import hmac
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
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
from ferrum.client.grpc_channel import CONTEXT_KEY, OPTIONS
from ferrum.client.statuses import DETAILS_KEY, to_status

# isort: split
import grpc  # after grpc_channel, which sets the variables that gRPC reads as it loads

Metadata = Mapping[str, str | bytes]
Authenticate = Callable[[Metadata], Awaitable[CallContext]]

_SERVER_OPTIONS = (
    *OPTIONS,
    ("grpc.so_reuseport", 0),  # else a second server would share a port that is in use
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
)
# Stock clients drop a status whose trailers pass 8 KiB, and these hold the message twice, escaped.
_STOCK_MESSAGE_BYTES = 1200


def local_callers(secret: str) -> Authenticate:
    """Whoever can read the data folder's secret is its owner, and states their own context."""

    async def authenticate(metadata: Metadata) -> CallContext:
        shown = str(metadata.get("authorization", "")).encode()
        if not hmac.compare_digest(shown, f"Bearer {secret}".encode()):
            raise UnauthenticatedError(
                "send `authorization: Bearer` and the text of the data folder's file `secret`"
            )
        return stated_context(metadata) or CallContext()

    return authenticate


def stated_context(metadata: Metadata) -> CallContext | None:
    """The context that Ferrum's own client sends."""
    stated = metadata.get(CONTEXT_KEY)
    return CallContext.from_bytes(stated) if isinstance(stated, bytes) else None


def grpc_server(
    channel: Channel, services: Iterable[ServiceDescriptor], authenticate: Authenticate
) -> grpc.aio.Server:
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    for service in services:
        handlers = {m.name: _Rpc(m, channel, authenticate).handler() for m in service.methods}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
    return server


@asynccontextmanager
async def serve_grpc(
    channel: Channel,
    services: Iterable[ServiceDescriptor],
    address: str,
    authenticate: Authenticate,
) -> AsyncIterator[None]:
    """Serve until the block ends; calls then have a second to finish."""
    server = grpc_server(channel, services, authenticate)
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
        context = await admitted(call, self._authenticate)
        try:
            response = await self._channel.unary(self._method, self._request(data), context)
        except FerrumError as error:
            await _abort(call, error, context.trace_id)
        return response.SerializeToString()

    async def _stream(self, data: bytes, call: Any) -> None:
        context = await admitted(call, self._authenticate)
        try:
            responses = self._channel.stream(self._method, self._request(data), context)
            async with aclosing(responses):
                async for response in responses:
                    await call.write(response.SerializeToString())
        except FerrumError as error:
            await _abort(call, error, context.trace_id)

    def _request(self, data: bytes) -> Message:
        try:
            return GetMessageClass(self._method.input_type).FromString(data)
        except DecodeError:
            raise InvalidArgumentError(
                f"that is no {self._method.input_type.name}, or is nested past 100 levels"
            ) from None


async def admitted(call: Any, authenticate: Authenticate) -> CallContext:
    """The context of a call, under gRPC's deadline too. Aborts the call of a stranger."""
    try:
        context = await authenticate(dict(call.invocation_metadata()))
    except FerrumError as error:
        await _abort(call, error)
    if (remaining := call.time_remaining()) is None:
        return context
    deadline = time.time() + remaining
    return replace(context, deadline=min(deadline, context.deadline or deadline))


async def _abort(call: Any, error: FerrumError, trace_id: str = "") -> None:
    message = str(error)
    stock_client = CONTEXT_KEY not in dict(call.invocation_metadata())
    if stock_client and len(message.encode()) > _STOCK_MESSAGE_BYTES:
        message = message.encode()[:_STOCK_MESSAGE_BYTES].decode(errors="ignore") + "…"
    details = ((DETAILS_KEY, to_status(error, message, trace_id)),)
    await call.abort(grpc.StatusCode[error.status], message, details)
