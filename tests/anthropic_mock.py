"""A loopback stand-in for Anthropic's Messages API."""

import json

from tests.host_mock import Failure, HostMock, in_turn

__all__ = ["OVERLOADED", "AnthropicMock", "Failure", "events", "in_turn"]

OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def events(text, stop_reason="end_turn", *, model="claude-mock", calls=(), **usage):
    """The stream of a whole reply. A test may cut it short, or alter it.

    Each of `calls` is an id, a tool's name and the text of its arguments.
    """
    usage = {"input_tokens": 10, "output_tokens": len(text.split()), **usage}
    message = {"id": "msg_mock", "type": "message", "role": "assistant", "model": model}
    stream = [
        {
            "type": "message_start",
            "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}},
        },
        *_block(0, {"type": "text", "text": ""}, "text_delta", "text", text),
    ]
    for index, (id, name, arguments) in enumerate(calls, start=1):
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        stream += _block(index, block, "input_json_delta", "partial_json", arguments)
    return [
        *stream,
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason, "stop_sequence": None},
            "usage": {"output_tokens": usage["output_tokens"]},
        },
        {"type": "message_stop"},
    ]


def _block(index, block, kind, field, text):
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *(
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: half}}
            for half in (text[: len(text) // 2], text[len(text) // 2 :])
        ),
        {"type": "content_block_stop", "index": index},
    ]


class AnthropicMock(HostMock):
    """Text stands for its `events`. To count_tokens, `reply` gives the JSON."""

    paths = ("/v1/messages", "/v1/messages/count_tokens")
    stream_of = staticmethod(events)

    def frame(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
