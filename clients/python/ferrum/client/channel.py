"""How a call travels to its service, and the limit that holds on every way there."""

from collections.abc import AsyncGenerator
from typing import Protocol

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.client.context import CallContext
from ferrum.client.errors import LimitExceededError

MAX_MESSAGE_BYTES = 16 * 1024 * 1024


class Channel(Protocol):
    """Carries calls. Whichever kind it is, a failure arrives as the same `FerrumError`."""

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message: ...

    def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]: ...

    async def aclose(self) -> None: ...


def check_size(message: Message, what: str) -> None:
    if (size := message.ByteSize()) > MAX_MESSAGE_BYTES:
        raise LimitExceededError(f"the {what} has {size:,} bytes, and the limit is 16 MiB")
