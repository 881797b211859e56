"""Records as messages."""

from collections.abc import Iterable

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.core.times import timestamp
from ferrum.services.machines.drivers.base import Sighting
from ferrum.services.machines.machine import Entry, Machine, Snapshot


def state(name: str) -> pb.State.ValueType:
    return pb.State.Value(f"STATE_{name.upper() or 'UNSPECIFIED'}")


def actions(names: Iterable[str]) -> list[pb.Action.ValueType]:
    return sorted(pb.Action.Value(f"ACTION_{one.upper()}") for one in names if one != "snapshot")


def detail(
    machine: Machine, seen: Sighting, allowed: list[str], log: list[Entry]
) -> pb.GetMachineResponse:
    return pb.GetMachineResponse(
        id=machine.id,
        name=machine.name,
        state=state(machine.state),
        task=machine.task,
        fault=machine.fault,
        driver=machine.driver,
        size=machine.size,
        allowed=actions(allowed),
        isolation=seen.isolation,
        isolation_gaps=seen.gaps,
        idle_seconds=machine.idle_seconds,
        created_at=timestamp(machine.created_at_us),
        used_at=timestamp(machine.used_at_us),
        actions=map(_entry, log),
    )


def listed(machine: Machine) -> pb.ListedMachine:
    return pb.ListedMachine(
        id=machine.id,
        name=machine.name,
        state=state(machine.state),
        task=machine.task,
        driver=machine.driver,
        size=machine.size,
        used_at=timestamp(machine.used_at_us),
    )


def listed_snapshot(snapshot: Snapshot) -> pb.ListedSnapshot:
    return pb.ListedSnapshot(
        snapshot_id=snapshot.id,
        name=snapshot.name,
        machine_id=snapshot.machine_id,
        driver=snapshot.driver,
        ready=bool(snapshot.image),
        created_at=timestamp(snapshot.created_at_us),
    )


def _entry(entry: Entry) -> pb.LoggedAction:
    return pb.LoggedAction(
        action=entry.action,
        principal=entry.principal,
        state_before=state(entry.state_before),
        state_after=state(entry.state_after),
        note=entry.note,
        started_at=timestamp(entry.started_at_us),
        ended_at=timestamp(entry.ended_at_us) if entry.ended_at_us else None,
    )
