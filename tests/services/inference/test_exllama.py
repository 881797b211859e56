"""The GPU tier's streaming and cancelling, on a scripted stand-in for ExLlamaV2's generator."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ferrum.client.errors import PreconditionError, UnavailableError
from ferrum.services.inference import exllama
from ferrum.services.inference.chat_template import ChatTemplate
from ferrum.services.inference.engine import Prompt, StopReason, Turn, Usage
from tests.services.inference import tiny_checkpoint

END = len(tiny_checkpoint.TOKENS) - 1


@dataclass(eq=False)
class Job:
    """It repeats its prompt."""

    prompt: list
    written: int = 0
    cached_pages = 0
    cached_tokens = 1

    @property
    def sequences(self):
        ids = np.array([self.prompt + [*self.prompt, END][: self.written]])
        sequence_ids = SimpleNamespace(torch=lambda: ids)
        return [SimpleNamespace(input_ids=self.prompt, sequence_ids=sequence_ids)]


class Generator:
    def __init__(self):
        self.jobs = set()
        self.enqueue, self.cancel = self.jobs.add, self.jobs.discard

    def iterate(self):
        for job in list(self.jobs):
            job.written += 1
            if ended := job.written > len(job.prompt):
                self.cancel(job)
            yield {"job": job, "stage": "streaming", "eos": ended, "eos_reason": "stop_token"}


class Model(exllama._Model):
    def __init__(self):
        vocabulary = {token: id for id, token in enumerate(tiny_checkpoint.TOKENS)}
        self._tokenizer = Tokenizer(models.BPE(vocabulary, []))
        self._tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self._tokenizer.decoder = decoders.ByteLevel()
        self._template = ChatTemplate("{{ messages[0].content }}", bos_token="", eos_token="")
        self._end_ids, self._outputs, self.generator = {END}, {}, Generator()

    def new_job(self, prompt, ids):
        return Job(ids)

    def unload(self):
        assert not self.generator.jobs
        assert not self._outputs


@pytest.fixture
async def engine():
    async with aclosing(exllama.ExLlamaEngine(Model(), ThreadPoolExecutor(1))) as engine:
        yield engine


async def events(engine, text, **options):
    prompt = Prompt(turns=(Turn("user", text),), max_tokens=99, streamed=True, **options)
    return [event async for event in engine.generate(prompt)]


async def test_overlapping_jobs_stream_whole_characters_until_they_end_or_are_stopped(engine):
    whole, stopped = await asyncio.gather(
        events(engine, "é ✓"), events(engine, "abc" + "d" * 200, stop=("cd",))
    )
    assert [event for event in whole if isinstance(event, str)] == ["é", " ", "✓"]
    assert whole[-1].stop_reason is StopReason.END_TURN
    assert whole[-1].usage == Usage(input_tokens=5, cache_read_tokens=1, output_tokens=7)
    assert (stopped[-1].text, stopped[-1].usage.output_tokens) == ("ab", 4)


async def test_a_fault_fails_the_call_and_retires_the_engine(engine):
    engine._model.generator.iterate = None
    with pytest.raises(UnavailableError, match="ExLlamaV2 failed"):
        await events(engine, "a")
    assert not engine.alive


async def test_a_schema_is_refused(engine):
    with pytest.raises(PreconditionError, match="tools or a schema"):
        await events(engine, "a", schema={})
