"""A loopback stand-in for OpenAI's chat completions and embeddings."""

import json

from tests.host_mock import HostMock

DONE = b"data: [DONE]\n\n"
OVERLOADED = {"error": {"type": "server_error", "message": "Overloaded"}}


def chunk(finish_reason=None, model="gpt-mock", **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"object": "chat.completion.chunk", "model": model, "choices": [choice], "usage": None}


def chunks(text, finish_reason="stop", *, model="gpt-mock", calls=(), **usage):
    """The stream of a whole reply: its role, its content, its end, its usage and `DONE`.

    Each of `calls` is an id, a tool's name and the text of its arguments.
    """
    deltas = [{"role": "assistant", "content": ""}, *({"content": half} for half in _halves(text))]
    for index, (id, name, arguments) in enumerate(calls):
        parts = [{"id": id, "type": "function", "function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": half}} for half in _halves(arguments)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    usage = {"prompt_tokens": 10, "completion_tokens": len(text.split()), **usage}
    return [
        *(chunk(model=model, **delta) for delta in deltas),
        chunk(finish_reason, model),
        {**chunk(model=model), "choices": [], "usage": usage},
        DONE,
    ]


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class OpenAiMock(HostMock):
    """Its API is at `url` + "/v1". Text stands for its `chunks`."""

    paths = ("/v1/chat/completions", "/v1/embeddings")
    stream_of = staticmethod(chunks)

    def frame(self, event):
        return f"data: {json.dumps(event)}\n\n"
