"""The transition table. It is OpenStack Nova's."""

from collections.abc import Collection
from dataclasses import dataclass

from ferrum.client import PreconditionError
from ferrum.services.machines.machine import Machine, State


@dataclass(frozen=True)
class Move:
    task: str
    """What the machine is doing meanwhile."""
    sources: frozenset[State]
    target: State | None = None
    """None if it ends where it began."""


def _move(task: str, sources: str, target: str = "") -> Move:
    return Move(task, frozenset(map(State, sources.split())), State(target) if target else None)


MOVES = {
    "create": _move("spawning", "", "active"),
    "start": _move("starting", "stopped", "active"),
    "stop": _move("stopping", "active error", "stopped"),
    "reboot": _move("rebooting", "active", "active"),
    "hard_reboot": _move("rebooting_hard", "active stopped paused suspended error", "active"),
    "pause": _move("pausing", "active", "paused"),
    "unpause": _move("unpausing", "paused", "active"),
    "suspend": _move("suspending", "active", "suspended"),
    "resume": _move("resuming", "suspended", "active"),
    "resize": _move("resizing", "active stopped"),
    "snapshot": _move("snapshotting", "active stopped paused suspended"),
    "delete": _move("deleting", "building active stopped paused suspended error", "deleted"),
}


def allowed(machine: Machine, supported: Collection[str] = MOVES) -> list[str]:
    """Only `delete` takes over from a task in flight."""
    return [
        action
        for action, move in MOVES.items()
        if action in supported
        and machine.state in move.sources
        and (not machine.task or (action == "delete" and machine.task != move.task))
    ]


def check(machine: Machine, action: str, supported: Collection[str]) -> None:
    if action not in supported:
        raise refusal(machine, f"the {machine.driver} driver can't {action}", supported)
    if action not in allowed(machine, supported):
        raise refusal(machine, f"can't {action.replace('_', ' ')}", supported)


def refusal(machine: Machine, what: str, supported: Collection[str]) -> PreconditionError:
    task = f", and {machine.task}" if machine.task else ""
    fault = f" ({machine.fault})" if machine.fault else ""
    moves = ", ".join(one for one in allowed(machine, supported) if one != "snapshot") or "nothing"
    return PreconditionError(
        f"{what}: {machine.name!r} is {machine.state}{task}{fault}; allowed from there: {moves}"
    )
