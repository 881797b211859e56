"""Batching and grammars, with a model of random weights: only a grammar makes it write JSON."""

import asyncio
import dataclasses
import json
import logging
from contextlib import aclosing
from pathlib import Path

import pytest

from ferrum.client.errors import PreconditionError, UnavailableError
from ferrum.services.inference import library, llama_cpp
from ferrum.services.inference.engine import Prompt, StopReason, Tool, Turn, Usage
from ferrum.services.inference.library import Library
from ferrum.services.inference.local import SLOTS, LocalModels
from ferrum.services.inference.names import FolderModel
from tests.services.inference import tiny_checkpoint
from tests.services.inference.helpers import workers
from tests.support import eventually, write_files

ENDLESS = 30_000
"""Each token costs more than the last, so no test waits long enough for so many."""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long") / "model"
    write_files(folder, tiny_checkpoint.files(max_position_embeddings=32_768))
    return FolderModel(folder)


@pytest.fixture
def models_with(settings, model):
    def make(**changes):
        changed = dataclasses.replace(settings, model_cache=model.path.parent, **changes)
        return aclosing(LocalModels(changed, Library(changed)))

    return make


@pytest.fixture
async def models(models_with):
    async with models_with() as models:
        yield models


def ask(text="a", max_tokens=5, **options):
    return Prompt(turns=(Turn("user", text),), max_tokens=max_tokens, **options)


async def answer(models, model, prompt):
    return [event async for event in models.generate(model, prompt)][-1]


async def until_writing(events):
    while not (isinstance(event := await anext(events), Usage) and event.output_tokens):
        pass
    return event


async def busy_slots(models):
    return sum(slot["is_processing"] for slot in await models._engine._server.call("/slots"))


@pytest.mark.long
async def test_requests_share_a_batch_and_each_stops_when_it_is_left(models, model, monkeypatch):
    monkeypatch.setattr(library, "MAX_LOCAL_CONTEXT", 32_768)
    monkeypatch.setattr(llama_cpp, "MAX_LOCAL_CONTEXT", SLOTS * 32_768)
    await answer(models, model, ask())
    streams = [models.generate(model, ask(str(n), ENDLESS, streamed=True)) for n in range(SLOTS)]
    for usage in await asyncio.gather(*map(until_writing, streams)):
        assert usage.input_tokens + usage.cache_read_tokens == 1
        assert usage.output_tokens < ENDLESS
    assert await busy_slots(models) == SLOTS
    with pytest.raises(PreconditionError, match="is answering"):
        await models.unload(model)
    for stream in streams:
        await stream.aclose()
    await answer(models, model, ask())
    slots = await models._engine._server.call("/slots")
    assert not any(slot["is_processing"] for slot in slots)
    assert all(slot["next_token"][0]["n_decoded"] < ENDLESS for slot in slots)


@pytest.mark.long
async def test_long_prompts_take_turns_and_each_stays_cached(models, model, monkeypatch):
    monkeypatch.setattr(llama_cpp, "MAX_LOCAL_CONTEXT", 1024)
    # Like real ones, they start alike.
    prompts = [ask("<" + letter * 600) for letter in "xyz"]
    for reply in await asyncio.gather(*(answer(models, model, it) for it in prompts)):
        assert (reply.usage.input_tokens >= 600, reply.usage.output_tokens) == (True, 5)
    for prompt in prompts:
        assert (await answer(models, model, prompt)).usage.cache_read_tokens == 600


@pytest.mark.long
async def test_a_stop_string_ends_the_work_and_the_cache_stays_of_use(models, model):
    options = {"temperature": 2, "seed": 1, "schema": {"type": "string", "pattern": "^[a-z]{40}$"}}
    whole = await answer(models, model, ask("x" * 100, 50, **options))
    stop = whole.text[20:]
    cut = await answer(models, model, ask("x" * 100, 30, stop=(stop,), **options))
    assert (cut.text, cut.stop_reason) == (whole.text[:30], StopReason.MAX_TOKENS)

    first = (await answer(models, model, ask("x" * 100, 1))).text
    stopped = await answer(models, model, ask("x" * 100, 8000, stop=(first,)))
    assert (stopped.text, stopped.usage.output_tokens) == ("", 1)
    assert (await answer(models, model, ask("x" * 100 + "y"))).usage.cache_read_tokens == 100
    assert await busy_slots(models) == 0


async def test_grammars_hold_the_model_to_schemas_and_tools(models, model):
    def one(schema, **more):
        return {"properties": {"it": schema}, "required": ["it"], **more}

    async def reply(**options):
        return await answer(models, model, ask(max_tokens=80, **options))

    pair = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}
    assert [*map(type, json.loads((await reply(schema=pair)).text))] == [bool, bool]

    tools = (
        Tool("bare", "", {"properties": {}}),
        Tool("refers", "", one({"$ref": "#/$defs/a"}, **{"$defs": {"a": {"const": "é"}}})),
        Tool("looks_ahead", "", one({"enum": ["ok"], "pattern": "^(?!no)"})),
        Tool("impossible", "", one({"const": 1, "not": {"const": 1}})),
    )
    for name, arguments in [("bare", {}), ("refers", {"it": "é"}), ("looks_ahead", {"it": "ok"})]:
        called = await reply(tools=tools, tool_choice="required", required_tool=name)
        assert (called.text, called.stop_reason) == ("", StopReason.TOOL_USE)
        assert [(call.name, call.arguments) for call in called.tool_calls] == [(name, arguments)]
    assert (await reply(tools=tools[:2], tool_choice="required")).tool_calls
    assert not (await reply(tools=tools[:2], tool_choice="none")).tool_calls
    with pytest.raises(UnavailableError, match="schema of impossible"):
        await reply(tools=tools, required_tool="impossible")


@pytest.mark.long
async def test_top_p_narrows_the_sample(models, model):
    async def texts(**options):
        prompts = [ask(max_tokens=30, temperature=2, seed=seed, **options) for seed in range(4)]
        replies = await asyncio.gather(*(answer(models, model, prompt) for prompt in prompts))
        return {reply.text for reply in replies}

    assert len(await texts(top_p=1)) > len(await texts(top_p=0)) == 1


@pytest.mark.long
async def test_a_model_unloads_when_idle_or_told_to(models_with, model):
    async with models_with(model_idle_seconds=0.2, kv_cache="q8_0") as models:
        async with aclosing(models.generate(model, ask())) as events:
            await anext(events)
            assert models.loaded(model)
        await eventually(lambda: not workers("llama_server"))
        assert not models.loaded(model)
        assert await models.count_tokens(model, ask("aé")) == 3
        await models.unload(model)
        assert not workers("llama_server")


async def test_counting_never_pulls(models, tiny):
    with pytest.raises(PreconditionError, match="ferrum model pull"):
        await models.count_tokens(FolderModel(Path(tiny)), ask())


@pytest.mark.long
async def test_heads_too_small_to_quantize_get_an_f16_cache(models_with, tmp_path, caplog):
    write_files(tmp_path / "m", tiny_checkpoint.files(num_attention_heads=4, num_key_value_heads=2))
    async with models_with(kv_cache="q4_0") as models:
        with caplog.at_level(logging.WARNING):
            assert (await answer(models, FolderModel(tmp_path / "m"), ask())).usage.output_tokens
    assert "runs with an f16 cache" in caplog.text
