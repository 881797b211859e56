"""What differs from one outside agent to the next: how it is started, and what it says."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.services.agent.executors.outside.door import Door, ModelHost


@dataclass(frozen=True, kw_only=True)
class Occasion:
    prompt: str
    """It is also the job's standard input."""
    clone: Path
    folder: Path
    """An empty one for the agent's own files. The job may change it, and it is then removed."""
    dollars: Decimal | None
    """What the tightest budget in money has left."""
    door: Door | None = None
    """Where it is to send its calls, in place of its `host`."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    argv: Sequence[str]
    environment: Mapping[str, str]
    readable: Sequence[Path] = ()
    inputs: Mapping[str, Path] = field(default_factory=dict)
    """Files to lay over the clone, by their place in it. They are no part of the work."""
    logins: Mapping[Path, Path] = field(default_factory=dict)
    """The user's files that the agent may renew, each with the place of the agent's copy."""
    settings: object = None
    """Whatever else it is given that may hold a secret."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    provider: str
    model: str
    input_tokens: int = 0
    """Without the cache's."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    output_tokens: int = 0
    web_searches: int = 0
    speed: str = ""


@dataclass(frozen=True)
class Doing:
    text: str


@dataclass(frozen=True)
class Step:
    tool: str
    arguments: dict[str, Any]
    result: str
    failed: bool

    @property
    def action(self) -> str:
        command = self.arguments.get("command") if len(self.arguments) == 1 else None
        return command if isinstance(command, str) else f"{self.tool} {json.dumps(self.arguments)}"


@dataclass(frozen=True)
class Said:
    """For the transcript."""

    text: str


@dataclass(frozen=True)
class Trouble:
    """A call to its model failed. It may try again."""

    message: str
    status: int | None = None
    seconds: float | None = None
    """How long the host asked to be left alone."""


@dataclass(frozen=True)
class Answered:
    """Its model has begun to answer, so any trouble is over."""


Event = Usage | Doing | Step | Said | Trouble | Answered


class Listener(Protocol):
    """Follows one start of an agent."""

    def hear(self, line: str) -> Iterable[Event]:
        """Take a line of its standard output."""

    def look(self, *, ended: bool) -> Iterable[Event]:
        """What there is to add by now, as from its files."""

    def conclude(self, exit_code: int, last_output: str) -> str:
        """Having ended by itself, what cut it short. Raises as `Session.attempt` does."""


class Agent(Protocol):
    about: pb.Executor
    host: ModelHost | None
    """Set if its calls can go through a door."""

    def prepare(self, occasion: Occasion) -> tuple[Launch, Listener]: ...
