"""What every engine takes and gives."""

import json
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal, Protocol

from ferrum.client.errors import FerrumError, LimitExceededError

MAX_LOCAL_CONTEXT = 8192
"""A local model's context, unless its own is shorter. Its cache is allocated whole, at load."""

# How both local engines sample above temperature 0.
TOP_K = 40
TOP_P = 0.95

BYTES_PER_TOKEN = 4
"""For guesses, where a host gives no figure."""

Schema = Mapping[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Schema


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Turn:
    role: Literal["user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    """An assistant's. Each is answered by one of the tool turns that follow at once."""
    tool_call_id: str = ""
    is_error: bool = False


@dataclass(frozen=True, kw_only=True)
class Prompt:
    turns: tuple[Turn, ...]
    system: str = ""
    max_tokens: int
    temperature: float = 0
    top_p: float | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "required", "none"] = "auto"
    required_tool: str = ""
    schema: Schema | None = None
    """What the reply's text must satisfy, as JSON. Never given beside tools."""
    streamed: bool = False
    """Someone reads the text as it comes. Otherwise an engine may give only the reply."""


class StopReason(Enum):
    END_TURN = auto()
    MAX_TOKENS = auto()
    STOP_SEQUENCE = auto()
    REFUSAL = auto()
    TOOL_USE = auto()


@dataclass(frozen=True, kw_only=True)
class Usage:
    """All that an attempt has used so far."""

    input_tokens: int = 0
    """The prompt's tokens, less those that the two cache counts hold."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    model: str = ""
    """The id of the model that answers, if a host has said. It may not be the one asked for."""
    estimated: bool = False
    """The host gave no figures. Its figures stand even if they are zero."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str
    tier: str
    """The name of the engine that wrote it."""
    stop_reason: StopReason
    usage: Usage
    tool_calls: tuple[ToolCall, ...] = ()


Event = str | Usage | Reply
"""A piece of the text, the usage whenever it is known better, and last of all the whole reply."""


class TransientError(Exception):
    """A host failed in a way that the same request may not meet a moment later."""

    def __init__(self, error: FerrumError, after: float | None = None) -> None:
        super().__init__(str(error))
        self.error = error
        self.after = error.retry_after = after
        """The seconds that the host asked for."""


class Engine(Protocol):
    """One model, ready to answer."""

    @property
    def alive(self) -> bool:
        """False once it has failed for good, and must be replaced."""

    def generate(self, prompt: Prompt) -> AsyncGenerator[Event, None]:
        """One attempt. It ends with a `Reply`, or raises a `FerrumError` or a `TransientError`.

        Calls may overlap. Closing or cancelling one stops its work. It gives a `Usage` as soon as
        the prompt has been accepted, since from then on the attempt costs something.
        """

    async def count_tokens(self, prompt: Prompt) -> int | None:
        """None if it has no way to."""

    async def aclose(self) -> None:
        """Release the model. No call may be in progress."""


def guess_tokens(prompt: Prompt) -> int:
    return -(-prompt_bytes(prompt) // BYTES_PER_TOKEN)


def guess_tokens_of(texts: Iterable[str]) -> int:
    return sum(-(-len(text.encode()) // BYTES_PER_TOKEN) for text in texts)


def prompt_bytes(prompt: Prompt) -> int:
    """Of all that the caller wrote. No tokenizer makes more tokens of a text than it has bytes."""
    calls = [vars(call) for turn in prompt.turns for call in turn.tool_calls]
    structured = [*map(vars, prompt.tools), *calls, *filter(None, [prompt.schema])]
    texts = [prompt.system, *(turn.content + turn.tool_call_id for turn in prompt.turns)]
    return sum(len(text.encode()) for text in (*texts, *map(json.dumps, structured)))


def reply_budget(prompt: Prompt, prompt_tokens: int, context_tokens: int) -> int:
    """The most tokens that the reply may have. Raises LimitExceededError if there's no room."""
    if prompt_tokens >= context_tokens:
        raise LimitExceededError(
            f"the prompt has {prompt_tokens} tokens, and the model's context holds "
            f"{context_tokens} with the reply; shorten the prompt",
            reason="context",
        )
    return min(prompt.max_tokens, context_tokens - prompt_tokens)
