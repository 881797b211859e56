"""Requests as prompts, and replies as responses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import InvalidArgumentError, from_json, to_json
from ferrum.client.json_writer import plain_value
from ferrum.services.inference import schemas
from ferrum.services.inference.engine import Prompt, Reply, Tool, ToolCall, Turn

DEFAULT_MAX_TOKENS = 1024

_ROLES: dict[int, Literal["user", "assistant", "tool"]] = {
    pb.ROLE_USER: "user",
    pb.ROLE_ASSISTANT: "assistant",
    pb.ROLE_TOOL: "tool",
}
_CHOICES: dict[int, Literal["required", "none"]] = {
    pb.TOOL_CHOICE_REQUIRED: "required",
    pb.TOOL_CHOICE_NONE: "none",
}


def conversation(request: pb.GenerateRequest | pb.CountTokensRequest) -> Prompt:
    return Prompt(
        system=request.system,
        turns=_turns(request.messages),
        tools=_tools(request.tools),
        max_tokens=DEFAULT_MAX_TOKENS,
    )


def prompt(request: pb.GenerateRequest, *, streamed: bool) -> Prompt:
    if request.messages[-1].role == pb.ROLE_ASSISTANT:
        raise _wrong("messages", "must end with the user's turn, or a tool's result")
    if "" in request.stop:
        raise _wrong("stop", "can't hold an empty string")
    _check_choice(request)
    schema = plain_value(request.output_schema)
    if schema is not None and request.tools:
        raise _wrong("output_schema", "can't be given beside `tools`; make it a tool's parameters")
    choice = pb.TOOL_CHOICE_REQUIRED if request.required_tool else request.tool_choice
    return replace(
        conversation(request),
        max_tokens=request.max_tokens or DEFAULT_MAX_TOKENS,
        temperature=request.temperature,
        top_p=request.top_p if request.HasField("top_p") else None,
        seed=request.seed if request.HasField("seed") else None,
        stop=tuple(request.stop),
        tool_choice=_CHOICES.get(choice, "auto"),
        required_tool=request.required_tool,
        schema=None if schema is None else schemas.read_for_output(schema, "output_schema"),
        streamed=streamed,
    )


def response(reply: Reply, model: str) -> pb.GenerateResponse:
    usage = reply.usage
    return pb.GenerateResponse(
        status=pb.STATUS_DONE,
        text=reply.text,
        tool_calls=[from_json(vars(call), pb.ToolCall) for call in reply.tool_calls],
        stop_reason=pb.StopReason.Value(f"STOP_REASON_{reply.stop_reason.name}"),
        model=model,
        tier=reply.tier,
        usage=pb.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.output_tokens,
        ),
    )


def _turns(messages: Sequence[pb.Message]) -> tuple[Turn, ...]:
    turns = []
    unanswered: list[str] = []
    for index, message in enumerate(messages):
        field, role = f"messages[{index}]", _ROLES.get(message.role)
        if role is None:
            raise _wrong(f"{field}.role", "must be user, assistant or tool")
        if message.tool_calls and role != "assistant":
            raise _wrong(f"{field}.tool_calls", "can only be the assistant's")
        if role == "tool":
            if message.tool_call_id not in unanswered:
                raise _wrong(f"{field}.tool_call_id", "must name a call that awaits its result")
            unanswered.remove(message.tool_call_id)
        elif unanswered:
            raise _wrong(field, f"comes before the result of the tool call {unanswered[0]!r}")
        elif not (message.content or message.tool_calls):
            raise _wrong(f"{field}.content", "is required")
        calls = tuple(ToolCall(**to_json(call)) for call in message.tool_calls)
        unanswered += [call.id for call in calls]
        turns.append(Turn(role, message.content, calls, message.tool_call_id, message.is_error))
    if unanswered and turns[-1].role == "tool":
        raise _wrong("messages", f"lacks the result of the tool call {unanswered[0]!r}")
    return tuple(turns)


def _tools(given: Sequence[pb.Tool]) -> tuple[Tool, ...]:
    tools: dict[str, Tool] = {}
    for index, tool in enumerate(given):
        if not re.fullmatch(r"[\w-]+", tool.name, re.ASCII) or tool.name in tools:
            raise _wrong(f"tools[{index}].name", "must be its own, of letters, digits, _ and -")
        field = f"tools[{index}].parameters"
        parameters = schemas.read(plain_value(tool.parameters) or {"properties": {}}, field)
        if parameters.get("type", "object") != "object":
            raise _wrong(field, "must describe an object")
        tools[tool.name] = Tool(tool.name, tool.description, {"type": "object", **parameters})
    return tuple(tools.values())


def _check_choice(request: pb.GenerateRequest) -> None:
    if request.tool_choice == pb.TOOL_CHOICE_REQUIRED and not request.tools:
        raise _wrong("tool_choice", "requires a call, and there are no `tools`")
    if request.required_tool and request.tool_choice == pb.TOOL_CHOICE_NONE:
        raise _wrong("required_tool", "contradicts a `tool_choice` of none")
    if request.required_tool not in ("", *(tool.name for tool in request.tools)):
        raise _wrong("required_tool", "must be one of `tools`")


def _wrong(field: str, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"`{field}` {problem}", field=field)
