"""OpenAI's requests as the inference server's."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import FerrumError, InvalidArgumentError, from_json
from ferrum.client.errors import error_for
from ferrum.host.http.openai_schemas import CHAT, EMBEDDINGS, Json, checked

ROUTES = ("default", "files", "summary", "code", "reflection")
DEFAULT_MAX_TOKENS = 4096
"""OpenAI's clients expect no limit, but a budget needs one."""

_OPENAI_NAMES = {
    "texts": "input",
    "charge.agent": "user",
    "required_tool": "tool_choice",
    "output_schema": "response_format",
}


class Chat:
    """Raises InvalidArgumentError, naming the parameter that is wrong or can't be honoured."""

    def __init__(self, body: Json) -> None:
        body = checked(body, CHAT)
        self.streamed = body.get("stream", False)
        self.include_usage = body.get("stream_options", {}).get("include_usage", False)
        self.parallel_calls = body.get("parallel_tool_calls", True)
        functions = [tool["function"] for tool in body.get("tools", ())]
        self.strict_tools = {
            f["name"]: f.get("parameters", {}) for f in functions if f.get("strict")
        }

        messages = dict(enumerate(body["messages"]))
        turns = {index: message for index, message in messages.items() if _is_turn(message)}
        instructions = [m for m in messages.values() if m["role"] in ("system", "developer")]
        system = "\n\n".join(map(_text, instructions))
        if system and not turns:  # OpenAI answers instructions alone, but other models need a turn
            system, turns = "", {0: {"role": "user", "content": system}}
        route = body["model"].strip().lower()
        stop = body.get("stop", [])
        fields = {
            "model": "" if route in ROUTES else body["model"],
            "purpose": route if route in ROUTES[1:] else None,
            "system": system,
            "messages": [_turn(message, f"messages[{index}]") for index, message in turns.items()],
            "tools": list(map(_tool, functions)),
            "output_schema": _output_schema(body.get("response_format")),
            "max_tokens": body.get("max_completion_tokens")
            or body.get("max_tokens", DEFAULT_MAX_TOKENS),
            "temperature": body.get("temperature"),
            "top_p": body.get("top_p"),
            "seed": body["seed"] % 2**31 if "seed" in body else None,
            "stop": [stop] if isinstance(stop, str) else stop,
            "charge": {"agent": body.get("user")},
            **_choice(body.get("tool_choice", "auto")),
        }
        self.names = {f"messages[{n}]": f"messages[{index}]" for n, index in enumerate(turns)}
        """What the client calls the fields of `request`."""
        self.names |= {f"tools[{n}]": f"tools[{n}].function" for n in range(len(functions))}
        if "max_completion_tokens" in body:
            self.names["max_tokens"] = "max_completion_tokens"
        with renaming(self.names):
            self.request = from_json(fields, pb.GenerateRequest)


def embed_request(body: Json) -> pb.EmbedRequest:
    body = checked(body, EMBEDDINGS)
    fields = {
        "model": "" if body["model"].strip().lower() == "default" else body["model"],
        "texts": [body["input"]] if isinstance(body["input"], str) else body["input"],
        "charge": {"agent": body.get("user")},
    }
    return from_json(fields, pb.EmbedRequest)


@contextmanager
def renaming(names: Mapping[str, str]) -> Iterator[None]:
    """An error about a field of Ferrum's request names the client's parameter instead."""
    try:
        yield
    except FerrumError as error:
        known = {**_OPENAI_NAMES, **names}
        start = re.compile(rf"(?<=`)({'|'.join(map(re.escape, known))})(?!\w)")
        message, field = (
            start.sub(lambda found: known[found[0]], text)
            for text in (str(error), f"`{error.field}")
        )
        raise error_for(error.status, message, field[1:], error.reason) from None


def _is_turn(message: Json) -> bool:
    """Clients send an empty reply back with the rest, and no model takes an empty turn."""
    if message["role"] == "assistant":
        return bool(_text(message) or message.get("tool_calls"))
    return message["role"] in ("user", "tool")


def _text(message: Json) -> str:
    content = message.get("content") or message.get("refusal", "")
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def _turn(message: Json, field: str) -> Json:
    calls = enumerate(message.get("tool_calls", ()))
    return {
        "role": message["role"],
        "content": _text(message),
        "tool_call_id": message.get("tool_call_id"),
        "tool_calls": [_call(call, f"{field}.tool_calls[{index}]") for index, call in calls],
    }


def _call(call: Json, field: str) -> Json:
    try:
        arguments = json.loads(call["function"]["arguments"].strip() or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        field += ".function.arguments"
        raise InvalidArgumentError(f"`{field}` must be the text of a JSON object", field=field)
    return {"id": call["id"], "name": call["function"]["name"], "arguments": arguments}


def _tool(function: Json) -> Json:
    return {
        "name": function["name"],
        "description": function.get("description"),
        "parameters": _as_text(function.get("parameters") or None),
    }


def _choice(choice: str | Json) -> Json:
    if isinstance(choice, dict):
        return {"required_tool": choice["function"]["name"]}
    return {} if choice == "auto" else {"tool_choice": choice}


def _output_schema(format: Json | None) -> str | None:
    match format:
        case {"type": "json_object"}:
            return _as_text({"type": "object"})
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return _as_text(schema)
        case {"type": "json_schema"}:
            field = "response_format.json_schema.schema"
            raise InvalidArgumentError(f"`{field}` is required", field=field)
    return None


def _as_text(schema: Any) -> str | None:
    """A model writes properties in the schema's order, which a protobuf map would lose."""
    return None if schema is None else json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
