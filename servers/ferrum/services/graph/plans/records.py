"""What `Plans` takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import Literal

LISTED = 100
"""The most keys in a result's list of steps that are ready, failed or blocked."""


class StepStatus(StrEnum):
    WAITING = auto()
    READY = auto()
    CLAIMED = auto()
    DONE = auto()
    FAILED = auto()
    BLOCKED = auto()
    CANCELLED = auto()


Counts = Mapping[str, int]
"""How many steps have each status. A status that none has is left out."""


class PlanStatus(StrEnum):
    OPEN = auto()
    DONE = auto()
    FAILED = auto()
    CANCELLED = auto()

    @classmethod
    def of(cls, counts: Counts) -> "PlanStatus":
        if StepStatus.READY in counts or StepStatus.CLAIMED in counts:
            return cls.OPEN
        if StepStatus.FAILED in counts or StepStatus.BLOCKED in counts:
            return cls.FAILED
        return cls.CANCELLED if counts.keys() == {StepStatus.CANCELLED} else cls.DONE


class Reason(StrEnum):
    DONE = auto()
    WAITING = auto()
    BLOCKED = auto()


@dataclass(frozen=True)
class NewStep:
    key: str
    title: str
    after: Sequence[str] = ()
    """The keys of the steps that must be done first."""


@dataclass(frozen=True)
class Step:
    key: str
    title: str
    status: StepStatus
    after: tuple[str, ...]
    agent: str
    """Who claimed it last."""
    attempts: int
    summary: str
    """What its latest finish said."""
    tools: tuple[str, ...]
    blocked_by: str
    """If it is blocked, a failed or cancelled step that holds it up."""
    lease_expires_at: datetime | None


@dataclass(frozen=True)
class Plan:
    id: str
    goal: str
    graph: str
    status: PlanStatus
    created_at: datetime
    counts: Counts
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Ready:
    steps: tuple[Step, ...]
    counts: Counts
    failed: tuple[str, ...]
    blocked: tuple[str, ...]
    note: str
    """What is blocked and by what, or else why no step is ready."""


@dataclass(frozen=True)
class Claim:
    key: str
    title: str
    token: str
    fence: int
    """Higher for each later claim of the step."""
    lease_expires_at: datetime


@dataclass(frozen=True)
class NoClaim:
    """False as a condition, where a `Claim` is true."""

    reason: Reason
    note: str

    def __bool__(self) -> Literal[False]:
        return False


@dataclass(frozen=True)
class Finished:
    ready: tuple[str, ...]
    """Steps that this made ready."""
    blocked: tuple[str, ...]
    """Steps that this blocked."""
    counts: Counts


@dataclass(frozen=True)
class Recalled:
    plan: Plan
    score: float
    """How alike the goals are, from 0 to 1."""
