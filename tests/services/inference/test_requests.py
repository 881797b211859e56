"""What the service does for every model, shown with the stand-in."""

import json
from dataclasses import replace

import pytest

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    UnavailableError,
    from_json,
    to_json,
)
from ferrum.services.inference import messages, schemas

HELLO = {"role": "user", "content": "Hello there, world"}
CALL = {"role": "assistant", "tool_calls": [{"id": "1", "name": "add"}, {"id": "2", "name": "add"}]}
ADD = {"name": "add", "parameters": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}}


def whole_request(**fields):
    return from_json({"model": "stand-in", "messages": [HELLO], **fields}, pb.GenerateRequest)


def request(**fields):
    return {field.name: value for field, value in whole_request(**fields).ListFields()}


def result(id):
    return {"role": "tool", "tool_call_id": id}


async def test_a_stream_adds_up_to_the_whole_reply(ferrum):
    whole = await ferrum.inference.generate(**request(stop=["world"]))
    *pieces, last = [
        one async for one in ferrum.inference.stream_generation(**request(stop=["world"]))
    ]

    assert (whole.text, whole.tier, whole.cost) == ("[stand-in] Hello there, ", "stand-in", "0")
    assert "".join(piece.text for piece in pieces) == last.reply.text == whole.text
    assert {(piece.model, piece.tier) for piece in pieces} == {("stand-in", "stand-in")}
    assert not any(piece.HasField("reply") for piece in pieces)
    assert last.reply.stop_reason == pb.STOP_REASON_STOP_SEQUENCE


async def test_a_tool_call_goes_out_and_its_result_comes_back(direct):
    first = to_json(await direct.inference.generate(**request(tools=[ADD], required_tool="add")))
    [call] = first["tool_calls"]
    turns = [
        HELLO,
        {"role": "assistant", "tool_calls": [call]},
        result(call["id"]) | {"content": "7"},
    ]

    second = await direct.inference.generate(**request(tools=[ADD], messages=turns))

    assert (first["stop_reason"], call["arguments"]) == ("tool_use", {"n": 0})
    assert second.text == "[stand-in] 7"


async def test_a_reply_that_breaks_its_schema_is_no_reply(direct):
    def schema(**rules):
        return {"properties": {"a": {"type": "string", **rules}}, "required": ["a"]}

    reply = await direct.inference.generate(**request(output_schema=schema(enum=["x"])))

    assert json.loads(reply.text) == {"a": "x"}
    with pytest.raises(UnavailableError, match=r"doesn't fit `output_schema` \(\$\.a"):
        await direct.inference.generate(**request(output_schema=schema(pattern="^x")))
    slow = schema(const="a" * 40 + "!", pattern="^(a|a)+(?=b)\\1$")
    with pytest.raises(UnavailableError, match="output_schema"):
        await direct.inference.generate(**request(output_schema=slow))


@pytest.mark.parametrize("as_text", [True, False])
def test_a_schema_keeps_the_order_of_its_properties(as_text):
    names = ["why", "answer", "more", "also"]
    schema = {"properties": {name: {} for name in names}, "required": [] if as_text else names}

    prompt = messages.prompt(
        whole_request(output_schema=json.dumps(schema) if as_text else schema), streamed=False
    )

    assert list(prompt.schema["properties"]) == names


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": [{"role": "user"}]}, r"messages\[0\].content` is required"),
        ({"messages": [HELLO, CALL]}, "must end with the user's"),
        ({"messages": [HELLO, CALL, result("1")]}, "lacks the result of the tool call '2'"),
        ({"messages": [HELLO, CALL, HELLO]}, "comes before the result"),
        ({"messages": [HELLO, result("1")]}, "must name a call"),
        ({"tools": [ADD, ADD]}, r"tools\[1\].name"),
        ({"tools": [{"name": "a", "parameters": {"type": "array"}}]}, "must describe an object"),
        ({"tool_choice": "required"}, "there are no `tools`"),
        ({"tools": [ADD], "required_tool": "other"}, "must be one of `tools`"),
        ({"tools": [ADD], "output_schema": {}}, "beside `tools`"),
        ({"output_schema": "{"}, "is not JSON"),
        ({"output_schema": {"type": "text"}}, "is not a JSON Schema"),
        ({"output_schema": {"pattern": "("}}, "is not a JSON Schema"),
        ({"output_schema": {"items": {"$ref": "other.json"}}}, "must begin with #"),
        ({"output_schema": {"$ref": "#/$defs/gone"}}, "which it doesn't have"),
    ],
)
async def test_a_wrong_request_names_its_fault(direct, fields, words):
    with pytest.raises(InvalidArgumentError, match=words):
        await direct.inference.generate(**request(**fields))


def test_a_pattern_may_be_in_javascripts_dialect():
    schema = schemas.read({"type": "string", "pattern": r"^(?<name>\p{L}+)$"}, "tools")
    schemas.check('"Zoë"', schema)
    with pytest.raises(UnavailableError, match="doesn't fit"):
        schemas.check('"Zoë 2"', schema)


async def test_a_prompt_past_the_context_is_refused_and_can_be_counted(direct):
    long = [pb.Message(role=pb.ROLE_USER, content="word " * 9000)]

    counted = await direct.inference.count_tokens(model="stand-in", messages=long)

    assert (counted.tokens, counted.estimated) == (9001, False)
    with pytest.raises(LimitExceededError, match="9001 tokens"):
        await direct.inference.generate(model="stand-in", messages=long)


async def test_the_stand_in_is_listed_only_when_it_is_configured(direct, context):
    chosen = direct.using(replace(context, model="stand-in"))

    assert "stand-in" not in [one.name for one in (await direct.inference.list_models()).models]
    assert "stand-in" in [one.name for one in (await chosen.inference.list_models()).models]


@pytest.mark.long
async def test_texts_that_mean_the_same_have_close_vectors(embeddings, direct):
    texts = ["a small cat", "a kitten", "quarterly tax returns", "word " * 400]

    reply = await direct.inference.embed(texts=texts)

    cat, kitten, tax, _ = (one.values for one in reply.embeddings)
    near, far, own = (sum(map(float.__mul__, cat, other)) for other in (kitten, tax, cat))
    assert (near > far + 0.3, own) == (True, pytest.approx(1, abs=1e-4))
    assert [one.truncated for one in reply.embeddings] == [False, False, False, True]
    with pytest.raises(InvalidArgumentError, match="the only local model that embeds"):
        await direct.inference.embed(model="a/b", texts=["a"])
