"""A prompt as a request for a chat completion, in the dialect of its host."""

import json
import re

from ferrum.services.inference.engine import Prompt, Schema, Tool, Turn
from ferrum.services.inference.hosted import shapes
from ferrum.services.inference.hosted.account import Account
from ferrum.services.inference.hosted.api import Json

# Wherever they are served, these refuse `max_tokens` and any temperature but their own.
_REASONING_MODEL = re.compile(r"(.*/)?(o\d\b|gpt-[5-9])")


def chat_request(prompt: Prompt, account: Account) -> Json:
    host, is_reasoning = account.model.host, bool(_REASONING_MODEL.match(account.model.id))
    # Other servers ignore the newer name, and would write past what was reserved.
    is_newer = host == "openai" and (account.is_makers_own or is_reasoning)
    request = {
        "model": account.model.id,
        "messages": _messages(prompt),
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_completion_tokens" if is_newer else "max_tokens": prompt.max_tokens,
        "temperature": None if is_reasoning and not prompt.temperature else prompt.temperature,
        "top_p": prompt.top_p,
        "seed": prompt.seed,
        "stop": list(prompt.stop) or None,
        "response_format": None if prompt.schema is None else _format(prompt.schema, account),
        **_tools(prompt, host),
    }
    return {name: value for name, value in request.items() if value is not None}


def _messages(prompt: Prompt) -> list[Json]:
    # Many servers constrain the model to a schema without showing it, and some ignore it.
    system = prompt.system if prompt.schema is None else shapes.system_with_schema(prompt)
    turns = list(map(_message, prompt.turns))
    return [{"role": "system", "content": system}, *turns] if system else turns


def _message(turn: Turn) -> Json:
    message: Json = {"role": turn.role, "content": turn.content}
    if turn.role == "tool":
        message["tool_call_id"] = turn.tool_call_id
        if turn.is_error:
            message["content"] = f"Error: {turn.content}"
    for call in turn.tool_calls:
        function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
        calls = message.setdefault("tool_calls", [])
        calls.append({"id": call.id, "type": "function", "function": function})
    return message


def _format(schema: Schema, account: Account) -> Json | None:
    is_object, is_deepseek = schema.get("type") == "object", account.model.host == "deepseek"
    if not is_object and (is_deepseek or account.provider == "openai"):
        return None
    if is_deepseek or schema == {"type": "object"}:
        return {"type": "json_object"}
    described = {"name": "reply", "schema": schema, "strict": shapes.is_strict(schema)}
    return {"type": "json_schema", "json_schema": described}


def _tools(prompt: Prompt, host: str) -> Json:
    tools, choice = prompt.tools, prompt.tool_choice
    if host == "ollama":  # which may ignore `tool_choice`, so it is offered only what it may call
        tools = tuple(t for t in tools if choice != "none" and prompt.required_tool in ("", t.name))
    if not tools:
        return {}
    stated: Json | str | None = None if choice == "auto" else choice
    if prompt.required_tool:
        stated = {"type": "function", "function": {"name": prompt.required_tool}}
    return {
        "tools": [{"type": "function", "function": _function(tool)} for tool in tools],
        "tool_choice": stated,
        # It would demand its reasoning back with each result, and a conversation keeps none.
        "extra_body": {"thinking": {"type": "disabled"}} if host == "deepseek" else None,
    }


def _function(tool: Tool) -> Json:
    """OpenAI refuses parameters without `properties`, as MCP's tools may have them."""
    properties = tool.parameters.get("properties", {})
    return {**vars(tool), "parameters": {**tool.parameters, "properties": properties}}
