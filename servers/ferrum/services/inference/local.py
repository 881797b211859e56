"""Runs local models, keeping one in memory at a time."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator

from ferrum.client.errors import LimitExceededError, PreconditionError
from ferrum.core.settings import Settings
from ferrum.services.inference import exllama
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.engine import Engine, Prompt, Reply
from ferrum.services.inference.library import Library, Plan
from ferrum.services.inference.llama_cpp import LlamaCppEngine
from ferrum.services.inference.names import LocalModel

# No real text has tokens this long on average, so more is refused without being tokenized.
_MAX_CHARACTERS_PER_TOKEN = 32


class LocalModels:
    def __init__(self, settings: Settings, library: Library) -> None:
        self._settings = settings
        self._library = library
        self._pulls: defaultdict[LocalModel, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._engine: Engine | None = None
        self._loaded: Plan | None = None
        self._users = 0
        self._unused = asyncio.Event()
        self._unused.set()
        # Callers pass it in order of arrival, so those of the loaded model can't starve another's.
        self._door = asyncio.Lock()

    async def generate(self, model: LocalModel, prompt: Prompt) -> Reply:
        """Pull and load the model if need be, and have it answer."""
        plan = await self._ready(model, prompt)
        async with contextlib.AsyncExitStack() as stack:
            try:
                engine = await stack.enter_async_context(self._use(plan))
            except PreconditionError as error:
                if plan.tier != exllama.TIER:
                    raise
                self._library.keep_off_gpu(model, str(error))
                return await self.generate(model, prompt)
            return await engine.generate(prompt)

    async def aclose(self) -> None:
        async with self._door:
            await self._unload()

    async def _ready(self, model: LocalModel, prompt: Prompt) -> Plan:
        async with self._pulls[model]:
            plan = await self._library.plan(model)
            _refuse_if_huge(prompt, plan)
            if plan.ready:
                return plan
            async with contextlib.aclosing(self._library.pull(model)) as progress:
                async for _ in progress:
                    pass
            return await self._library.plan(model)

    @contextlib.asynccontextmanager
    async def _use(self, plan: Plan) -> AsyncIterator[Engine]:
        async with self._door:
            if self._engine is None or self._loaded != plan or not self._engine.alive:
                await self._unload()
                self._engine, self._loaded = await self._load(plan), plan
            self._users += 1
            self._unused.clear()
        try:
            yield self._engine
        finally:
            self._users -= 1
            if not self._users:
                self._unused.set()

    async def _load(self, plan: Plan) -> Engine:
        if plan.tier == exllama.TIER:
            return await exllama.ExLlamaEngine.load(Checkpoint(plan.path))
        verbose = self._settings.log_level == "debug"
        return await LlamaCppEngine.load(plan.path, plan.context_tokens, verbose=verbose)

    async def _unload(self) -> None:
        await self._unused.wait()
        engine, self._engine = self._engine, None
        if engine:
            await engine.aclose()


def _refuse_if_huge(prompt: Prompt, plan: Plan) -> None:
    characters = len(prompt.system) + sum(len(turn.content) for turn in prompt.turns)
    if characters > plan.context_tokens * _MAX_CHARACTERS_PER_TOKEN:
        raise LimitExceededError(
            f"the prompt has {characters} characters, and the model's context holds "
            f"{plan.context_tokens} tokens with the reply; shorten the prompt"
        )
