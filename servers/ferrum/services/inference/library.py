"""The local models on disk: which tier runs each, what it lacks, and fetching that."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from ferrum.client.errors import UnavailableError
from ferrum.core.settings import Settings
from ferrum.services.inference import exllama, gguf_header, llama_cpp, recipe, worker
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.engine import MAX_LOCAL_CONTEXT
from ferrum.services.inference.names import FolderModel, GgufModel, HubModel, LocalModel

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
class _Source:
    checkpoint: Checkpoint
    missing_bytes: int = 0


class Library:
    def __init__(self, settings: Settings) -> None:
        self._folder = settings.model_cache / "models"
        self._verbose = settings.log_level == "debug"
        self._downloaded: dict[HubModel, Checkpoint] = {}
        self._off_gpu: set[LocalModel] = set()

    async def plan(self, model: LocalModel) -> Plan:
        """Raises the errors of DescribeModel. It uses the network only if something is missing."""
        if isinstance(model, GgufModel):
            return await _gguf_plan(model.path)
        converted = self._converted(model)
        if not exllama.installed():
            self.keep_off_gpu(model, "the gpu extra isn't installed")
        source = None
        if model not in self._off_gpu or not converted.exists():
            source = await self._source(model, online=not converted.exists())
        if source and await self._runs_on_gpu(model, source.checkpoint):
            plan = _plan(exllama.TIER, source.checkpoint.folder, source, conversion_bytes=0)
            if plan.ready or not converted.exists():
                return plan
        if source is None or converted.exists():
            return await _gguf_plan(converted)
        conversion_bytes = recipe.Recipe.of(source.checkpoint).estimated_bytes
        return _plan(llama_cpp.TIER, converted, source, conversion_bytes)

    async def pull(self, model: LocalModel) -> AsyncGenerator[Progress]:
        """Make the model ready. Closing the generator stops the work."""
        plan = await self.plan(model)
        if plan.ready or isinstance(model, GgufModel):
            return
        job = {
            "action": "pull",
            "id": model.id if isinstance(model, HubModel) else None,
            "folder": model.path if isinstance(model, FolderModel) else "",
            "target": self._converted(model),
            "convert": plan.tier == llama_cpp.TIER,
        }
        async with self._puller(job) as puller:
            while report := await puller.receive():
                yield Progress(**report)

    def keep_off_gpu(self, model: LocalModel, reason: str) -> None:
        """From now on, run the model on llama.cpp."""
        if model not in self._off_gpu:
            self._off_gpu.add(model)
            level = logging.WARNING if exllama.installed() else logging.INFO
            logger.log(level, "%s runs on llama.cpp: %s", model, reason)

    async def _runs_on_gpu(self, model: LocalModel, checkpoint: Checkpoint) -> bool:
        if model not in self._off_gpu and (
            obstacle := await asyncio.to_thread(exllama.obstacle, checkpoint)
        ):
            self.keep_off_gpu(model, obstacle)
        return model not in self._off_gpu

    async def _source(self, model: HubModel | FolderModel, *, online: bool) -> _Source | None:
        if isinstance(model, FolderModel):
            return _Source(Checkpoint(model.path))
        known = self._downloaded.get(model)
        if known and all(file.exists() for file in known.files):
            return _Source(known)
        async with self._puller({"action": "look_up", "id": model.id, "online": online}) as puller:
            try:
                found = await asyncio.wait_for(puller.receive(), LOOK_UP_SECONDS)
            except TimeoutError:
                raise UnavailableError(
                    f"Hugging Face gave no answer about {model} in {LOOK_UP_SECONDS} seconds; "
                    "check the connection and try again"
                ) from None
        if found is None:
            return None
        source = _Source(Checkpoint(Path(found["folder"])), found["missing"])
        if not source.missing_bytes:
            self._downloaded[model] = source.checkpoint
        return source

    def _converted(self, model: HubModel | FolderModel) -> Path:
        if isinstance(model, HubModel):
            name = model.id.lower().replace("/", "--")
        else:
            name = f"{model.path.name[:40]}-{_fingerprint(Checkpoint(model.path))}"
        return self._folder / f"{name}.v{recipe.VERSION}.gguf"

    def _puller(self, job: worker.Message) -> AbstractAsyncContextManager[worker.Worker]:
        return worker.start("ferrum.services.inference.puller", job, verbose=self._verbose)


def _plan(tier: str, path: Path, source: _Source, conversion_bytes: int) -> Plan:
    present = [file.stat() for file in source.checkpoint.files if file.exists()]
    return Plan(
        tier=tier,
        path=path,
        ready=not (source.missing_bytes or conversion_bytes),
        context_tokens=source.checkpoint.context_tokens,
        disk_bytes=sum(file.st_size for file in present) + source.missing_bytes + conversion_bytes,
        modified_ns=max(file.st_mtime_ns for file in present),
        download_bytes=source.missing_bytes,
    )


async def _gguf_plan(file: Path) -> Plan:
    trained_for = await asyncio.to_thread(gguf_header.context_length, file)
    return Plan(
        tier=llama_cpp.TIER,
        path=file,
        ready=True,
        context_tokens=min(trained_for, MAX_LOCAL_CONTEXT),
        disk_bytes=file.stat().st_size,
        modified_ns=file.stat().st_mtime_ns,
    )


def _fingerprint(checkpoint: Checkpoint) -> str:
    """Changes when a file of the checkpoint does."""
    checkpoint.require_whole()
    state = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in checkpoint.files]
    return hashlib.sha256(ascii(state).encode()).hexdigest()[:12]
