"""What every engine takes and gives."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, Protocol

from ferrum.client.errors import LimitExceededError

MAX_LOCAL_CONTEXT = 8192
"""A local model's context, unless its own is shorter. Its cache is allocated whole, at load."""

# How both local engines sample above temperature 0.
TOP_K = 40
TOP_P = 0.95


@dataclass(frozen=True)
class Turn:
    role: Literal["user", "assistant"]
    content: str


@dataclass(frozen=True, kw_only=True)
class Prompt:
    turns: tuple[Turn, ...]
    system: str = ""
    max_tokens: int
    temperature: float = 0
    seed: int | None = None
    stop: tuple[str, ...] = ()


class StopReason(Enum):
    END_TURN = auto()
    MAX_TOKENS = auto()
    STOP_SEQUENCE = auto()
    REFUSAL = auto()


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str
    tier: str
    """The name of the engine that wrote it."""
    stop_reason: StopReason
    input_tokens: int
    """The prompt's tokens, less those that the two cache counts hold."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int


class Engine(Protocol):
    """One model, ready to answer."""

    @property
    def alive(self) -> bool:
        """False once it has failed for good, and must be replaced."""

    async def generate(self, prompt: Prompt) -> Reply:
        """A whole reply, or a `FerrumError`. Calls may overlap; cancelling one stops its work."""

    async def aclose(self) -> None:
        """Release the model. No call may be in progress."""


def reply_budget(prompt: Prompt, prompt_tokens: int, context_tokens: int) -> int:
    """The most tokens that the reply may have. Raises LimitExceededError if there's no room."""
    if prompt_tokens >= context_tokens:
        raise LimitExceededError(
            f"the prompt has {prompt_tokens} tokens, and the model's context holds "
            f"{context_tokens} with the reply; shorten the prompt"
        )
    return min(prompt.max_tokens, context_tokens - prompt_tokens)
