"""A reply as it arrives, and what it has cost so far."""

import json
import secrets
from dataclasses import dataclass
from typing import Any, TypeGuard

from ferrum.client.errors import LimitExceededError, UnavailableError
from ferrum.services.inference.engine import (
    BYTES_PER_TOKEN,
    Prompt,
    Reply,
    StopReason,
    ToolCall,
    Usage,
    guess_tokens,
)
from ferrum.services.inference.names import HostedModel

MAX_REPLY_BYTES = 8 * 1024 * 1024

_MAX_COUNT = 100_000_000


def is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value <= _MAX_COUNT


def model_id(value: object) -> str:
    """What a host calls the model that answered, or nothing if that is no name."""
    return value if isinstance(value, str) and value.isprintable() and len(value) <= 200 else ""


@dataclass
class Call:
    id: str = ""
    name: str = ""
    arguments: str = ""


class Transcript:
    def __init__(self, prompt: Prompt, model: HostedModel) -> None:
        self.stop_reason: StopReason | None = None
        """Set once the host has said that the reply is whole."""
        self.calls: list[Call] = []
        self._prompt, self._model = prompt, model
        self._guessed_input = guess_tokens(prompt)
        self._answering = ""
        self._pieces: list[str] = []
        self._bytes = 0
        self._counts: dict[str, int | None] = {}
        """The host's, by the fields of `Usage`. None stands for one that was malformed."""
        self._is_final = False

    def answered_by(self, model: object) -> None:
        self._answering = model_id(model) or self._answering

    def write(self, text: str) -> str:
        """Add to the text. It gives the piece back without the lone surrogates that JSON allows."""
        self._pieces.append(text.encode(errors="replace").decode())
        self.charge(text)
        return self._pieces[-1]

    def argue(self, call: Call, arguments: str) -> None:
        call.arguments += arguments
        self.charge(arguments)

    def charge(self, output: str) -> None:
        """Count what the model wrote, whether or not the caller gets it."""
        self._bytes += len(output.encode(errors="replace"))
        if self._bytes > MAX_REPLY_BYTES:
            raise LimitExceededError(f"{self._model} wrote more than the limit of 8 MiB")

    def report(self, *, final: bool, **counts: object) -> None:
        """Take the host's figures so far. One that is None stays as it was."""
        given = {name: count for name, count in counts.items() if count is not None}
        self._counts |= {name: n if is_count(n) else None for name, n in given.items()}
        self._is_final |= final and "output_tokens" in given

    @property
    def usage(self) -> Usage:
        counts = self._counts
        read, written = counts.get("cache_read_tokens") or 0, counts.get("cache_write_tokens") or 0
        given, output = counts.get("input_tokens"), counts.get("output_tokens")
        if output is None or not self._is_final:
            seen = min(-(-self._bytes // BYTES_PER_TOKEN), self._prompt.max_tokens)
            output = max(output or 0, seen)
        return Usage(
            input_tokens=max(self._guessed_input - read - written, 0) if given is None else given,
            cache_read_tokens=read,
            cache_write_tokens=written,
            output_tokens=output,
            model=self._answering,
            estimated=given is None or None in counts.values() or not self._is_final,
        )

    def reply(self, reason: StopReason) -> Reply:
        """Raises UnavailableError unless each call is one that the caller can run."""
        calls: dict[str, ToolCall] = {}
        # Of an interrupted reply, not even a call that looks whole is known to be all of the plan.
        for call in self.calls if reason in (StopReason.END_TURN, StopReason.TOOL_USE) else ():
            id = call.id if call.id and call.id not in calls else f"call_{secrets.token_hex(12)}"
            calls[id] = ToolCall(id, self._name(call), self._arguments(call))
        if reason is StopReason.TOOL_USE and not calls:
            raise UnavailableError(f"{self._model} announced a tool call and made none; try again")
        return Reply(
            text="".join(self._pieces),
            tier=self._model.host,
            stop_reason=StopReason.TOOL_USE if calls else reason,
            usage=self.usage,
            tool_calls=tuple(calls.values()),
        )

    def _name(self, call: Call) -> str:
        prompt = self._prompt
        is_allowed = prompt.tool_choice != "none" and prompt.required_tool in ("", call.name)
        if not (call.name and is_allowed):
            message = f"{self._model} called the tool {call.name[:64]!r}, which it wasn't to call"
            raise UnavailableError(f"{message}; try again")
        return call.name

    def _arguments(self, call: Call) -> dict[str, Any]:
        try:
            arguments = json.loads(call.arguments.strip() or "{}")
            json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            raise UnavailableError(
                f"{self._model} called {call.name[:64]!r} with arguments that aren't a JSON object "
                f"({call.arguments[:100]!r}); try again"
            )
        return arguments
