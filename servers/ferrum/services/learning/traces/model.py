"""A trace, whichever agent wrote it. Its texts are redacted and cut short, and are only data."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any


class Outcome(StrEnum):
    """What the last test command's exit status says. What the agent claims counts for nothing."""

    UNKNOWN = "unknown"
    FAILED = "failed"
    PASSED = "passed"


@dataclass(kw_only=True, slots=True)
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    command: str = ""
    """The command line, if the tool is a shell."""
    edited: list[str] = field(default_factory=list)
    """The files that it set out to edit."""
    remark: str = ""
    """What the agent said before it."""
    result: str = ""
    failed: bool = False
    exit_code: int | None = None
    unanswered: bool = False
    seconds: float = 0


@dataclass(kw_only=True, slots=True)
class Prompt:
    text: str
    after_calls: int
    """How many of the trace's `calls` came before it."""


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0
    """With those read from and written to a cache."""
    cached_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
        )


@dataclass(kw_only=True, slots=True)
class Trace:
    id: str = ""
    """The same whenever this session is read, however it has grown."""
    revision: int = 0
    """Rises as the session grows."""
    format: str = ""
    agent: str = ""
    model: str = ""
    session_id: str = ""
    subagent: bool = False
    """Another agent set the task, so no prompt is a person's."""
    folder: str = ""
    real_folder: str = field(default="", repr=False)
    """The working folder before redaction, by which to find its repository."""
    domain: str = ""
    started_at: datetime | None = None
    seconds: float = 0
    task: str = ""
    prompts: list[Prompt] = field(default_factory=list)
    """What the user said after setting the task."""
    calls: list[Call] = field(default_factory=list)
    omitted_calls: int = 0
    """Those from the middle of a trace that is too long to keep."""
    answer: str = ""
    """The agent's last words."""
    usage: Usage = field(default_factory=Usage)
    cost: Decimal | None = None
    """In US dollars, if the trace states it."""
    outcome: Outcome = Outcome.UNKNOWN
    test_result: str = ""
    """What the outcome rests on."""

    @property
    def tool_calls(self) -> int:
        return len(self.calls) + self.omitted_calls
