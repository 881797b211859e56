"""Real generation on the CPU. It downloads 270 MB once, and is skipped if the hub refuses."""

import asyncio
import dataclasses
import gc
import json

import pytest

from ferrum.api.common.v1.value_pb2 import Value
from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.services.inference.llama_cpp import LlamaCppEngine
from tests.services.inference.helpers import pull, user
from tests.support import eventually, served_model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITAL = "What is the capital of France?"
COUNTING = "Continue: " + ", ".join(map(str, range(1, 30)))


@pytest.fixture(scope="module")
def model_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture
def settings(settings, model_cache):
    return dataclasses.replace(settings, model=MODEL, model_cache=model_cache)


@pytest.fixture(autouse=True)
async def pulled(direct):
    with served_model():
        await pull(direct, MODEL)


async def test_the_default_model_answers_and_repeats_itself_from_the_cache(ferrum):
    first = await ferrum.inference.generate(messages=user(CAPITAL))
    assert "Paris" in first.text
    assert (first.status, first.stop_reason) == (pb.STATUS_DONE, pb.STOP_REASON_END_TURN)
    assert (first.model, first.tier, first.usage.cache_read_tokens) == (MODEL, "llama.cpp", 0)
    # The number that the model's own tokenizer gives.
    assert first.usage.input_tokens == 37

    again = await ferrum.inference.generate(messages=user(CAPITAL))
    assert again.text == first.text
    assert (again.usage.cache_read_tokens, again.usage.input_tokens) == (36, 1)


async def test_a_reply_stops_where_it_is_told_to(direct):
    whole = await direct.inference.generate(messages=user(CAPITAL))
    stopped = await direct.inference.generate(messages=user(CAPITAL), stop=["zzz", "Paris"])
    assert stopped.text == whole.text.partition("Paris")[0]
    assert stopped.stop_reason == pb.STOP_REASON_STOP_SEQUENCE
    short = await direct.inference.generate(messages=user(CAPITAL), max_tokens=2)
    assert (short.text, short.stop_reason) == ("The capital", pb.STOP_REASON_MAX_TOKENS)


async def test_the_system_text_and_earlier_turns_reach_the_model(direct):
    earlier = [
        *user("My cat is called Zorblax."),
        pb.Message(role=pb.ROLE_ASSISTANT, content="OK."),
    ]
    cat, dog = await asyncio.gather(
        direct.inference.generate(
            messages=[*earlier, *user("What is my cat called?")], max_tokens=20
        ),
        direct.inference.generate(
            system="Your name is Quuxley.", messages=user("What is your name?"), max_tokens=20
        ),
    )
    assert "Zorblax" in cat.text
    assert "Quuxley" in dog.text


async def test_a_caller_that_leaves_stops_its_generation(ferrum):
    await ferrum.inference.generate(messages=user(CAPITAL), max_tokens=1)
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
    assert "Paris" in (await ferrum.inference.generate(messages=user(CAPITAL))).text


async def test_a_stream_is_made_of_whole_characters(direct):
    text = "😀 naïve 漢字 🦀"
    stream = direct.inference.stream_generation(
        messages=user("Hi"), output_schema=Value(string_value=json.dumps({"const": text}))
    )
    pieces = [piece async for piece in stream]
    assert "".join(piece.text for piece in pieces) == pieces[-1].reply.text
    assert json.loads(pieces[-1].reply.text) == text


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
