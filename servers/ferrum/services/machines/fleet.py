"""Which machine or snapshot a caller means, and whether it is theirs and this node's."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.client.context import OPERATOR
from ferrum.core.ids import id_for
from ferrum.core.workspace import choose_workspace
from ferrum.services.machines.machine import Machine, Snapshot
from ferrum.services.machines.store import Store

Record = TypeVar("Record", Machine, Snapshot)

_IDLE_SECONDS = 4 * 3600


class Fleet:
    def __init__(self, store: Store, node: str) -> None:
        self._store = store
        self.node = node

    async def machine(self, id: str, context: CallContext) -> Machine:
        found = await self._store.machines(id=id, **whose(context))
        found = found or _named(await self._store.machines(live=True, **whose(context)), id)
        return self._only(found, "machine", id)

    async def snapshot(self, id: str, context: CallContext) -> Snapshot:
        every = await self._store.snapshots(**whose(context))
        found = [one for one in every if one.id == id] or _named(every, id)
        snapshot = self._only(found, "snapshot", id)
        if not snapshot.image:
            raise PreconditionError(f"the snapshot {id!r} is still being taken; try again later")
        return snapshot

    async def new_machine(self, request: pb.CreateMachineRequest, context: CallContext) -> Machine:
        """The record that a request asks for. It isn't stored yet."""
        checkout = choose_workspace(context, request.workspace) if context.roots else ""
        idle_seconds = request.idle_seconds if request.HasField("idle_seconds") else _IDLE_SECONDS
        machine = Machine(
            id=id_for("machine", request.request_id, context.principal),
            name=_checked_name(request.name),
            owner=context.principal,
            driver=request.driver.lower() or "local",
            node=self.node,
            size=request.size,
            image=request.image,
            checkout=str(context.origin or checkout),
            idle_seconds=idle_seconds,
            delete_when_idle=request.delete_when_idle,
        )
        if request.image and (request.snapshot or machine.driver == "local"):
            raise InvalidArgumentError(
                "`image` is for OpenStack, and not with `snapshot`; a local machine has this "
                "system's programs",
                field="image",
            )
        if not request.snapshot:
            return machine
        saved = await self.snapshot(request.snapshot, context)
        if request.driver and machine.driver != saved.driver:
            raise InvalidArgumentError(
                f"the snapshot {saved.name!r} is the {saved.driver} driver's; leave out `driver`",
                field="driver",
            )
        return replace(
            machine, driver=saved.driver, image=saved.image, size=machine.size or saved.size
        )

    async def new_snapshot(self, name: str, machine: Machine) -> Snapshot:
        """The record of a snapshot that is yet to be taken."""
        return Snapshot(
            id=id_for("snapshot", ""),
            name=await self._snapshot_name(name, machine),
            owner=machine.owner,
            driver=machine.driver,
            node=machine.node,
            machine_id=machine.id,
            size=machine.size,
        )

    async def _snapshot_name(self, wanted: str, machine: Machine) -> str:
        taken = await self._store.snapshots(owner=machine.owner)
        if not wanted:
            names = (f"{machine.name[:55]}-{number}" for number in itertools.count(1))
            return next(name for name in names if not _named(taken, name))
        if _named(taken, wanted):
            raise PreconditionError(
                f"there is a snapshot {wanted!r}; delete it, or use another `name`", field="name"
            )
        return _checked_name(wanted)

    def _only(self, found: Sequence[Record], noun: str, id: str) -> Record:
        if not found:
            raise NotFoundError(f"there is no {noun} {id!r} among yours; list them for their ids")
        if len(found) > 1:
            ids = ", ".join(one.id for one in found)
            raise InvalidArgumentError(f"several {noun}s are called {id!r}; use an id: {ids}")
        if found[0].node != self.node:
            raise PreconditionError(
                f"the {noun} {id!r} belongs to the node {found[0].node}; call its server"
            )
        return found[0]


def whose(context: CallContext) -> dict[str, Any]:
    return {} if OPERATOR in context.scopes else {"owner": context.principal}


def _checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise InvalidArgumentError(
            f"`name` is {name!r}; use one line of visible text", field="name"
        )
    return name.strip()


def _named(records: Sequence[Record], name: str) -> list[Record]:
    return [one for one in records if one.name.casefold() == name.strip().casefold()]
