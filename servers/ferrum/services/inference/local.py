"""Runs local models, keeping one in memory at a time, and none when idle."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator

from ferrum.client.errors import LimitExceededError, PreconditionError
from ferrum.core.settings import Settings
from ferrum.services.inference import exllama
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.engine import Event, Prompt, prompt_bytes
from ferrum.services.inference.exllama import ExLlamaEngine
from ferrum.services.inference.library import Library, Plan
from ferrum.services.inference.llama_cpp import SLOTS, LlamaCppEngine
from ferrum.services.inference.names import HubModel, LocalModel
from ferrum.services.inference.recipe import Recipe

__all__ = ["SLOTS", "LocalModels"]

LocalEngine = ExLlamaEngine | LlamaCppEngine

# No real text has tokens this long on average, so more is refused without being tokenized.
_MAX_BYTES_PER_TOKEN = 32
_MAX_COUNTED_BYTES = 4 * 2**20


class LocalModels:
    def __init__(self, settings: Settings, library: Library) -> None:
        self._settings = settings
        self._library = library
        self._pulls: defaultdict[LocalModel, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._engine: LocalEngine | None = None
        self._loaded: Plan | None = None
        self._name = ""
        self._asked: list[str] = []
        """The model of each call in progress, whether it is answered or still waits."""
        self._users = 0
        self._unused = asyncio.Event()
        self._unused.set()
        # Callers pass it in order of arrival, so those of the loaded model can't starve another's.
        self._door = asyncio.Lock()
        self._last_used = 0.0
        self._idler: asyncio.Task[None] | None = None

    async def generate(self, model: LocalModel, prompt: Prompt) -> AsyncGenerator[Event, None]:
        """Pull and load the model if need be, and have it answer."""
        async with (
            self._engine_for(model, prompt, generating=True) as engine,
            contextlib.aclosing(engine.generate(prompt)) as events,
        ):
            async for event in events:
                yield event

    async def count_tokens(self, model: LocalModel, prompt: Prompt) -> int:
        """It loads the model. Raises PreconditionError if that hasn't been pulled."""
        if (size := prompt_bytes(prompt)) > _MAX_COUNTED_BYTES:
            raise LimitExceededError(
                f"the prompt has {size} bytes; count at most {_MAX_COUNTED_BYTES} at a time"
            )
        async with self._engine_for(model, prompt, generating=False) as engine:
            return await engine.count_tokens(prompt)

    def loaded(self, model: LocalModel) -> bool:
        return self._engine is not None and self._engine.alive and self._name == _name(model)

    async def unload(self, model: LocalModel) -> None:
        """Free its memory, if it has any. Raises PreconditionError if it is answering."""
        if _name(model) in self._asked:
            raise PreconditionError(f"{model} is answering; try again when it has finished")
        if self._name == _name(model):
            await self._unload_if_unused()

    async def aclose(self) -> None:
        async with self._door:
            if self._idler:
                self._idler.cancel()
                await asyncio.wait([self._idler])
            await self._unload()

    @contextlib.asynccontextmanager
    async def _engine_for(
        self, model: LocalModel, prompt: Prompt, *, generating: bool
    ) -> AsyncIterator[LocalEngine]:
        async with contextlib.AsyncExitStack() as stack:
            self._asked.append(_name(model))
            stack.callback(self._asked.remove, _name(model))
            engine = None
            while engine is None:
                plan = await (self._pull(model, prompt) if generating else self._pulled(model))
                try:
                    engine = await stack.enter_async_context(self._use(model, plan))
                except PreconditionError as error:
                    if plan.tier != exllama.TIER:
                        raise
                    self._library.keep_off_gpu(model, str(error))
            yield engine

    async def _pull(self, model: LocalModel, prompt: Prompt) -> Plan:
        async with self._pulls[model]:
            plan = await self._library.plan(model)
            _refuse_if_huge(prompt, plan)
            if plan.tier == exllama.TIER and not exllama.takes(prompt) and _converts(plan):
                self._library.keep_off_gpu(model, "tools and schemas need llama.cpp's grammars")
                plan = await self._library.plan(model)
            elif plan.ready:
                return plan
            async with contextlib.aclosing(self._library.pull(model, plan)) as progress:
                async for _ in progress:
                    pass
            return await self._library.plan(model)

    async def _pulled(self, model: LocalModel) -> Plan:
        plan = await self._library.plan(model)
        if not plan.ready:
            raise PreconditionError(f"{model} hasn't been pulled; run `ferrum model pull {model}`")
        return plan

    @contextlib.asynccontextmanager
    async def _use(self, model: LocalModel, plan: Plan) -> AsyncIterator[LocalEngine]:
        async with self._door:
            if self._engine is None or self._loaded != plan or not self._engine.alive:
                await self._unload()
                self._engine, self._loaded = await self._load(plan), plan
            self._name = _name(model)
            self._users += 1
            self._unused.clear()
        try:
            yield self._engine
        finally:
            self._users -= 1
            if not self._users:
                self._unused.set()
                self._last_used = asyncio.get_running_loop().time()
                if self._idler is None or self._idler.done():
                    self._idler = asyncio.create_task(self._unload_when_idle())

    async def _load(self, plan: Plan) -> LocalEngine:
        kv_cache, verbose = self._settings.kv_cache, self._settings.log_level == "debug"
        if plan.tier == exllama.TIER:
            return await ExLlamaEngine.load(Checkpoint(plan.path), kv_cache)
        return await LlamaCppEngine.load(plan.path, plan.context_tokens, kv_cache, verbose=verbose)

    async def _unload_when_idle(self) -> None:
        clock = asyncio.get_running_loop().time
        while (left := self._last_used + self._settings.model_idle_seconds - clock()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        await self._unload_if_unused()

    async def _unload_if_unused(self) -> None:
        # Whoever is at the door is about to use the model, or to replace it.
        if not self._users and not self._door.locked():
            async with self._door:
                if not self._users:
                    await self._unload()

    async def _unload(self) -> None:
        await self._unused.wait()
        engine, self._engine = self._engine, None
        if engine:
            await engine.aclose()


def _name(model: LocalModel) -> str:
    return model.id.lower() if isinstance(model, HubModel) else str(model)


def _converts(plan: Plan) -> bool:
    try:
        Recipe.of(Checkpoint(plan.path))
    except PreconditionError:
        return False
    return True


def _refuse_if_huge(prompt: Prompt, plan: Plan) -> None:
    if (size := prompt_bytes(prompt)) > plan.context_tokens * _MAX_BYTES_PER_TOKEN:
        raise LimitExceededError(
            f"the prompt has {size} bytes, and the model's context holds "
            f"{plan.context_tokens} tokens with the reply; shorten the prompt",
            reason="context",
        )
