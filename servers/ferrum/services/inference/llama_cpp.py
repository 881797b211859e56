"""The CPU tier: a client of llama.cpp's server, which runs in a worker."""

import asyncio
import secrets
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

import httpx2

from ferrum.client.errors import PreconditionError, UnavailableError
from ferrum.services.inference import worker
from ferrum.services.inference.chat_template import ChatTemplate
from ferrum.services.inference.engine import TOP_K, TOP_P, Prompt, Reply, StopReason, reply_budget

TIER = "llama.cpp"

_STOP_REASONS = {
    "eos": StopReason.END_TURN,
    "limit": StopReason.MAX_TOKENS,
    "word": StopReason.STOP_SEQUENCE,
}


class LlamaCppEngine:
    """Answers one request at a time, in order of arrival, each with the whole context."""

    def __init__(
        self, server: "_Server", template: ChatTemplate, context: int, resources: AsyncExitStack
    ) -> None:
        self._server = server
        self._template = template
        self._context_tokens = context
        self._resources = resources
        self._turn = asyncio.Lock()

    @classmethod
    async def load(cls, file: Path, context_tokens: int, *, verbose: bool) -> Self:
        """Start a server for a GGUF file. Raises PreconditionError if it can't be loaded."""
        async with AsyncExitStack() as resources:
            server = await _Server.start(file, context_tokens, verbose, resources)
            about = await server.call("GET", "/props")
            template = ChatTemplate(
                about["chat_template"], bos_token=about["bos_token"], eos_token=about["eos_token"]
            )
            return cls(server, template, context_tokens, resources.pop_all())

    @property
    def alive(self) -> bool:
        return self._server.alive

    async def generate(self, prompt: Prompt) -> Reply:
        text = {"content": self._template.render(prompt), "add_special": False}
        tokens = (await self._server.call("POST", "/tokenize", text))["tokens"]
        request = {
            "prompt": tokens,
            "n_predict": reply_budget(prompt, len(tokens), self._context_tokens),
            "temperature": prompt.temperature,
            "top_k": TOP_K,
            "top_p": TOP_P,
            "min_p": 0,
            "seed": -1 if prompt.seed is None else prompt.seed,
            "stop": prompt.stop,
            "cache_prompt": True,
        }
        # Cancelling closes the connection, at which the server drops the request.
        async with self._turn:
            result = await self._server.call("POST", "/completion", request)
        cached = result["timings"]["cache_n"]
        return Reply(
            text=result["content"],
            tier=TIER,
            stop_reason=_STOP_REASONS[result["stop_type"]],
            input_tokens=len(tokens) - cached,
            cache_read_tokens=cached,
            output_tokens=result["tokens_predicted"],
        )

    async def aclose(self) -> None:
        await self._resources.aclose()


class _Server:
    def __init__(self, process: worker.Worker, http: httpx2.AsyncClient) -> None:
        self._process = process
        self._http = http
        self._broken = False

    @classmethod
    async def start(
        cls, file: Path, context_tokens: int, verbose: bool, resources: AsyncExitStack
    ) -> Self:
        key = secrets.token_urlsafe()
        job = {"path": file, "context_tokens": context_tokens, "key": key, "verbose": verbose}
        process = await resources.enter_async_context(
            worker.start("ferrum.services.inference.llama_server", job, verbose=verbose)
        )
        try:
            started = await process.receive()
        except PreconditionError as error:
            raise PreconditionError(f"{error}{process.last_words}") from error
        assert started
        http = httpx2.AsyncClient(
            base_url=started["url"],
            headers={"Authorization": f"Bearer {key}"},
            timeout=None,
            # Neither through a proxy, nor on a connection that the server is about to close.
            trust_env=False,
            limits=httpx2.Limits(max_keepalive_connections=0),
        )
        return cls(process, await resources.enter_async_context(http))

    @property
    def alive(self) -> bool:
        return self._process.alive and not self._broken

    async def call(self, method: str, path: str, body: object = None) -> Any:
        try:
            response = await self._http.request(method, path, json=body)
        except httpx2.TransportError as error:
            self._broken = True
            raise UnavailableError(
                f"llama.cpp stopped, perhaps out of memory; try again{self._process.last_words}"
            ) from error
        if response.is_error:
            raise UnavailableError(f"llama.cpp failed: {response.text}")
        return response.json()
