"""What a run asks of an executor, and how an executor says that it can't go on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import Ferrum
from ferrum.services.agent.keepsake import Keepsake
from ferrum.services.agent.referee import Referee
from ferrum.services.agent.task_list import Task


@dataclass(frozen=True, kw_only=True)
class Post:
    """Where an agent works."""

    task: Task
    """Without its `check`."""
    ferrum: Ferrum
    """Its only root is the task's clone, in which nothing is held out. It notes each call for the
    task's episode."""
    records: Path
    """For whatever a person may want to inspect afterwards. It outlasts the run."""
    report: Callable[[str], None]
    note: Callable[[ToolCall], None] = lambda _: None
    """Adds to the episode a call that `ferrum` didn't see."""

    @property
    def folder(self) -> Path:
        return self.ferrum.context.roots[0]


@dataclass(frozen=True, kw_only=True)
class Assignment(Post):
    referee: Referee
    """Knows the task's tests, and how they fail at the start."""
    advice: str = ""
    """Lessons or instructions that go with the task."""
    keepsake: Keepsake | None = None
    """Has the replies that were paid for before the work was cut short."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    number: int
    """From 1. One that was paused, or whose daemon was killed, is made again under its number."""
    seconds: float
    """How long it may take. It is cancelled a little later."""
    failures: Sequence[TestResult] = ()
    """The task's tests that fail on the clone as it is."""
    findings: Sequence[str] = ()
    """What else was wrong with the last attempt, whose work is still in the clone."""


class Session(Protocol):
    """One executor at one task."""

    async def attempt(self, attempt: Attempt) -> str:
        """Leave the work in the clone's working tree, and say what cut it short, if anything did.

        When it is cancelled, nothing may go on running or spending.

        Raises:
            PausedError: It can be made again later.
            ExecutorError: No task can be worked.
            GaveUpError: Another attempt would be no use.
            FerrumError: This task can't go on, as when a budget is spent.
        """


class Executor(Protocol):
    about: pb.Executor

    def take(self, assignment: Assignment) -> Session: ...


class Hindrance(Enum):
    RATE_LIMIT = auto()
    OUTAGE = auto()
    LOGIN = auto()
    """Only a person can mend it, as with an account that is out of credit."""


class PausedError(Exception):
    """Something that is no fault of the task's is in the way, so it costs no attempt."""

    def __init__(self, hindrance: Hindrance, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.hindrance = hindrance
        self.seconds = seconds
        """How long the host asked to be left alone."""
        self.lost_seconds = 0.0
        """How long the executor had been trying in vain, which is no part of the task's time."""


class ExecutorError(Exception):
    """The executor can't be had, so no further task can be worked either."""


class GaveUpError(Exception):
    """The executor sees no way to do this task, which then has failed."""
