"""Real generation on the CPU. It downloads 270 MB once, and is skipped if the hub refuses."""

import asyncio
import gc
import json
from contextlib import aclosing

import pytest

from ferrum.api.common.v1.value_pb2 import Value
from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from ferrum.services.inference import exllama
from ferrum.services.inference.llama_cpp import LlamaCppEngine
from tests.services.inference.helpers import pull, user
from tests.services.knowledge.support import Library
from tests.support import eventually, served_model, write_files

pytestmark = pytest.mark.long

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITAL = "What is the capital of France?"
COUNTING = "Continue: " + ", ".join(map(str, range(1, 30)))


@pytest.fixture(scope="module")
async def dispatcher(tmp_path_factory):
    """One for the module, so that the model is converted and loaded once."""
    folder = tmp_path_factory.mktemp("real").resolve()
    settings = Settings(
        home=folder / "data", model=MODEL, model_cache=folder / "models", embedding_model="none"
    )
    dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
    async with aclosing(dispatcher):
        yield dispatcher


@pytest.fixture(autouse=True)
async def pulled(direct, monkeypatch):
    monkeypatch.setattr(exllama, "installed", lambda: False)
    with served_model():
        await pull(direct, MODEL)


async def test_the_default_model_answers_repeats_itself_from_the_cache_and_stops_where_told(direct):
    first = await direct.inference.generate(messages=user(CAPITAL))
    assert "Paris" in first.text
    assert (first.status, first.stop_reason) == (pb.STATUS_DONE, pb.STOP_REASON_END_TURN)
    assert (first.model, first.tier) == (MODEL, "llama.cpp")
    # The number that the model's own tokenizer gives.
    assert first.usage.input_tokens + first.usage.cache_read_tokens == 37

    again = await direct.inference.generate(messages=user(CAPITAL))
    assert again.text == first.text
    assert (again.usage.cache_read_tokens, again.usage.input_tokens) == (36, 1)

    stopped = await direct.inference.generate(messages=user(CAPITAL), stop=["zzz", "Paris"])
    assert stopped.text == first.text.partition("Paris")[0]
    assert stopped.stop_reason == pb.STOP_REASON_STOP_SEQUENCE

    short = await direct.inference.generate(messages=user(CAPITAL), max_tokens=2)
    assert (short.text, short.stop_reason) == ("The capital", pb.STOP_REASON_MAX_TOKENS)


@pytest.mark.parametrize("on_each_channel", ["grpc"], indirect=True)
async def test_a_caller_that_leaves_stops_its_generation(ferrum):
    await ferrum.inference.count_tokens(messages=user(CAPITAL))  # which loads the model
    [engine] = [it for it in gc.get_objects() if type(it) is LlamaCppEngine and it.alive]

    async def busy():
        return [slot for slot in await engine._server.call("/slots") if slot["is_processing"]]

    # The prompt has over 6,000 tokens, and the server stops long before it has read them.
    call = asyncio.ensure_future(ferrum.inference.generate(messages=user(COUNTING * 60)))
    await eventually(busy)
    call.cancel()

    async def stopped():
        slots = await engine._server.call("/slots")
        idle = not any(slot["is_processing"] for slot in slots)
        return idle and max(slot.get("n_prompt_tokens", 0) for slot in slots)

    assert await eventually(stopped) < 6000
    assert "Paris" in (await ferrum.inference.generate(messages=user(CAPITAL), max_tokens=8)).text


async def test_a_call_and_its_result_extend_the_cached_conversation(direct):
    parameters = {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    tools = [pb.Tool(name="weather", parameters=Value(string_value=json.dumps(parameters)))]
    question = user("What is the weather in Rome?")
    called = await direct.inference.generate(
        messages=question, tools=tools, tool_choice=pb.TOOL_CHOICE_REQUIRED
    )
    [call] = called.tool_calls
    assert (called.text, called.stop_reason, call.name) == ("", pb.STOP_REASON_TOOL_USE, "weather")
    answered = await direct.inference.generate(
        messages=[
            *question,
            pb.Message(role=pb.ROLE_ASSISTANT, tool_calls=[call]),
            pb.Message(role=pb.ROLE_TOOL, tool_call_id=call.id, content="It is 31 degrees."),
        ],
        tools=tools,
        tool_choice=pb.TOOL_CHOICE_NONE,
        max_tokens=50,
    )
    assert "31" in answered.text
    assert answered.usage.cache_read_tokens > called.usage.input_tokens


async def test_the_library_gets_a_cited_answer_from_it(direct, workspace):
    fact = "The relief valve opens at a pressure of 3 bar."
    write_files(workspace, {"boiler.md": fact, "garden.md": "Tulips are planted in October."})
    library = Library(direct.knowledge)
    await library.add()
    answer = await library.ask("At what pressure does the relief valve open?")
    assert "3 bar" in answer.text, answer
    assert answer.citations[0].text == fact
