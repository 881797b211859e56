"""The GPU tier: ExLlamaV2's dynamic generator, driven from one worker thread."""

import asyncio
import importlib.util
import math
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from ferrum.client.errors import PreconditionError, UnavailableError
from ferrum.services.inference.chat_template import ChatTemplate
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.draft import Draft
from ferrum.services.inference.engine import (
    TOP_K,
    TOP_P,
    Event,
    Prompt,
    StopReason,
    Usage,
    reply_budget,
)

T = TypeVar("T")
Job = Any

TIER = "exllamav2"

_PAGE_TOKENS = 256
# ExLlamaV2 loads an architecture that it doesn't know as Llama, and then answers wrongly.
_ARCHITECTURES = ("LlamaForCausalLM", "MistralForCausalLM")
# Its quantized caches changed most replies of which a model was unsure, so they must be asked for.
_CACHES = {
    "auto": "ExLlamaV2Cache",
    "f16": "ExLlamaV2Cache",
    "q8_0": "ExLlamaV2Cache_Q8",
    "q4_0": "ExLlamaV2Cache_Q4",
}
_STOP_REASONS = {"stop_token": StopReason.END_TURN, "max_new_tokens": StopReason.MAX_TOKENS}


@dataclass(frozen=True)
class _Step:
    text: str
    usage: Usage
    stop_reason: StopReason | None


@dataclass
class _Output:
    decoder: Any
    read_to: int


def installed() -> bool:
    """Whether the gpu extra is there. It imports none of it."""
    return all(map(importlib.util.find_spec, ("exllamav2", "torch", "tokenizers")))


def obstacle(checkpoint: Checkpoint) -> str | None:
    """Why this tier can't run the model here, or None if it can. It imports torch."""
    if checkpoint.architecture not in _ARCHITECTURES:
        return f"ExLlamaV2 isn't known to run {checkpoint.architecture} correctly"
    if checkpoint.rope["rope_type"] != "default" and not checkpoint.config.get("rope_scaling"):
        return "ExLlamaV2 would ignore the scaling in the model's rope_parameters"
    if 0 < (checkpoint.config.get("sliding_window") or 0) < checkpoint.context_tokens:
        return "ExLlamaV2 would ignore the model's sliding_window"
    try:
        import torch
    except (ImportError, OSError) as error:
        return f"torch can't be imported: {error}"
    return None if torch.cuda.is_available() else "torch finds no CUDA device"


def takes(prompt: Prompt) -> bool:
    """False for what needs a grammar."""
    return not prompt.tools and prompt.schema is None


class ExLlamaEngine:
    """Hands jobs to the worker thread, and steps the generator there while any is unfinished."""

    def __init__(self, model: "_Model", worker: ThreadPoolExecutor) -> None:
        self.alive = True
        self._model = model
        self._worker = worker
        self._running: dict[Job, asyncio.Queue[_Step | UnavailableError]] = {}
        self._stepper: asyncio.Task[None] | None = None

    @classmethod
    async def load(cls, checkpoint: Checkpoint, kv_cache: str = "auto") -> Self:
        """Load the model. Raises PreconditionError if the kernels don't build or it doesn't fit."""
        worker = ThreadPoolExecutor(1, thread_name_prefix=TIER)
        try:
            model = await asyncio.wrap_future(worker.submit(_Model, checkpoint, kv_cache))
            return cls(model, worker)
        except BaseException as error:
            worker.shutdown(wait=False)
            # ExLlamaV2 has no exceptions of its own: it asserts, or lets torch's through.
            if isinstance(error, Exception):
                raise PreconditionError(f"ExLlamaV2 couldn't load the model: {error}") from error
            raise

    async def generate(self, prompt: Prompt) -> AsyncGenerator[Event, None]:
        if not takes(prompt):
            raise PreconditionError(
                "ExLlamaV2 can't hold a model to tools or a schema, and these weights can't be "
                "converted for llama.cpp; name the model's .gguf file instead"
            )
        ids = await self._on_worker(self._model.tokenize, prompt)
        job = await self._on_worker(self._model.new_job, prompt, ids)
        draft = Draft(prompt, TIER, Usage(input_tokens=len(ids)))
        steps = self._running[job] = asyncio.Queue()
        try:
            await self._on_worker(self._model.generator.enqueue, job)
            if self._stepper is None or self._stepper.done():
                self._stepper = asyncio.create_task(self._step())
            yield draft.usage
            while not draft.ended:
                step = await steps.get()
                if isinstance(step, UnavailableError):
                    raise step
                draft.add(step.text, step.usage, step.stop_reason)
                for event in draft.news():
                    yield event
        finally:
            self._running.pop(job, None)
            self._worker.submit(self._model.cancel, job)

    async def count_tokens(self, prompt: Prompt) -> int:
        return len(await self._on_worker(self._model.tokenize, prompt))

    async def aclose(self) -> None:
        if self._stepper:
            await self._stepper
        await self._on_worker(self._model.unload)
        self._worker.shutdown()

    async def _step(self) -> None:
        while self._running:
            try:
                steps = await self._on_worker(self._model.step)
            except Exception as error:
                self.alive = False
                for reader in self._running.values():
                    reader.put_nowait(UnavailableError(f"ExLlamaV2 failed: {error!r}"))
                self._running.clear()
                return
            for job, step in steps:
                if job in self._running:
                    self._running[job].put_nowait(step)
                    if step.stop_reason:
                        del self._running[job]

    async def _on_worker(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self._worker.submit(function, *arguments))


class _Model:
    """All that touches ExLlamaV2, which isn't thread-safe: only the worker thread calls it."""

    def __init__(self, checkpoint: Checkpoint, kv_cache: str) -> None:
        # The first import ever compiles the kernels, which takes minutes.
        import exllamav2
        import tokenizers
        from exllamav2.attn import has_flash_attn_with_paged
        from exllamav2.generator import ExLlamaV2DynamicGenerator

        eos_token = checkpoint.special_token("eos_token")
        self._template = ChatTemplate(
            checkpoint.chat_template,
            bos_token=checkpoint.special_token("bos_token"),
            eos_token=eos_token,
        )
        self._tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._end_ids = {*checkpoint.end_token_ids, self._tokenizer.token_to_id(eos_token)} - {None}
        self._context_tokens = checkpoint.context_tokens
        self._outputs: dict[Job, _Output] = {}

        config = exllamav2.ExLlamaV2Config(str(checkpoint.folder))
        config.max_seq_len = math.ceil(self._context_tokens / _PAGE_TOKENS) * _PAGE_TOKENS
        # It doesn't look under rope_parameters, where transformers 5 saves this.
        config.rotary_embedding_base = float(checkpoint.rope["rope_theta"])
        # In 0.3.2 the path through torch's SDPA has no causal mask.
        config.no_sdpa = True
        model = exllamav2.ExLlamaV2(config)
        cache = getattr(exllamav2, _CACHES[kv_cache])(model, lazy=True)
        model.load_autosplit(cache)
        self.generator = ExLlamaV2DynamicGenerator(
            model,
            cache,
            exllamav2.ExLlamaV2Tokenizer(config),
            paged=has_flash_attn_with_paged,
            max_batch_size=None if has_flash_attn_with_paged else 1,
            max_sampling_threads=1,
            filter_background_eval=False,
        )

    def tokenize(self, prompt: Prompt) -> list[int]:
        text = self._template.render(prompt)
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def new_job(self, prompt: Prompt, ids: list[int]) -> Job:
        import torch
        from exllamav2.generator import ExLlamaV2DynamicJob, ExLlamaV2Sampler

        sampling = ExLlamaV2Sampler.Settings.greedy()
        if prompt.temperature and prompt.top_p != 0:
            sampling.temperature, sampling.top_k = prompt.temperature, TOP_K
            sampling.top_p = prompt.top_p or TOP_P
        return ExLlamaV2DynamicJob(
            input_ids=torch.tensor([ids]),
            max_new_tokens=reply_budget(prompt, len(ids), self._context_tokens),
            gen_settings=sampling,
            seed=prompt.seed,
            # Not the stop strings: the generator drops what it held back as the start of one,
            # and misses one that the last token completes.
            stop_conditions=list(self._end_ids),
        )

    def step(self) -> list[tuple[Job, _Step]]:
        """Advance the running jobs by a token."""
        results = [result for result in self.generator.iterate() if result["stage"] == "streaming"]
        return [(result["job"], self._read(result)) for result in results]

    def cancel(self, job: Job) -> None:
        self.generator.cancel(job)
        self._outputs.pop(job, None)

    def unload(self) -> None:
        import torch

        self.generator.model.unload()
        # Its pages and the generator refer to each other, so they would wait for the collector.
        self.generator.cache = None
        torch.cuda.empty_cache()

    def _read(self, result: dict[str, Any]) -> _Step:
        from tokenizers.decoders import DecodeStream

        job = result["job"]
        [sequence] = job.sequences
        prompt_tokens = len(sequence.input_ids)
        if job not in self._outputs:
            self._outputs[job] = _Output(DecodeStream(skip_special_tokens=True), prompt_tokens)
        output = self._outputs[job]
        ids = sequence.sequence_ids.torch()[0, output.read_to :].tolist()
        output.read_to += len(ids)
        pieces = [output.decoder.step(self._tokenizer, id) for id in ids if id not in self._end_ids]
        cached = job.cached_pages * _PAGE_TOKENS + job.cached_tokens
        usage = Usage(
            input_tokens=prompt_tokens - cached,
            cache_read_tokens=cached,
            output_tokens=output.read_to - prompt_tokens,
        )
        reason = _STOP_REASONS[result["eos_reason"]] if result["eos"] else None
        return _Step("".join(filter(None, pieces)), usage, reason)
