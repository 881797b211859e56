"""What each host's protocol provides."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from ferrum.services.inference.engine import Prompt, Usage
from ferrum.services.inference.hosted.transcript import Transcript

Json = dict[str, Any]


class Api(Protocol):
    """It reads answers as plain JSON, since the SDKs' models hold whatever was sent, unchecked."""

    @property
    def client(self) -> AbstractAsyncContextManager[object]:
        """The SDK's."""

    @property
    def error(self) -> type[Exception]:
        """The root of the SDK's errors."""

    def converse(self, prompt: Prompt, transcript: Transcript) -> AsyncGenerator[str, None]:
        """Fill in the transcript, giving the text, if any, that each step adds.

        The first step is the host's acceptance of the request.
        """

    async def count_tokens(self, prompt: Prompt) -> int | None: ...

    async def embed(
        self, texts: Sequence[str], accepted: Callable[[], None]
    ) -> tuple[list[list[float]], Usage]: ...
