"""The official `openai` client against `ferrum serve`'s routes."""

import asyncio
import json
from dataclasses import replace

import numpy as np
import openai
import pydantic
import pytest
from jsonschema import validate

from ferrum.api.metering.v1 import metering_pb2
from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE
from tests.host_mock import HANG, Failure, in_turn
from tests.openai_mock import OVERLOADED, OpenAiMock, chunks

HELLO = [{"role": "user", "content": "Hello there"}]
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = {"type": "function", "function": {"name": "read", "parameters": PATH}}


@pytest.fixture
def host():
    with OpenAiMock(lambda body: "from afar") as mock:
        yield mock


@pytest.fixture
def server_context(context, host):
    """Its patience would make every generation answer `running`."""
    return replace(
        context,
        model="stand-in",
        routing={"FERRUM_ROUTE_CODE": "openai/coder"},
        providers={"OPENAI_BASE_URL": f"{host.url}/v1"},
        patience=0.001,
    )


@pytest.fixture
async def client(doors):
    async with openai.AsyncOpenAI(
        base_url=f"{doors.url}/v1", api_key=doors.token, max_retries=0
    ) as client:
        yield client


@pytest.fixture
def operator(dispatcher, context):
    return Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR})))


def chat(client, model="default", messages=HELLO, **options):
    return client.chat.completions.create(model=model, messages=messages, **options)


async def test_a_reply_is_the_same_whole_and_streamed_and_is_charged_to_its_user(
    client, doors, operator
):
    whole = await chat(client, user="ada", n=1, stop=None, store=False)
    assert whole.choices[0].message.content == "[stand-in] Hello there"
    assert (whole.model, whole.tier) == ("stand-in", "stand-in")
    assert (whole.choices[0].finish_reason, whole.usage.total_tokens) == ("stop", 5)
    [row] = (await operator.metering.list_usage()).rows
    assert row.labels.agent == "ada"

    stream = await chat(client, stream=True, stream_options={"include_usage": True})
    *pieces, last = [chunk async for chunk in stream]
    texts = [chunk.choices[0].delta.content for chunk in pieces]
    assert texts == ["", "[stand-in]", " Hello", " there", None]
    assert (pieces[-1].choices[0].finish_reason, last.usage) == ("stop", whole.usage)
    assert len({(chunk.id, chunk.model, chunk.tier) for chunk in (*pieces, last)}) == 1

    body = {"model": "stand-in", "messages": HELLO, "stream": True, "max_tokens": 1}
    raw = (await doors.http.post("/v1/chat/completions", json=body)).text
    assert raw.endswith('"finish_reason": "length"}]}\n\ndata: [DONE]\n\n')


async def test_a_purpose_picks_its_route_and_the_parameters_reach_the_host(client, host):
    messages = [
        {"role": "system", "content": "One."},
        {"role": "developer", "content": [{"type": "text", "text": "Two."}]},
        {"role": "assistant", "content": ""},
        {"role": "user", "content": [{"type": "text", "text": t} for t in "ab"], "name": "n"},
    ]
    options = {"stop": "!", "seed": -1, "temperature": 0.5, "top_p": 0.25}
    reply = await chat(client, "code", messages, max_completion_tokens=7, **options)
    assert (reply.model, reply.tier) == ("openai/gpt-mock", "openai")
    sent = host.requests[0].body
    assert sent["messages"] == [
        {"role": "system", "content": "One.\n\nTwo."},
        {"role": "user", "content": "a\nb"},
    ]
    wanted = {"model": "coder", "max_tokens": 7, "stop": ["!"], "seed": 2**31 - 1}
    assert sent.items() >= (options | wanted).items()


async def test_a_system_message_alone_is_answered(client, host):
    await chat(client, "code", [{"role": "system", "content": "Name a colour."}])
    assert host.requests[0].body["messages"] == [{"role": "user", "content": "Name a colour."}]


async def test_a_schema_keeps_its_order_and_its_nulls(client, host):
    class Verdict(pydantic.BaseModel):
        why: str
        answer: int | None = None

    host.reply = in_turn('{"why": "so", "answer": 4}', "[]")
    parsed = await client.chat.completions.parse(
        model="code", messages=HELLO, response_format=Verdict
    )
    assert parsed.choices[0].message.parsed == Verdict(why="so", answer=4)
    sent = host.requests[0].body["response_format"]["json_schema"]
    assert (list(sent["schema"]["properties"]), sent["strict"]) == (["why", "answer"], True)
    with pytest.raises(openai.InternalServerError, match="doesn't fit `response_format`"):
        await chat(client, "code", response_format={"type": "json_object"})
    only_null = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": None}}}
    assert (await chat(client, response_format=only_null)).choices[0].message.content == "null"


async def test_tool_calls_go_there_and_back(client, host):
    calls = [("a", "read", '{"path": "é"}'), ("b", "read", '{"path": 1}')]
    host.reply = lambda body: chunks("", "tool_calls", calls=calls)
    strict = [{**READ, "function": {**READ["function"], "strict": True}}]
    async with client.chat.completions.stream(
        model="code", messages=HELLO, tools=strict, parallel_tool_calls=False
    ) as stream:
        [choice] = (await stream.get_final_completion()).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.parsed_arguments) == ("tool_calls", {"path": "é"})
    with pytest.raises(openai.InternalServerError, match="don't fit the strict tool read"):
        await chat(client, "code", tools=strict)

    named = {"type": "function", "function": {"name": "read"}}
    message = (await chat(client, tools=[READ], tool_choice=named)).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "its text"}
    after = await chat(client, messages=[*HELLO, message.model_dump(), result], tools=[READ])
    assert (message.content, after.choices[0].message.content) == (None, "[stand-in] its text")


async def test_what_is_wrong_or_cannot_be_honoured_is_refused_by_name(client):
    system = {"role": "system", "content": "s"}
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
    call = {"id": "a", "function": {"name": "read", "arguments": "["}}
    for changes, param in [
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"presence_penalty": 0.5}, "presence_penalty"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"model": None}, "model"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_completion_tokens": 10**7}, "max_completion_tokens"),
        ({"user": "u" * 201}, "user"),
        ({"messages": "Hello"}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": [image]}, "messages[0].content[0].type"),
        ({"messages": [system, {"role": "tool", "content": "x"}]}, "messages[1].tool_call_id"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [call]}]},
            "messages[0].tool_calls[0].function.arguments",
        ),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"tools": [{"function": {"name": "a b"}}]}, "tools[0].function.name"),
        ({"tool_choice": {"function": {"name": "absent"}}}, "tool_choice"),
        ({"tool_choice": "sometimes"}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
        ({"response_format": {"type": "json_object"}, "tools": [READ]}, "response_format"),
    ]:
        for stream in (False, True):
            with pytest.raises(openai.BadRequestError) as raised:
                await chat(client, stream=stream, extra_body=changes)
            assert raised.value.param == param
            assert f"`{param}`" in raised.value.body["message"]


async def test_failures_have_openais_statuses_and_codes(client, doors, workspace, operator):
    async def refusal(call):
        with pytest.raises(openai.APIStatusError) as raised:
            await call
        return raised.value.status_code, raised.value.code

    long = [{"role": "user", "content": "a " * 9000}]
    reader = client.with_options(api_key=await doors.issue(read_only=True))
    assert await refusal(chat(client, messages=long)) == (400, "context_length_exceeded")
    assert await refusal(chat(client, f"{workspace}/no.gguf")) == (404, "model_not_found")
    assert await refusal(chat(client, "gpt-4o")) == (404, "model_not_found")
    assert await refusal(chat(client.with_options(api_key="no"))) == (401, "invalid_api_key")
    assert await refusal(chat(reader, stream=True)) == (403, "permission_denied")
    assert await refusal(client.responses.create(input="a")) == (404, "not_found")
    await operator.metering.set_budget(
        labels=metering_pb2.Labels(agent="ada"), unit=metering_pb2.UNIT_TOKENS, limit="1"
    )
    assert await refusal(chat(client, user="ada")) == (429, "insufficient_quota")


async def test_a_limits_code_follows_its_reason_and_not_its_wording(client, doors, host):
    for failure, status, code, reason in [
        (
            Failure(429, "", "over budget", {"retry-after": "99"}),
            429,
            "rate_limit_exceeded",
            "rate",
        ),
        (Failure(429, "insufficient_quota", "pay"), 429, "insufficient_quota", "credit"),
    ]:
        host.reply = lambda body, failure=failure: failure
        with pytest.raises(openai.APIStatusError) as raised:
            await chat(client, "code")
        assert (raised.value.status_code, raised.value.code) == (status, code)
        own = await doors.http.post("/v1/generate", json={"purpose": "code", "messages": HELLO})
        assert own.json()["reason"] == reason


async def test_a_failure_within_a_stream_is_raised_after_the_text_that_came(client, host):
    host.reply = lambda body: [*chunks("onetwo")[:2], OVERLOADED]
    stream = await chat(client, "code", stream=True)
    assert [(await anext(stream)).choices[0].delta.content for _ in range(2)] == ["", "one"]
    with pytest.raises(openai.APIError, match="Overloaded"):
        await anext(stream)


async def test_a_client_that_leaves_stops_its_generation(client, host):
    loop, asked = asyncio.get_running_loop(), asyncio.Event()
    host.reply = lambda body: [*chunks("onetwo")[:2], HANG]
    async with await chat(client, "code", stream=True) as stream:
        await anext(stream)
    assert await asyncio.to_thread(host.left.wait, 30)

    host.left.clear()
    host.reply = lambda body: loop.call_soon_threadsafe(asked.set) and [HANG]
    waiting = asyncio.create_task(chat(client, "code"))
    await asyncio.wait_for(asked.wait(), 30)
    waiting.cancel()
    assert await asyncio.to_thread(host.left.wait, 30)


async def test_embeddings_come_as_floats_or_base64(client, host):
    host.reply = lambda body: {
        "data": [{"embedding": [len(text), -0.5]} for text in body["input"]],
        "usage": {"prompt_tokens": 3},
    }
    # Left to itself, the client asks for base64 and decodes it.
    packed = await client.embeddings.create(model="openai/e", input=["a", "bc"])
    plain = await client.embeddings.create(model="openai/e", input="a", encoding_format="float")
    assert [one.embedding for one in packed.data + plain.data] == [[1, -0.5], [2, -0.5], [1, -0.5]]
    assert (packed.model, packed.tier, packed.usage.total_tokens) == ("openai/e", "openai", 3)
    for changes, param in [({"dimensions": 2}, "dimensions"), ({"input": [[1]]}, "input[0]")]:
        with pytest.raises(openai.BadRequestError) as raised:
            await client.embeddings.create(model="openai/e", input="a", extra_body=changes)
        assert raised.value.param == param
    with pytest.raises(openai.BadRequestError, match=r"`input\[1\]` is empty"):
        await client.embeddings.create(model="default", input=["a", ""])


@pytest.mark.long
async def test_the_default_embeddings_are_the_local_models(embeddings, client):
    reply = await client.embeddings.create(
        model="default", input=["a cat", "a kitten", "tax " * 999]
    )
    cat, kitten, tax = (np.array(one.embedding) for one in reply.data)
    assert cat @ cat == pytest.approx(1, abs=1e-3)
    assert cat @ kitten > cat @ tax
    assert (reply.tier, [one.truncated for one in reply.data]) == (
        "onnxruntime",
        [False, False, True],
    )


async def test_models_are_the_routes_and_what_they_name(client, workspace):
    listed = {model.id: model.owned_by async for model in client.models.list()}
    assert listed.items() >= {"default": "ferrum", "openai/coder": "openai"}.items()
    for id in ("code", "openai/coder", "openai/unlisted"):
        assert (await client.models.retrieve(id)).id == id
    with pytest.raises(openai.NotFoundError):
        await client.models.retrieve(f"{workspace}/no.gguf")


async def test_the_openapi_document_lists_what_the_token_may_call(doors):
    paths = (await doors.http.get("/openapi.json")).json()["paths"]
    assert {"/v1/generate", "/v1/embeddings", "/v1/models", "/v1/models/{id}"} < paths.keys()
    failure = paths["/v1/chat/completions"]["post"]["responses"]["default"]["content"]
    refused = await doors.http.post("/v1/chat/completions", content="{")
    validate(refused.json(), failure["application/json"]["schema"])
    headers = {"authorization": f"Bearer {await doors.issue(read_only=True)}"}
    paths = (await doors.http.get("/openapi.json", headers=headers)).json()["paths"]
    assert ("/v1/models" in paths, "/v1/chat/completions" in paths) == (True, False)


async def test_ferrums_own_route_streams_events_and_keeps_its_errors(doors):
    lines = (await doors.http.post("/v1/generate", json={"messages": HELLO})).text.split("\n\n")
    *pieces, last = (json.loads(line.removeprefix("data: ")) for line in filter(None, lines))
    assert "".join(piece["text"] for piece in pieces) == last["reply"]["text"]
    assert (len(pieces), last["reply"]["tier"]) == (3, "stand-in")
    assert (await doors.http.post("/v1/generate", json={})).json()["field"] == "messages"


class TestWithoutInference:
    @pytest.fixture
    def server_context(self, context):
        return replace(context, servers=frozenset({"coding"}))

    async def test_the_routes_are_not_there(self, client):
        with pytest.raises(openai.NotFoundError, match="nothing is served at /v1/models"):
            await client.models.list()
