"""The local models on disk: which tier runs each, what it lacks, fetching that, and removing it."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from ferrum.client.errors import NotFoundError, PreconditionError, UnavailableError
from ferrum.core.settings import Settings
from ferrum.services.inference import exllama, gguf_header, llama_cpp, worker
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.engine import MAX_LOCAL_CONTEXT
from ferrum.services.inference.names import FolderModel, GgufModel, HubModel, LocalModel
from ferrum.services.inference.recipe import Recipe
from ferrum.services.inference.shelf import Pulled, Shelf

logger = logging.getLogger(__name__)

LOOK_UP_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a model will run."""

    tier: str
    path: Path
    """What the engine loads: a GGUF file, or a checkpoint's folder."""
    ready: bool
    context_tokens: int
    disk_bytes: int
    download_bytes: int = 0
    modified_ns: int
    """When its files last changed, so that a model replaced on disk is loaded again."""


@dataclass(frozen=True)
class Progress:
    stage: str
    done_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Kept:
    model: LocalModel
    tier: str
    disk_bytes: int


@dataclass(frozen=True)
class _Source:
    checkpoint: Checkpoint
    missing_bytes: int = 0
    whole: bool = True


class Library:
    def __init__(self, settings: Settings) -> None:
        self._shelf = Shelf(settings.model_cache / "models")
        self._verbose = settings.log_level == "debug"
        self._downloaded: dict[tuple[HubModel, bool], Checkpoint] = {}
        """By the model, and whether it was sought for the GPU."""
        self._off_gpu: set[LocalModel] = set()

    async def plan(self, model: LocalModel) -> Plan:
        """Raises the errors of DescribeModel. It uses the network only if something is missing."""
        if isinstance(model, GgufModel):
            return await _gguf_plan([model.path])
        gguf = self._shelf.gguf(model)
        quantization = model.quantization if isinstance(model, HubModel) else ""
        if not exllama.installed():
            self.keep_off_gpu(model, "the gpu extra isn't installed")
        elif quantization or self._shelf.record(model).published:
            self._off_gpu.add(model)
        if model not in self._off_gpu:
            source = await self._source(model, for_gpu=True, online=not gguf)
            if isinstance(source, _Source) and await self._runs_on_gpu(model, source.checkpoint):
                plan = _plan(exllama.TIER, source.checkpoint.folder, source)
                if plan.ready or not gguf:
                    return plan
        if gguf:
            return await _gguf_plan(gguf)
        source = await self._source(model, for_gpu=False, online=True)
        assert source
        if isinstance(source, Plan):
            return source
        recipe = Recipe.of(source.checkpoint, quantization)
        return _plan(llama_cpp.TIER, self._shelf.converted(model), source, recipe)

    async def pull(self, model: LocalModel, plan: Plan | None = None) -> AsyncGenerator[Progress]:
        """Make the model ready. Closing the generator stops the work.

        A `plan` that was just made spares asking the hub again.
        """
        plan = plan or await self.plan(model)
        if isinstance(model, GgufModel) or (plan.ready and self.is_ready(model)):
            return
        async with self._puller("pull", model, for_gpu=plan.tier == exllama.TIER) as puller:
            while report := await puller.receive():
                yield Progress(**report)

    def is_ready(self, model: LocalModel) -> bool:
        """Whether it has been pulled. It only looks at the disk."""
        return model.path.is_file() if isinstance(model, GgufModel) else bool(self._tier(model))

    async def list(self) -> Sequence[Kept]:
        """The models that have been pulled, by name. It only looks at the disk."""

        def kept() -> Sequence[Kept]:
            tiers = {model: self._tier(model) for model in sorted(self._shelf.models(), key=str)}
            size = self._shelf.disk_bytes
            return [Kept(model, tier, size(model)) for model, tier in tiers.items() if tier]

        return await asyncio.to_thread(kept)

    async def remove(self, model: LocalModel) -> int:
        """Delete what Ferrum downloaded and converted for it, and say how many bytes that was.

        Raises NotFoundError if there is nothing, and PreconditionError while it is being pulled.
        """
        if isinstance(model, GgufModel):
            raise NotFoundError(f"nothing is kept for {model}: the file is yours, and stays")
        return await asyncio.to_thread(self._shelf.remove, model)

    def keep_off_gpu(self, model: LocalModel, reason: str) -> None:
        """From now on, run the model on llama.cpp."""
        if model not in self._off_gpu:
            self._off_gpu.add(model)
            level = logging.WARNING if exllama.installed() else logging.INFO
            logger.log(level, "%s runs on llama.cpp: %s", model, reason)

    def _tier(self, model: Pulled) -> str | None:
        """What it has been pulled for, if that is still there."""
        folder = self._shelf.record(model).unconverted
        with suppress(PreconditionError):
            if folder and exllama.installed() and model not in self._off_gpu:
                Checkpoint(Path(folder)).require_whole()
                return exllama.TIER
        with suppress(PreconditionError):
            if self._shelf.gguf(model):
                return llama_cpp.TIER
        return None

    async def _runs_on_gpu(self, model: LocalModel, checkpoint: Checkpoint) -> bool:
        if model not in self._off_gpu and (
            obstacle := await asyncio.to_thread(exllama.obstacle, checkpoint)
        ):
            self.keep_off_gpu(model, obstacle)
        return model not in self._off_gpu

    async def _source(self, model: Pulled, *, for_gpu: bool, online: bool) -> _Source | Plan | None:
        """Its safetensors, or else the plan for a published GGUF."""
        if isinstance(model, FolderModel):
            return _Source(Checkpoint(model.path))
        known = self._downloaded.get((model, for_gpu))
        if known and all(file.exists() for file in known.files):
            return _Source(known)
        async with self._puller("look_up", model, for_gpu=for_gpu, online=online) as puller:
            try:
                async with asyncio.timeout(LOOK_UP_SECONDS):
                    found = await puller.receive()
            except TimeoutError:
                raise UnavailableError(
                    f"Hugging Face gave no answer about {model} in {LOOK_UP_SECONDS} seconds; "
                    "check the connection and try again"
                ) from None
        if found is None:
            return None
        if "gguf" in found:
            return _published_plan(found)
        source = _Source(Checkpoint(Path(found["folder"])), found["missing"], found["whole"])
        if source.whole:
            self._downloaded[model, for_gpu] = source.checkpoint
        return source

    def _puller(
        self, action: str, model: Pulled, **options: bool
    ) -> AbstractAsyncContextManager[worker.Worker]:
        job = {"action": action, "name": str(model), "shelf": self._shelf.folder, **options}
        return worker.start("ferrum.services.inference.puller", job, verbose=self._verbose)


def _plan(tier: str, path: Path, source: _Source, recipe: Recipe | None = None) -> Plan:
    present = [file.stat() for file in source.checkpoint.files if file.exists()]
    to_come = source.missing_bytes + (recipe.estimated_bytes if recipe else 0)
    return Plan(
        tier=tier,
        path=path,
        ready=source.whole and not recipe,
        context_tokens=min((recipe or source.checkpoint).context_tokens, MAX_LOCAL_CONTEXT),
        disk_bytes=sum(file.st_size for file in present) + to_come,
        modified_ns=max(file.st_mtime_ns for file in present),
        download_bytes=source.missing_bytes,
    )


def _published_plan(found: worker.Message) -> Plan:
    return Plan(
        tier=llama_cpp.TIER,
        path=Path(found["gguf"]),
        ready=False,
        context_tokens=min(found["context"] or MAX_LOCAL_CONTEXT, MAX_LOCAL_CONTEXT),
        disk_bytes=found["size"],
        modified_ns=0,
        download_bytes=found["missing"],
    )


async def _gguf_plan(parts: list[Path]) -> Plan:
    trained_for = await asyncio.to_thread(gguf_header.context_length, parts[0])
    return Plan(
        tier=llama_cpp.TIER,
        path=parts[0],
        ready=True,
        context_tokens=min(trained_for, MAX_LOCAL_CONTEXT),
        disk_bytes=sum(part.stat().st_size for part in parts),
        modified_ns=parts[0].stat().st_mtime_ns,
    )
