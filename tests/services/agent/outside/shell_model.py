"""A loopback model that runs shell commands, in the protocol of each of the three agents."""

import json

from tests.anthropic_mock import AnthropicMock, Failure, events

FRESH, CACHED, OUTPUT = 100, 1000, 50
"""The tokens of every reply."""
FIX = "sed -i 's/n + 2/n * 2/' sums.py"


def is_fixed(folder):
    return "n * 2" in (folder / "sums.py").read_text()


class ShellModel(AnthropicMock):
    """Each step is a command or a `Failure`, which is then final. After the last, it is done."""

    paths = ("/v1/messages?beta=true", "/v1/responses", "/v1/chat/completions")

    def __init__(self, *steps):
        super().__init__(self._reply)
        self.steps = list(steps)
        self.answered = 0

    def _reply(self, body):
        step = self.steps[self.answered] if self.answered < len(self.steps) else None
        if isinstance(step, Failure):
            return step
        self.answered += 1
        reply = _responses if "input" in body else _messages if body.get("stream") else _chat
        return reply(f"call_{self.answered}", body["model"], step)


def _messages(id, model, command):
    tool, arguments = command if isinstance(command, tuple) else ("Bash", {"command": command})
    calls = [(id, tool, json.dumps(arguments))] if command else []
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
    stream = events("Here.", "tool_use" if calls else "end_turn", model=model, calls=calls, **usage)
    stream[0]["message"]["id"] = f"message_{id}"
    return stream


def _responses(id, model, command):
    if command:
        call = {"name": "exec_command", "arguments": json.dumps({"cmd": command})}
        item = {"type": "function_call", "call_id": id, **call}
    else:
        content = [{"type": "output_text", "text": "Done."}]
        item = {"type": "message", "role": "assistant", "content": content}
    usage = {
        "input_tokens": FRESH + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
        "total_tokens": FRESH + CACHED + OUTPUT,
    }
    return [
        {"type": "response.created", "response": {"id": id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id, "model": model, "usage": usage}},
    ]


def _chat(id, model, command):
    arguments = json.dumps({"command": command or "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})
    call = {"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}}
    message = {"role": "assistant", "content": "Here.", "tool_calls": [call]}
    return {
        "id": id,
        "object": "chat.completion",
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
        "usage": {
            "prompt_tokens": FRESH + CACHED,
            "prompt_tokens_details": {"cached_tokens": CACHED},
            "completion_tokens": OUTPUT,
            "total_tokens": FRESH + CACHED + OUTPUT,
        },
    }
