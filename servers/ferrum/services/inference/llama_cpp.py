"""The CPU tier: llama.cpp's server, which answers several requests in one batch."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, Self

from ferrum.client.errors import PreconditionError, UnavailableError
from ferrum.services.inference import actions, grammar, worker
from ferrum.services.inference.chat_template import ChatTemplate
from ferrum.services.inference.draft import Draft
from ferrum.services.inference.engine import (
    MAX_LOCAL_CONTEXT,
    TOP_K,
    TOP_P,
    Event,
    Prompt,
    Reply,
    StopReason,
    Usage,
    reply_budget,
)
from ferrum.services.inference.llama_client import Server

logger = logging.getLogger(__name__)

TIER = "llama.cpp"
SLOTS = 4

_STOP_REASONS = {"eos": StopReason.END_TURN, "limit": StopReason.MAX_TOKENS}
# How often the output is read: when someone waits for the text, and when only its count matters.
_TEXT_SECONDS, _COUNT_SECONDS = 0.05, 0.25


def server_job(file: Path, context_tokens: int, kv_cache: str, *, verbose: bool) -> worker.Message:
    return {
        "path": file,
        "slots": SLOTS,
        "cache_tokens": min(SLOTS * context_tokens, MAX_LOCAL_CONTEXT),
        # On a CPU, a quantized cache slows the reading of long prompts.
        "kv_cache": "f16" if kv_cache == "auto" else kv_cache,
        "verbose": verbose,
    }


class LlamaCppEngine:
    def __init__(
        self,
        server: Server,
        template: ChatTemplate,
        context_tokens: int,
        cache: "_SharedCache",
        resources: AsyncExitStack,
    ) -> None:
        self._server = server
        self._template = template
        self._context_tokens = context_tokens
        self._cache = cache
        self._resources = resources

    @classmethod
    async def load(
        cls, file: Path, context_tokens: int, kv_cache: str = "auto", *, verbose: bool
    ) -> Self:
        """Start a server for a GGUF file. Raises PreconditionError if it can't be loaded."""
        job = server_job(file, context_tokens, kv_cache, verbose=verbose)
        async with AsyncExitStack() as resources:
            try:
                server = await resources.enter_async_context(Server.start(job))
            except PreconditionError as error:
                # A quantized cache needs heads whose size is a multiple of 32.
                if job["kv_cache"] == "f16":
                    raise
                server = await resources.enter_async_context(
                    Server.start(job | {"kv_cache": "f16"})
                )
                logger.warning("%s runs with an f16 cache: %s", file, error)
            about = await server.call("/props")
            template = ChatTemplate(
                about["chat_template"], bos_token=about["bos_token"], eos_token=about["eos_token"]
            )
            cache = _SharedCache(job["cache_tokens"])
            return cls(server, template, context_tokens, cache, resources.pop_all())

    @property
    def alive(self) -> bool:
        return self._server.alive

    async def generate(self, prompt: Prompt) -> AsyncGenerator[Event, None]:
        tokens = await self._tokenize(prompt)
        budget = reply_budget(prompt, len(tokens), self._context_tokens)
        request = completion_request(prompt, tokens, budget)
        seconds = _TEXT_SECONDS if prompt.streamed or prompt.stop else _COUNT_SECONDS
        draft = Draft(prompt, TIER, Usage())
        async with (
            self._cache.room_for(len(tokens) + budget),
            aclosing(self._server.stream("/completion", request, seconds)) as batches,
        ):
            async for batch in batches:
                for result in batch:
                    usage = _usage(result, draft.usage)
                    reason = _STOP_REASONS[result["stop_type"]] if result["stop"] else None
                    draft.add(result["content"], usage, reason)
                if draft.ended:
                    break
                for event in draft.news():
                    yield event
            else:
                raise UnavailableError("llama.cpp's reply broke off; try again")
        for event in draft.news():
            for call in event.tool_calls if isinstance(event, Reply) else ():
                await asyncio.to_thread(actions.check, call, prompt)
            yield event

    async def count_tokens(self, prompt: Prompt) -> int:
        return len(await self._tokenize(prompt))

    async def aclose(self) -> None:
        await self._resources.aclose()

    async def _tokenize(self, prompt: Prompt) -> list[int]:
        text = {"content": self._template.render(prompt), "add_special": False}
        return list((await self._server.call("/tokenize", text))["tokens"])


def completion_request(prompt: Prompt, text: str | list[int], budget: int) -> dict[str, Any]:
    # Without the stop strings: at a reply's limit, the server loses what it held back for them.
    request: dict[str, Any] = {
        "prompt": text,
        "n_predict": budget,
        "temperature": prompt.temperature,
        "top_k": TOP_K,
        "top_p": TOP_P if prompt.top_p is None else prompt.top_p,
        "min_p": 0,
        "seed": -1 if prompt.seed is None else prompt.seed,
        "cache_prompt": True,
        # Only when it writes does a busy server notice that a caller has left.
        "stream": True,
        "return_progress": True,
    }
    if (schema := actions.output_schema(prompt)) is not None:
        request["json_schema"] = grammar.for_sampling(schema)
    return request


def _usage(result: dict[str, Any], before: Usage) -> Usage:
    progress = result.get("prompt_progress")
    cached = progress["cache"] if progress else before.cache_read_tokens
    return Usage(
        input_tokens=result["tokens_evaluated"] - cached,
        cache_read_tokens=cached,
        output_tokens=result["tokens_predicted"],
    )


class _SharedCache:
    """Lets requests in, in order of arrival, while the slots and their one cache have room.

    The server would take them regardless, and fail them all when the cache ran out.
    """

    def __init__(self, tokens: int) -> None:
        self._tokens = tokens
        self._taken: list[int] = []
        self._door = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def room_for(self, tokens: int) -> AsyncIterator[None]:
        async with self._door:
            while len(self._taken) == SLOTS or sum(self._taken) + tokens > self._tokens:
                self._freed.clear()
                await self._freed.wait()
            self._taken.append(tokens)
        try:
            yield
        finally:
            self._taken.remove(tokens)
            self._freed.set()
