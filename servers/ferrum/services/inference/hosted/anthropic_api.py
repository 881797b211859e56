"""Anthropic's Messages API."""

import re
from collections.abc import AsyncGenerator, Callable, Sequence
from itertools import groupby

import anthropic

from ferrum.client.errors import InvalidArgumentError, UnavailableError
from ferrum.services.inference.engine import Prompt, StopReason, Turn, Usage
from ferrum.services.inference.hosted import shapes
from ferrum.services.inference.hosted.account import Account
from ferrum.services.inference.hosted.api import Json
from ferrum.services.inference.hosted.transcript import Call, Transcript, is_count

_STOP_REASONS = {
    "end_turn": StopReason.END_TURN,
    "max_tokens": StopReason.MAX_TOKENS,
    "model_context_window_exceeded": StopReason.MAX_TOKENS,
    "stop_sequence": StopReason.STOP_SEQUENCE,
    "refusal": StopReason.REFUSAL,
    "tool_use": StopReason.TOOL_USE,
}
_FIVE_MINUTES = {"type": "ephemeral"}


class AnthropicApi:
    error = anthropic.APIError

    def __init__(self, account: Account) -> None:
        self._model = account.model.id
        self.client = anthropic.AsyncAnthropic(
            api_key=account.key,
            base_url=account.url,
            http_client=account.http_client(),
            max_retries=0,
            open_telemetry=False,
        )
        # The SDK fills these from this process's ANTHROPIC_CUSTOM_HEADERS, which may hold another
        # caller's credentials, and has no option not to.
        self.client._custom_headers = {}
        self._messages = self.client.messages.with_streaming_response

    async def converse(self, prompt: Prompt, transcript: Transcript) -> AsyncGenerator[str, None]:
        request: Json = _conversation(prompt) | {"max_tokens": prompt.max_tokens, "stream": True}
        if prompt.stop:
            request["stop_sequences"] = list(prompt.stop)
        reader = _Reader(transcript)
        async with self._messages.create(model=self._model, **request) as response:
            yield ""
            async with await response.parse(to=anthropic.AsyncStream[object]) as events:
                async for event in events:
                    yield reader.read(event)

    async def count_tokens(self, prompt: Prompt) -> int | None:
        async with self._messages.count_tokens(
            model=self._model, **_conversation(prompt)
        ) as response:
            match await response.json():
                case {"input_tokens": tokens} if is_count(tokens):
                    return tokens
        return None

    async def embed(
        self, texts: Sequence[str], accepted: Callable[[], None]
    ) -> tuple[list[list[float]], Usage]:
        raise InvalidArgumentError(
            "Anthropic has no embedding model; leave `model` out for the local one", field="model"
        )


class _Reader:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._calls: dict[int, Call] = {}
        self._reason = ""

    def read(self, event: object) -> str:
        transcript = self._transcript
        match event:
            case {"type": "message_start", "message": dict(message)}:
                transcript.answered_by(message.get("model"))
                self._report(message.get("usage"), final=False)
            case {"content_block": {"type": "text", "text": str(text)}} | {
                "delta": {"type": "text_delta", "text": str(text)}
            }:
                return transcript.write(text)
            case {"index": int(index), "content_block": {"type": "tool_use"} as block}:
                self._calls[index] = Call(str(block.get("id") or ""), str(block.get("name") or ""))
                transcript.calls.append(self._calls[index])
                transcript.charge(self._calls[index].name)
            case {"index": int(index), "delta": {"partial_json": str(part)}}:
                transcript.argue(self._calls.get(index, Call()), part)
            case {"delta": {"type": "thinking_delta", "thinking": str(thought)}}:
                transcript.charge(thought)
            case {"content_block": {"type": "fallback", "to": {"model": model}}}:
                transcript.answered_by(model)
            case {"type": "message_delta", "delta": dict(delta), **rest}:
                self._reason = str(delta.get("stop_reason") or self._reason)
                self._report(rest.get("usage"), final=bool(self._reason))
            case {"type": "message_stop"} if self._reason:
                if self._reason not in _STOP_REASONS:
                    problem = f"the reply stopped unfinished, for the reason {self._reason[:100]}"
                    raise UnavailableError(f"{problem}; try again")
                transcript.stop_reason = _STOP_REASONS[self._reason]
        return ""

    def _report(self, usage: object, *, final: bool) -> None:
        if isinstance(usage, dict):
            self._transcript.report(
                final=final,
                input_tokens=usage.get("input_tokens"),
                cache_read_tokens=usage.get("cache_read_input_tokens"),
                cache_write_tokens=usage.get("cache_creation_input_tokens"),
                output_tokens=usage.get("output_tokens"),
            )


def _conversation(prompt: Prompt) -> Json:
    request: Json = {"messages": _messages(prompt.turns)}
    system = prompt.system
    if prompt.schema is not None and shapes.can_be_closed(prompt.schema):
        schema = anthropic.transform_schema(dict(prompt.schema))
        request["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    elif prompt.schema is not None:
        system = shapes.system_with_schema(prompt)
    if prompt.tools:
        request["tool_choice"] = _choice(prompt)
        request["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in prompt.tools
        ]
    if system.strip():
        request["system"] = [{"type": "text", "text": system}]
    # The cache holds prefixes of tools, system and messages, in that order. One mark follows what
    # conversations share. The other follows the messages, unless they are a lone question, which
    # would cost a quarter more to write and is unlikely to be read.
    if shared := request.get("system") or request.get("tools"):
        shared[-1]["cache_control"] = _FIVE_MINUTES
    if prompt.tools or len(prompt.turns) > 1:
        request["cache_control"] = _FIVE_MINUTES
    return request


def _choice(prompt: Prompt) -> Json:
    if prompt.required_tool:
        return {"type": "tool", "name": prompt.required_tool}
    return {"type": "any" if prompt.tool_choice == "required" else prompt.tool_choice}


def _messages(turns: Sequence[Turn]) -> list[Json]:
    messages: list[Json] = []
    for role, group in groupby(turns, lambda turn: turn.role):
        if role == "tool":
            messages.append({"role": "user", "content": list(map(_result, group))})
        else:
            messages += ({"role": role, "content": _content(turn)} for turn in group)
    return messages


def _content(turn: Turn) -> str | list[Json]:
    if not turn.tool_calls:
        return turn.content
    blocks: list[Json] = [
        {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": call.arguments}
        for call in turn.tool_calls
    ]
    return [{"type": "text", "text": turn.content}, *blocks] if turn.content.strip() else blocks


def _result(turn: Turn) -> Json:
    result = {"tool_use_id": _id(turn.tool_call_id), "is_error": turn.is_error}
    is_mute = turn.is_error and not turn.content.strip()  # which the host refuses
    return {"type": "tool_result", **result, "content": "Error" if is_mute else turn.content}


def _id(id: str) -> str:
    """Another host may have made the call, with characters in its id that this one refuses."""
    return re.sub(r"[^\w-]", lambda found: f"_{ord(found[0]):x}", id, flags=re.ASCII)
