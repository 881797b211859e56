"""The GPU tier: ExLlamaV2's dynamic generator, driven from one worker thread."""

import asyncio
import importlib.util
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from ferrum.client.errors import PreconditionError, UnavailableError
from ferrum.services.inference.chat_template import ChatTemplate
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.engine import TOP_K, TOP_P, Prompt, Reply, StopReason, reply_budget

T = TypeVar("T")
Job = Any

TIER = "exllamav2"

_PAGE_TOKENS = 256
# ExLlamaV2 loads an architecture that it doesn't know as Llama, and then answers wrongly.
_ARCHITECTURES = ("LlamaForCausalLM",)


def installed() -> bool:
    """Whether the gpu extra is there. It imports none of it."""
    return all(map(importlib.util.find_spec, ("exllamav2", "torch", "tokenizers")))


def obstacle(checkpoint: Checkpoint) -> str | None:
    """Why this tier can't run the model here, or None if it can. It imports torch."""
    if checkpoint.architecture not in _ARCHITECTURES:
        return f"ExLlamaV2 isn't known to run {checkpoint.architecture} correctly"
    if checkpoint.rope["rope_type"] != "default" and not checkpoint.config.get("rope_scaling"):
        return "ExLlamaV2 would ignore the scaling in the model's rope_parameters"
    try:
        import torch
    except (ImportError, OSError) as error:
        return f"torch can't be imported: {error}"
    return None if torch.cuda.is_available() else "torch finds no CUDA device"


class ExLlamaEngine:
    """Hands jobs to the worker thread, and steps the generator there while any is unfinished."""

    def __init__(self, model: "_Model", worker: ThreadPoolExecutor) -> None:
        self.alive = True
        self._model = model
        self._worker = worker
        self._replies: dict[Job, asyncio.Future[Reply]] = {}
        self._stepper: asyncio.Task[None] | None = None

    @classmethod
    async def load(cls, checkpoint: Checkpoint) -> Self:
        """Load the model. Raises PreconditionError if the kernels don't build or it doesn't fit."""
        worker = ThreadPoolExecutor(1, thread_name_prefix=TIER)
        try:
            return cls(await asyncio.wrap_future(worker.submit(_Model, checkpoint)), worker)
        except BaseException as error:
            worker.shutdown(wait=False)
            # ExLlamaV2 has no exceptions of its own: it asserts, or lets torch's through.
            if isinstance(error, Exception):
                raise PreconditionError(f"ExLlamaV2 couldn't load the model: {error}") from error
            raise

    async def generate(self, prompt: Prompt) -> Reply:
        job = await self._on_worker(self._model.new_job, prompt)
        self._replies[job] = asyncio.get_running_loop().create_future()
        try:
            await self._on_worker(self._model.generator.enqueue, job)
            if self._stepper is None or self._stepper.done():
                self._stepper = asyncio.create_task(self._step())
            return await self._replies[job]
        finally:
            del self._replies[job]
            self._worker.submit(self._model.generator.cancel, job)

    async def aclose(self) -> None:
        if self._stepper:
            await self._stepper
        await self._on_worker(self._model.unload)
        self._worker.shutdown()

    async def _step(self) -> None:
        while waiting := [reply for reply in self._replies.values() if not reply.done()]:
            try:
                finished = await self._on_worker(self._model.step)
            except Exception as error:
                self.alive = False
                for future in waiting:
                    if not future.done():
                        future.set_exception(UnavailableError(f"ExLlamaV2 failed: {error!r}"))
                continue
            for job, reply in finished:
                if job in self._replies and not self._replies[job].done():
                    self._replies[job].set_result(reply)

    async def _on_worker(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self._worker.submit(function, *arguments))


class _Model:
    """All that touches ExLlamaV2, which isn't thread-safe: only the worker thread calls it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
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

        config = exllamav2.ExLlamaV2Config(str(checkpoint.folder))
        config.max_seq_len = math.ceil(self._context_tokens / _PAGE_TOKENS) * _PAGE_TOKENS
        # It doesn't look under rope_parameters, where transformers 5 saves this.
        config.rotary_embedding_base = float(checkpoint.rope["rope_theta"])
        # In 0.3.2 the path through torch's SDPA has no causal mask.
        config.no_sdpa = True
        model = exllamav2.ExLlamaV2(config)
        # On this path its quantised caches change most replies of which the model is unsure.
        cache = exllamav2.ExLlamaV2Cache(model, lazy=True)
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

    def new_job(self, prompt: Prompt) -> Job:
        import torch
        from exllamav2.generator import ExLlamaV2DynamicJob, ExLlamaV2Sampler

        ids = self._tokenizer.encode(self._template.render(prompt), add_special_tokens=False).ids
        sampling = ExLlamaV2Sampler.Settings.greedy()
        if prompt.temperature:
            sampling.temperature, sampling.top_k, sampling.top_p = prompt.temperature, TOP_K, TOP_P
        return ExLlamaV2DynamicJob(
            input_ids=torch.tensor([ids]),
            max_new_tokens=reply_budget(prompt, len(ids), self._context_tokens),
            gen_settings=sampling,
            seed=prompt.seed,
            stop_conditions=[*self._end_ids, *prompt.stop],
        )

    def step(self) -> list[tuple[Job, Reply]]:
        """Advance the running jobs by a token, and return those that ended."""
        return [(end["job"], self._reply(end)) for end in self.generator.iterate() if end["eos"]]

    def unload(self) -> None:
        import torch

        self.generator.model.unload()
        # Its pages and the generator refer to each other, so they would wait for the collector.
        self.generator.cache = None
        torch.cuda.empty_cache()

    def _reply(self, end: dict[str, Any]) -> Reply:
        # The generator's own text drops what it held back as the start of a stop string, and
        # misses a stop string that the last token completes.
        job = end["job"]
        ids = job.sequences[0].sequence_ids.torch()[0, end["prompt_tokens"] :].tolist()
        ended = end["eos_reason"] == "stop_token"
        text = self._tokenizer.decode(ids[:-1] if ended else ids)
        reason = StopReason.END_TURN if ended else StopReason.MAX_TOKENS
        if stops := [text.index(stop) for stop in job.stop_strings if stop in text]:
            text, reason = text[: min(stops)], StopReason.STOP_SEQUENCE
        return Reply(
            text=text,
            tier=TIER,
            stop_reason=reason,
            input_tokens=end["prompt_tokens"] - end["cached_tokens"],
            cache_read_tokens=end["cached_tokens"],
            output_tokens=end["new_tokens"],
        )
