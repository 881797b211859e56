"""The GPU tier on a real GPU. Without one, and without the gpu extra, all of it is skipped."""

import asyncio
import contextlib
import importlib.util
import json
import random
import shutil
import string

import pytest

from ferrum.client.errors import LimitExceededError, PreconditionError, UnavailableError
from ferrum.core.settings import Settings
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.engine import Prompt, StopReason, Turn
from ferrum.services.inference.exllama import ExLlamaEngine
from ferrum.services.inference.library import Library
from ferrum.services.inference.local import LocalModels
from ferrum.services.inference.names import FolderModel

if not all(map(importlib.util.find_spec, ("exllamav2", "torch", "transformers"))):
    pytest.skip("needs a CUDA GPU, the gpu extra and transformers", allow_module_level=True)

import torch

if not torch.cuda.is_available():
    pytest.skip("needs a CUDA GPU", allow_module_level=True)

from tests.services.inference import tiny_llama

# ExLlamaV2 leaves files open, and uses parts of torch that are on their way out.
pytestmark = pytest.mark.filterwarnings("default")

WORDS = ["ferrum", "planet", "zigzag", "quartz", "abcdef", "wizard", "oxygen", "jumble"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-llama")
    tiny_llama.train(folder)
    return Checkpoint(folder)


@pytest.fixture(scope="module")
def reference(checkpoint):
    return tiny_llama.Reference(checkpoint.folder)


@pytest.fixture
async def engine(checkpoint):
    async with contextlib.aclosing(await ExLlamaEngine.load(checkpoint)) as engine:
        yield engine


def ask(text, max_tokens=20, **options):
    return Prompt(turns=(Turn("user", text),), max_tokens=max_tokens, **options)


async def answer(engine, *request):
    return [event async for event in engine.generate(*request)][-1]


async def until_generating(engine):
    async with asyncio.timeout(30):
        while not (jobs := [job for job in engine._running if job.new_tokens]):
            await asyncio.sleep(0.001)
    return jobs[0]


async def test_a_llama_is_given_to_this_tier_unconverted(checkpoint, tmp_path):
    settings = Settings(home=tmp_path, model_cache=tmp_path)
    async with contextlib.aclosing(LocalModels(settings, Library(settings))) as models:
        reply = await answer(models, FolderModel(checkpoint.folder), ask("ferrum"))
    assert (reply.tier, reply.text) == ("exllamav2", "murref ✓")
    assert list(tmp_path.iterdir()) == []


async def test_greedy_replies_equal_those_of_transformers(checkpoint, reference):
    prompts = [ask(word) for word in WORDS]
    # The longest is read in two chunks.
    prompts += [ask("ferrum", system="." * length) for length in (5, 300, 2500)]
    async with contextlib.aclosing(await ExLlamaEngine.load(checkpoint)) as engine:
        for prompt in prompts:
            reply = await answer(engine, prompt)
            assert reply.text == reference.greedy(prompt)[0] == f"{prompt.turns[0].content[::-1]} ✓"
            assert reply.stop_reason is StopReason.END_TURN
            assert reply.usage.input_tokens + reply.usage.cache_read_tokens == len(
                reference.prompt_ids(prompt)
            )
            assert reply.usage.output_tokens == len(reply.text.encode()) + 1


async def test_replies_to_unfamiliar_prompts_equal_those_of_transformers(checkpoint, reference):
    # Here the model is unsure, so a slip in masks or positions shows. Near ties are left out.
    chance = random.Random(0)
    texts = ["".join(chance.choices(string.ascii_lowercase + " .12", k=n)) for n in range(1, 100)]
    expected = {text: reference.greedy(ask(text, 6)) for text in texts}
    clear = {text: reply for text, (reply, lead) in expected.items() if lead > 0.1}
    assert len(clear) >= 30
    async with contextlib.aclosing(await ExLlamaEngine.load(checkpoint)) as engine:
        assert {text: (await answer(engine, ask(text, 6))).text for text in clear} == clear


@pytest.mark.parametrize(
    ("prompt", "text", "reason"),
    [
        (ask("count", stop=("78", "456")), "0123", StopReason.STOP_SEQUENCE),
        (ask("count", 6, stop=("45",)), "0123", StopReason.STOP_SEQUENCE),
        (ask("count", 5, stop=("45",)), "01234", StopReason.MAX_TOKENS),
        (ask("count", 1), "0", StopReason.MAX_TOKENS),
        (ask("ferrum", stop=("✓",)), "murref ", StopReason.STOP_SEQUENCE),
        (ask("ferrum", stop=(" ✓ and more",)), "murref ✓", StopReason.END_TURN),
    ],
)
async def test_a_reply_stops_where_it_is_told_to(engine, prompt, text, reason):
    reply = await answer(engine, prompt)
    assert (reply.text, reply.stop_reason) == (text, reason)


async def test_a_stream_is_made_of_whole_characters(engine):
    events = [event async for event in engine.generate(ask("ferrum", streamed=True))]
    assert [event for event in events if isinstance(event, str)] == list("murref ✓")
    usage = events[-1].usage
    assert await engine.count_tokens(ask("ferrum")) == usage.input_tokens + usage.cache_read_tokens


@pytest.mark.parametrize("kv_cache", ["q8_0", "q4_0"])
async def test_a_quantized_cache_takes_less_memory(checkpoint, engine, kv_cache):
    async with contextlib.aclosing(await ExLlamaEngine.load(checkpoint, kv_cache)) as other:
        assert (await answer(other, ask("count", 3))).usage.output_tokens == 3
        small, whole = (sum(it._model.generator.cache.footprint()) for it in (other, engine))
    assert small < whole


async def test_a_shared_prefix_is_read_from_the_cache(engine):
    first = await answer(engine, ask("ferrum", system="." * 600))
    second = await answer(engine, ask("planet", system="." * 600))
    assert first.usage.cache_read_tokens == 0
    assert second.usage.cache_read_tokens >= 600
    assert second.text == "tenalp ✓"


async def test_a_seed_repeats_a_sample(engine):
    async def sample(seed):
        return (await answer(engine, ask("?", temperature=2, seed=seed))).text

    samples = [await sample(seed) for seed in range(3)]
    assert len(set(samples)) > 1
    assert [await sample(seed) for seed in range(3)] == samples


@pytest.mark.parametrize("top_p", [0, 0.001])
async def test_a_small_top_p_leaves_only_the_likeliest_token(engine, top_p):
    async def samples(**options):
        prompts = (ask("?", temperature=2, seed=seed, **options) for seed in range(5))
        return {(await answer(engine, prompt)).text for prompt in prompts}

    assert len(await samples(top_p=1)) > 1
    assert await samples(top_p=top_p) == {(await answer(engine, ask("?"))).text}


async def test_the_same_weights_as_a_mistral_answer_as_in_transformers(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint.folder, tmp_path / "mistral")
    mistral = {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
    config = checkpoint.config | mistral | {"sliding_window": None}
    (folder / "config.json").write_text(json.dumps(config))
    reference = tiny_llama.Reference(folder)
    async with contextlib.aclosing(await ExLlamaEngine.load(Checkpoint(folder))) as engine:
        for word in WORDS:
            prompt = ask(word, system="." * 300)
            assert (await answer(engine, prompt)).text == reference.greedy(prompt)[0]


async def test_concurrent_requests_each_get_their_own_reply(engine):
    replies = await asyncio.gather(*(answer(engine, ask(word)) for word in WORDS))
    assert [reply.text for reply in replies] == [f"{word[::-1]} ✓" for word in WORDS]


async def test_cancelling_stops_a_running_job_and_a_queued_one(engine):
    running = asyncio.create_task(answer(engine, ask("count", 2900)))
    job = await until_generating(engine)
    queued = asyncio.create_task(answer(engine, ask("count", 2900)))
    bystander = asyncio.create_task(answer(engine, ask("ferrum")))
    while len(engine._running) < 3:
        await asyncio.sleep(0.001)
    queued.cancel()
    running.cancel()
    assert (await bystander).text == "murref ✓"
    assert not job.is_finished
    assert engine._model.generator.num_remaining_jobs() == 0


async def test_a_prompt_past_the_context_is_refused(engine):
    with pytest.raises(LimitExceededError, match=f"holds {tiny_llama.CONTEXT}"):
        await answer(engine, ask("x" * tiny_llama.CONTEXT))
    assert (await answer(engine, ask("ferrum"))).text == "murref ✓"


async def test_a_reply_ends_where_the_context_does(engine):
    reply = await answer(engine, ask("ferrum", 100, system="." * (tiny_llama.CONTEXT - 17)))
    assert reply.stop_reason is StopReason.MAX_TOKENS
    assert reply.usage.input_tokens + reply.usage.output_tokens == tiny_llama.CONTEXT


async def test_a_fault_in_the_generator_fails_the_call_and_retires_the_engine(engine):
    call = asyncio.create_task(answer(engine, ask("count", 2900)))
    await until_generating(engine)
    engine._model.generator.logits_pinned = None
    with pytest.raises(UnavailableError, match="ExLlamaV2 failed"):
        await call
    assert not engine.alive


async def test_closing_frees_the_gpu(checkpoint):
    async def memory_while_loaded():
        async with contextlib.aclosing(await ExLlamaEngine.load(checkpoint)) as engine:
            await answer(engine, ask("ferrum"))
            return torch.cuda.memory_allocated()

    await memory_while_loaded()
    before = torch.cuda.memory_allocated()
    loaded = await memory_while_loaded()
    assert torch.cuda.memory_allocated() - before < (loaded - before) / 10


async def test_weights_that_are_cut_off_fail_to_load(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint.folder, tmp_path / "copy")
    (folder / "model.safetensors").write_bytes(b"\0" * 4)
    with pytest.raises(PreconditionError, match="couldn't load"):
        await ExLlamaEngine.load(Checkpoint(folder))
