"""Models that Anthropic hosts. Each call has a client of its own, with its caller's key."""

import asyncio
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import httpx2

from ferrum.client.errors import (
    FerrumError,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
    UnavailableError,
)
from ferrum.services.inference.engine import Prompt, Reply, StopReason

# The SDK takes a second to import.
if TYPE_CHECKING:
    import anthropic

TIER = "anthropic"
CONTEXT_TOKENS = 200_000
"""What every Claude model holds. Some hold more, and a longer prompt is passed on."""

_DEFAULT_URL = "https://api.anthropic.com"
_STOP_REASONS = {
    "end_turn": StopReason.END_TURN,
    "max_tokens": StopReason.MAX_TOKENS,
    "model_context_window_exceeded": StopReason.MAX_TOKENS,
    "stop_sequence": StopReason.STOP_SEQUENCE,
    "refusal": StopReason.REFUSAL,
}
_ERRORS: dict[int, tuple[type[FerrumError], str]] = {
    400: (InvalidArgumentError, "refused the request"),
    401: (UnauthenticatedError, "refused the key in ANTHROPIC_API_KEY"),
    402: (PreconditionError, "wants payment first"),
    403: (PermissionDeniedError, "doesn't allow this key to do that"),
    404: (NotFoundError, "has no such model, or ANTHROPIC_BASE_URL is wrong"),
    413: (LimitExceededError, "can't take so long a prompt"),
    429: (LimitExceededError, "is limiting this key's rate; try again later"),
}


@dataclass(frozen=True)
class Account:
    url: httpx2.URL
    key: str = field(repr=False)

    @classmethod
    def of(cls, providers: Mapping[str, str], model: str) -> Self:
        """A caller's account. Raises PreconditionError for a missing or malformed setting."""
        key = providers.get("ANTHROPIC_API_KEY", "").strip()
        if not key:
            raise PreconditionError(
                f"{model} is hosted by Anthropic; set ANTHROPIC_API_KEY, or choose a local model"
            )
        if not (key.isascii() and key.isprintable()):
            raise PreconditionError("ANTHROPIC_API_KEY has characters that no key has")
        return cls(_address(providers.get("ANTHROPIC_BASE_URL", "").strip() or _DEFAULT_URL), key)


class AnthropicEngine:
    alive = True

    def __init__(self, model: str, account: Account) -> None:
        self._model = model
        self._url = account.url
        self._key = account.key

    async def generate(self, prompt: Prompt) -> Reply:
        client = await asyncio.to_thread(self._client)
        import anthropic

        try:
            async with client:
                return await self._stream(client, prompt)
        except anthropic.APIStatusError as error:
            raise self._explain(error) from error
        except (anthropic.APIError, httpx2.HTTPError, ValueError) as error:
            raise UnavailableError(
                f"no whole reply came from {self._url.host} ({error.__cause__ or error}); "
                "check the connection and try again"
            ) from error

    async def aclose(self) -> None:
        """It holds nothing between calls."""

    def _client(self) -> "anthropic.AsyncAnthropic":
        import anthropic

        # A redirect would take the key with it.
        http = httpx2.AsyncClient(trust_env=not _is_loopback(self._url), follow_redirects=False)
        client = anthropic.AsyncAnthropic(api_key=self._key, base_url=self._url, http_client=http)
        # The SDK fills these from this process's ANTHROPIC_CUSTOM_HEADERS, which may hold another
        # caller's credentials, and has no option not to.
        client._custom_headers = {}
        return client

    async def _stream(self, client: "anthropic.AsyncAnthropic", prompt: Prompt) -> Reply:
        from anthropic import omit

        stream = await client.messages.create(
            model=self._model,
            system=prompt.system or omit,
            messages=[
                {"role": "user", "content": turn.content}
                if turn.role == "user"
                else {"role": "assistant", "content": turn.content}
                for turn in prompt.turns
            ],
            max_tokens=prompt.max_tokens,
            stop_sequences=list(prompt.stop) or omit,
            stream=True,
        )
        text, reason = "", None
        usage: dict[str, int] = {}
        async with stream:
            async for event in stream:
                if event.type == "message_start":
                    usage = event.message.usage.model_dump(exclude_none=True)
                elif event.type == "content_block_delta" and event.delta.type == "text_delta":
                    text += event.delta.text
                elif event.type == "message_delta":
                    usage |= event.usage.model_dump(exclude_none=True)
                    reason = event.delta.stop_reason
                elif event.type == "message_stop":
                    return _reply(text, reason, usage)
        # The SDK takes a stream that closes early for one that has ended.
        raise UnavailableError(f"the reply from {self._url.host} was cut off; try again")

    def _explain(self, error: "anthropic.APIStatusError") -> FerrumError:
        detail = error.body.get("error") if isinstance(error.body, dict) else None
        said = str(detail.get("message") if isinstance(detail, dict) else error.message)
        said = said.replace(self._key, "[key]")[:500]
        status = 413 if "prompt is too long" in said else error.status_code
        kind, problem = _ERRORS.get(status, (UnavailableError, "failed; try again"))
        return kind(f"{self._url.host}, asked for {self._model}, {problem} ({said})")


def _reply(text: str, reason: str | None, usage: Mapping[str, int]) -> Reply:
    if reason is None or reason not in _STOP_REASONS:
        raise UnavailableError(f"the reply stopped unfinished, for the reason {reason}; try again")
    return Reply(
        text=text,
        tier=TIER,
        stop_reason=_STOP_REASONS[reason],
        input_tokens=usage.get("input_tokens", 0),
        cache_read_tokens=usage.get("cache_read_input_tokens", 0),
        cache_write_tokens=usage.get("cache_creation_input_tokens", 0),
        output_tokens=usage.get("output_tokens", 0),
    )


def _address(text: str) -> httpx2.URL:
    problem = f"ANTHROPIC_BASE_URL must be an address such as {_DEFAULT_URL}"
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL as error:
        raise PreconditionError(problem) from error
    if url.scheme not in ("http", "https") or not url.host:
        raise PreconditionError(problem)
    return url


def _is_loopback(url: httpx2.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"
