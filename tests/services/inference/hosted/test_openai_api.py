import pytest

from ferrum.client import InvalidArgumentError, LimitExceededError, UnavailableError
from ferrum.services.inference import names
from ferrum.services.inference.engine import StopReason, ToolCall, TransientError, Usage
from ferrum.services.inference.hosted.account import Account
from ferrum.services.inference.hosted.openai_request import chat_request
from tests.openai_mock import DONE, chunk, chunks
from tests.services.inference.hosted.helpers import PATH, TOOL_TURNS, TOOLS, hosting, prompt, reply


def request_for(name, **changes):
    """What the preset would send to its maker's address."""
    keys = {"OPENAI_API_KEY": "k", "DEEPSEEK_API_KEY": "k"}
    return chat_request(prompt(**changes), Account.of(names.parse(name), keys))


async def test_a_conversation_goes_out_with_its_tools_and_sampling():
    sampling = {"seed": 0, "top_p": 0.5, "temperature": 0.25}
    with hosting("deepseek/x", "ok") as (engine, mock):
        await reply(engine, turns=TOOL_TURNS, tools=TOOLS[:1], system="s", stop=("!",), **sampling)
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in [("a.1", "read", '{"path": "é"}'), ("b", "list", "{}")]
    ]
    function = {"name": "read", "description": "Read a file.", "parameters": PATH}
    assert mock.requests[0].body == {
        "model": "x",
        "messages": [
            {"role": "system", "content": "s"},
            {"role": "user", "content": "Look."},
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "content": "Error: gone", "tool_call_id": "a.1"},
            {"role": "tool", "content": "", "tool_call_id": "b"},
        ],
        "tools": [{"type": "function", "function": function}],
        "thinking": {"type": "disabled"},
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 100,
        "stop": ["!"],
        **sampling,
    }


def test_each_preset_speaks_its_hosts_dialect():
    assert {"max_completion_tokens", "temperature"} <= request_for("openai/gpt-4.1").keys()
    assert not {"max_tokens", "temperature"} & request_for("openai/gpt-5").keys()
    assert request_for("ollama/gpt-oss")["max_tokens"] == 100
    assert "tools" not in request_for("ollama/x", tools=TOOLS, tool_choice="none")
    [only] = request_for("ollama/x", tools=TOOLS, required_tool="list")["tools"]
    assert only["function"]["name"] == "list"
    assert only["function"]["parameters"] == {"type": "object", "properties": {}}

    deepseek = request_for("deepseek/x", schema=PATH)
    assert deepseek["response_format"] == {"type": "json_object"}
    assert '"path"' in deepseek["messages"][0]["content"]
    closed = {**PATH, "required": ["path"], "additionalProperties": False}
    path = {"$ref": "#/$defs/path"}
    parts = (
        path,
        {**path, "description": "As pydantic writes it."},
        {"enum": [1]},
        {"type": "array"},
    )
    bare, *refused = (
        {**closed, "properties": {"path": part}, "$defs": {"path": closed}} for part in parts
    )
    for schema in (closed, bare, PATH, *refused):
        strict = schema in (closed, bare)
        described = request_for("openai/x", schema=schema)["response_format"]["json_schema"]
        assert described == {"name": "reply", "schema": schema, "strict": strict}
    assert "response_format" not in request_for("openai/x", schema={"type": "array"})


async def test_cached_tokens_are_taken_out_of_the_prompts():
    details = {"cached_tokens": 6, "cache_write_tokens": 3}
    replies = [
        chunks("a", prompt_tokens_details=details),
        chunks("a", prompt_cache_hit_tokens=8, prompt_cache_miss_tokens=2),
        chunks("a", prompt_tokens_details={"cached_tokens": 11}),
    ]
    with hosting("deepseek/x", *replies) as (engine, _):
        usages = [(await reply(engine)).usage for _ in replies]
    counts = [(u.input_tokens, u.cache_read_tokens, u.cache_write_tokens) for u in usages]
    assert counts == [(1, 6, 3), (2, 8, 0), (10, 0, 0)]
    assert [usage.estimated for usage in usages] == [False, False, True]


async def test_a_server_may_ignore_stream_and_send_no_usage():
    call = {"id": "a", "function": {"name": "read", "arguments": {"path": "p"}}}
    message = {"content": "Well\ud800", "tool_calls": [call]}
    whole = {"choices": [{"message": message, "finish_reason": "stop"}]}
    zeros = {**chunk(content="Hello"), "usage": {"completion_tokens": 0}}
    with hosting("ollama/x", whole, [zeros, chunk("length")]) as (engine, _):
        first, second = await reply(engine, tools=TOOLS), await reply(engine)
    assert (first.text, first.stop_reason) == ("Well?", StopReason.TOOL_USE)
    assert first.tool_calls == (ToolCall("a", "read", {"path": "p"}),)
    assert second.stop_reason is StopReason.MAX_TOKENS
    assert second.usage == Usage(input_tokens=3, output_tokens=2, model="gpt-mock", estimated=True)


async def test_calls_may_be_interleaved_or_share_an_index():
    def part(index, arguments, id=None):
        function = {"name": id and "read", "arguments": arguments}
        return chunk(tool_calls=[{"index": index, "id": id, "function": function}])

    stream = [part(0, '{"n"', "a"), part(1, '{"n"', "b"), part(0, ":1}"), part(1, ":2}")]
    with hosting("ollama/x", [*stream, part(0, '{"n":3}', "c"), chunk("stop")]) as (engine, _):
        calls = (await reply(engine, tools=TOOLS)).tool_calls
    assert [(call.id, call.arguments["n"]) for call in calls] == [("a", 1), ("b", 2), ("c", 3)]


async def test_what_follows_status_200_keeps_its_meaning():
    with hosting("openai/x", [chunk(refusal="No."), chunk("stop")]) as (engine, mock):
        refused = await reply(engine)
        assert (refused.text, refused.stop_reason) == ("No.", StopReason.REFUSAL)
        for answer, error, words in [
            ([chunk(content="a"), DONE], TransientError, "cut off"),
            (chunks("a", "insufficient_system_resource"), TransientError, "insufficient_system"),
            ([{"error": "runner crashed"}], TransientError, "runner crashed"),
            ([{"error": {"code": 400, "message": "bad"}}], InvalidArgumentError, "bad"),
            ({"error": {"code": "context_length_exceeded"}}, LimitExceededError, "so long"),
            ([b"data: 5\n\n", {"choices": [7], "usage": []}], TransientError, "cut off"),
        ]:
            mock.reply = lambda body, answer=answer: answer
            with pytest.raises(error, match=words):
                await reply(engine)


async def test_vectors_come_in_the_order_of_the_texts_or_not_at_all():
    one, two = {"index": 0, "embedding": [1, 0.5]}, {"index": 1, "embedding": [0.0, 1.0]}
    whole = {"data": [two, one], "model": "e", "usage": {"prompt_tokens": 5}}
    with hosting("openai/e", whole, {"data": [one, two]}) as (engine, mock):
        vectors, usage = await engine.embed(["a", "b"])
        assert (vectors, usage) == ([[1, 0.5], [0, 1]], Usage(input_tokens=5, model="e"))
        assert (await engine.embed(["a", "b"]))[1] == Usage(input_tokens=2, estimated=True)
        odd = ([one, {**two, "embedding": vector}] for vector in ([1], ["a", 1], [1e999, 1]))
        for data in ([one], [one, one], None, *odd):
            mock.reply = lambda body, data=data: {"data": data}
            with pytest.raises(UnavailableError, match="one vector for each text"):
                await engine.embed(["a", "b"])
    assert mock.requests[0].body == {"model": "e", "input": ["a", "b"], "encoding_format": "float"}
    with hosting("deepseek/e", whole) as (engine, _):
        assert await engine.count_tokens(prompt()) is None
        with pytest.raises(InvalidArgumentError, match="no embedding model"):
            await engine.embed(["a"])
