"""Which machine or snapshot a caller means, and whether it is theirs and this node's."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

from ferrum.client import CallContext, InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.client.context import OPERATOR
from ferrum.services.machines.machine import Machine, Snapshot
from ferrum.services.machines.store import Store

Record = TypeVar("Record", Machine, Snapshot)


class Fleet:
    def __init__(self, store: Store, node: str) -> None:
        self._store, self.node = store, node

    async def machine(self, id: str, context: CallContext) -> Machine:
        found = await self._store.machines(id=id, **whose(context))
        found = found or _named(await self._store.machines(live=True, **whose(context)), id)
        return self._only(found, "machine", id)

    async def snapshot(self, id: str, context: CallContext) -> Snapshot:
        every = await self._store.snapshots(**whose(context))
        found = [one for one in every if one.id == id] or _named(every, id)
        snapshot = self._only(found, "snapshot", id)
        if not snapshot.image:
            raise PreconditionError(f"the snapshot {id!r} is still being taken")
        return snapshot

    async def snapshot_name(self, wanted: str, machine: Machine) -> str:
        taken = await self._store.snapshots(owner=machine.owner)
        if not wanted:
            names = (f"{machine.name[:55]}-{number}" for number in itertools.count(1))
            return next(name for name in names if not _named(taken, name))
        if _named(taken, wanted):
            raise PreconditionError(
                f"there is a snapshot {wanted!r}; delete it, or use another name"
            )
        return checked_name(wanted)

    def _only(self, found: Sequence[Record], noun: str, id: str) -> Record:
        if not found:
            raise NotFoundError(f"there is no {noun} {id!r} among yours")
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


def checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise InvalidArgumentError("a name must be one line of visible text", field="name")
    return name.strip()


def _named(records: Sequence[Record], name: str) -> list[Record]:
    return [one for one in records if one.name.casefold() == name.strip().casefold()]
