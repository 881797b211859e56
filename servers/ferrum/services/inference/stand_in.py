"""A model that is no model, for trying a program without one. It repeats the last message."""

import json
import re
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from ferrum.services.inference.engine import (
    MAX_LOCAL_CONTEXT,
    Event,
    Prompt,
    Reply,
    StopReason,
    ToolCall,
    Usage,
    reply_budget,
)
from ferrum.services.inference.names import STAND_IN

_TOKEN = re.compile(r"\s*\S{1,16}|\s+")
_PLAINEST = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "null": None}


class StandInEngine:
    """It calls a tool only when it must, and fills a schema with the plainest values."""

    alive = True

    async def generate(self, prompt: Prompt) -> AsyncGenerator[Event, None]:
        usage = Usage(input_tokens=await self.count_tokens(prompt))
        room = reply_budget(prompt, usage.input_tokens, MAX_LOCAL_CONTEXT)
        yield usage
        if prompt.tool_choice == "required":
            tool = next(one for one in prompt.tools if prompt.required_tool in ("", one.name))
            call = ToolCall(f"call_{len(prompt.turns)}", tool.name, _example(tool.parameters))
            reason, usage = StopReason.TOOL_USE, replace(usage, output_tokens=1)
            yield Reply(text="", tier=STAND_IN, stop_reason=reason, usage=usage, tool_calls=(call,))
            return
        text, reason = f"[{STAND_IN}] {prompt.turns[-1].content}", StopReason.END_TURN
        if prompt.schema is not None:
            text = json.dumps(_example(prompt.schema))
        if stops := [text.index(stop) for stop in prompt.stop if stop in text]:
            text, reason = text[: min(stops)], StopReason.STOP_SEQUENCE
        if len(tokens := _TOKEN.findall(text)) > room:
            tokens, reason = tokens[:room], StopReason.MAX_TOKENS
        for count, token in enumerate(tokens, start=1):
            yield (usage := replace(usage, output_tokens=count))
            yield token
        yield Reply(text="".join(tokens), tier=STAND_IN, stop_reason=reason, usage=usage)

    async def count_tokens(self, prompt: Prompt) -> int:
        texts = (prompt.system, *(turn.content for turn in prompt.turns))
        return sum(len(_TOKEN.findall(text)) for text in texts)

    async def aclose(self) -> None:
        """It holds nothing."""


def _example(schema: Any) -> Any:
    match schema:
        case {"const": value} | {"enum": [value, *_]} | {"default": value}:
            return value
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _example(first)
        case {"type": [kind, *_]}:
            return _example({**schema, "type": kind})
        case {"minimum": least}:
            return least
        case {"type": kind} if kind in _PLAINEST:
            return _PLAINEST[kind]
        case {"required": [*names]}:
            return {name: _example(schema.get("properties", {}).get(name)) for name in names}
    return {}
