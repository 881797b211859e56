"""Models that another's server runs. Each call has a client of its own, with its caller's key."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager

from ferrum.client.errors import PreconditionError
from ferrum.services.inference.engine import Event, Prompt, Usage
from ferrum.services.inference.hosted.account import Account
from ferrum.services.inference.hosted.api import Api
from ferrum.services.inference.hosted.failures import cut_off, explained
from ferrum.services.inference.hosted.transcript import Transcript
from ferrum.services.inference.names import HostedModel

__all__ = ["HostedEngine", "connect", "is_local"]


def connect(model: HostedModel, providers: Mapping[str, str]) -> "HostedEngine":
    """It sends nothing yet. Raises PreconditionError for a missing or malformed variable."""
    return HostedEngine(Account.of(model, providers))


def is_local(model: HostedModel, providers: Mapping[str, str]) -> bool:
    """Whether its host is known to run it on this machine."""
    try:
        return Account.of(model, providers).provider == "local"
    except PreconditionError:
        return False


class HostedEngine:
    """Each call is one request. Whoever retries it can therefore meter every attempt."""

    alive = True

    def __init__(self, account: Account) -> None:
        self._account = account
        self.tier = account.model.host
        self.provider = account.provider
        self.id = str(account.model) if self.provider == "local" else account.model.id
        """With `provider`, how the metering server knows it."""
        self.context_tokens = account.context_tokens

    async def generate(self, prompt: Prompt) -> AsyncGenerator[Event, None]:
        transcript, told = Transcript(prompt, self._account.model), None
        async with self._api() as api, aclosing(api.converse(prompt, transcript)) as pieces:
            async for piece in pieces:
                # The usage goes first, so that a caller who leaves is charged for what it got.
                if (usage := transcript.usage) != told:
                    yield (told := usage)
                if piece:
                    yield piece
        # Both SDKs take a stream that closes early for one that has ended.
        if transcript.stop_reason is None:
            raise cut_off(self._account)
        yield transcript.reply(transcript.stop_reason)

    async def count_tokens(self, prompt: Prompt) -> int | None:
        async with self._api() as api:
            return await api.count_tokens(prompt)

    async def embed(
        self, texts: Sequence[str], accepted: Callable[[], None] = lambda: None
    ) -> tuple[list[list[float]], Usage]:
        """A vector for each text, in their order. It fails as `generate` does.

        `accepted` is called once the host has taken the request, and so may charge for it.
        """
        async with self._api() as api:
            return await api.embed(texts, accepted)

    async def aclose(self) -> None:
        """It holds nothing between calls."""

    @asynccontextmanager
    async def _api(self) -> AsyncIterator[Api]:
        api = await asyncio.to_thread(_load, self._account)
        async with api.client:
            with explained(self._account, api.error):
                yield api


def _load(account: Account) -> Api:
    """Each SDK takes a second to import."""
    if account.model.host == "anthropic":
        from ferrum.services.inference.hosted.anthropic_api import AnthropicApi

        return AnthropicApi(account)
    from ferrum.services.inference.hosted.openai_api import OpenAiApi

    return OpenAiApi(account)
