from dataclasses import replace

import pytest

from ferrum.client import InvalidArgumentError, UnavailableError
from ferrum.services.inference.engine import StopReason, Usage
from tests.anthropic_mock import events
from tests.services.inference.hosted.helpers import (
    PATH,
    TOOL_TURNS,
    TOOLS,
    everything,
    hosting,
    prompt,
    reply,
)

MARK = {"type": "ephemeral"}


async def test_tools_and_their_results_go_out_with_marks_for_the_cache():
    with hosting("claude-x", "ok") as (engine, mock):
        await reply(engine, turns=TOOL_TURNS, tools=TOOLS, tool_choice="required")
        await reply(engine, tools=TOOLS, system="s", required_tool="read")
        await reply(engine)
    first, second, lone = (request.body for request in mock.requests)
    assert [message["content"] for message in first["messages"]] == [
        "Look.",
        [
            {"type": "tool_use", "id": "a_2e1", "name": "read", "input": {"path": "é"}},
            {"type": "tool_use", "id": "b", "name": "list", "input": {}},
        ],
        [
            {"type": "tool_result", "tool_use_id": "a_2e1", "content": "gone", "is_error": True},
            {"type": "tool_result", "tool_use_id": "b", "content": "", "is_error": False},
        ],
    ]
    assert first["tools"][0] == {
        "name": "read",
        "description": "Read a file.",
        "input_schema": PATH,
    }
    assert first["cache_control"] == first["tools"][-1]["cache_control"] == MARK
    assert first["tool_choice"] == {"type": "any"}
    assert second["system"] == [{"type": "text", "text": "s", "cache_control": MARK}]
    assert second["tool_choice"] == {"type": "tool", "name": "read"}
    assert "cache_control" not in str(lone)


async def test_a_tool_that_failed_without_a_word_is_given_one():
    mute = [replace(turn, content="") if turn.is_error else turn for turn in TOOL_TURNS]
    with hosting("claude-x", "ok") as (engine, mock):
        await reply(engine, turns=mute, tools=TOOLS)
    results = mock.requests[0].body["messages"][-1]["content"]
    assert [result["content"] for result in results] == ["Error", ""]


async def test_a_schema_is_enforced_unless_closing_it_would_change_its_sense():
    counted = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    in_words = [
        {"type": "object"},
        {"type": "object", "properties": {"any": {}}},
        {"type": "object", "properties": {"any": True}},
        {"type": "array"},
        {"enum": [[1, 2], {"a": 1}]},
        {**PATH, "required": ["other"]},
        {"type": "array", "items": {**PATH, "additionalProperties": {"type": "integer"}}},
        {"$ref": "#/$defs/node", "$defs": {"node": node}},
        {"$ref": "#/definitions/path", "definitions": {"path": PATH}},
    ]
    with hosting("claude-x", "{}") as (engine, mock):
        for schema in (counted, *in_words):
            await reply(engine, schema=schema)
    enforced, *others = (request.body for request in mock.requests)
    assert enforced["output_config"]["format"]["schema"] == {
        "type": "object",
        "properties": {"n": {"type": "integer", "description": "{minimum: 1}"}},
        "additionalProperties": False,
    }
    for body in others:
        assert "output_config" not in body
        assert "must satisfy this JSON Schema" in body["system"][0]["text"]


async def test_thinking_is_charged_but_not_shown_and_a_hand_over_names_the_model():
    start, *rest = events("Hi", input_tokens=412, output_tokens=264, cache_read_input_tokens=7)
    begun, delta = ({"type": f"content_block_{step}", "index": 9} for step in ("start", "delta"))
    unseen = [
        {**begun, "content_block": {"type": "thinking", "thinking": ""}},
        {**delta, "delta": {"type": "thinking_delta", "thinking": "hmm " * 10}},
        {**delta, "delta": {"type": "signature_delta", "signature": "x"}},
        {**begun, "content_block": {"type": "fallback", "to": {"model": "claude-opus-4-8"}}},
    ]
    with hosting("claude-fable-5", [start, *unseen, *rest]) as (engine, _):
        _, accepted, thought, *_, got = await everything(engine)
    assert (accepted.input_tokens, thought.output_tokens, thought.estimated) == (412, 10, True)
    assert got.text == "Hi"
    assert got.usage == Usage(
        input_tokens=412, cache_read_tokens=7, output_tokens=264, model="claude-opus-4-8"
    )


async def test_an_unfinished_reply_is_an_error_but_its_usage_is_known():
    replies = events("no", "refusal"), events("{", "schema_enforcement_failed", output_tokens=7)
    with hosting("claude-x", *replies) as (engine, _):
        assert (await reply(engine)).stop_reason is StopReason.REFUSAL
        generating = engine.generate(prompt())
        while await anext(generating) != Usage(
            input_tokens=10, output_tokens=7, model="claude-mock"
        ):
            pass
        with pytest.raises(UnavailableError, match="schema_enforcement_failed"):
            await anext(generating)


async def test_it_counts_tokens_but_has_no_embeddings():
    with hosting("claude-x", {"input_tokens": 31}, {"input_tokens": -1}) as (engine, mock):
        assert await engine.count_tokens(prompt(tools=TOOLS)) == 31
        assert await engine.count_tokens(prompt()) is None
        with pytest.raises(InvalidArgumentError, match="no embedding model"):
            await engine.embed(["a"])
    assert (mock.requests[0].path, len(mock.requests[0].body["tools"])) == (mock.paths[1], 2)
