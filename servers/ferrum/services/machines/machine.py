"""The records that the layers share."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from ferrum.core.times import now


class State(StrEnum):
    BUILDING = auto()
    ACTIVE = auto()
    STOPPED = auto()
    PAUSED = auto()
    SUSPENDED = auto()
    ERROR = auto()
    DELETED = auto()


@dataclass(frozen=True, kw_only=True)
class Machine:
    id: str
    name: str
    owner: str
    driver: str
    node: str
    """The data folder whose daemon looks after it."""
    size: str = ""
    image: str = ""
    """What its disk begins as, in the driver's terms."""
    checkout: str = ""
    """The folder whose policy binds it."""
    idle_seconds: int = 0
    delete_when_idle: bool = False
    state: State = State.BUILDING
    task: str = ""
    fault: str = ""
    version: int = 0
    """Counts the changes of `state` and `task`. Each is made only if this is still the same."""
    created_at_us: int = field(default_factory=now)
    used_at_us: int = field(default_factory=now)
    number: int = 0


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    id: str
    name: str
    owner: str
    driver: str
    node: str
    machine_id: str
    size: str
    image: str = ""
    """Empty until it is ready."""
    created_at_us: int = field(default_factory=now)
    number: int = 0


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Of the action log."""

    action: str
    principal: str
    state_before: str
    state_after: str
    note: str
    started_at_us: int
    ended_at_us: int | None
