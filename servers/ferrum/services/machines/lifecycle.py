"""Moves: each is claimed by compare-and-set, done by a driver in the background, and settled."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ferrum.client import CallContext, FerrumError, PreconditionError
from ferrum.core.times import now
from ferrum.services.machines import moves
from ferrum.services.machines.drivers.base import Driver, Sighting
from ferrum.services.machines.machine import Machine, Snapshot, State
from ferrum.services.machines.store import Store

_log = logging.getLogger(__name__)
_Work = Callable[[], Awaitable[None]]


class Lifecycle:
    def __init__(self, store: Store, drivers: Mapping[str, Driver]) -> None:
        self._store, self._drivers = store, drivers
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._claiming = asyncio.Lock()
        """Held from a claim until its work is in `_tasks`, so that it never looks abandoned."""
        self.changed = asyncio.Event()

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    async def create(self, machine: Machine, context: CallContext) -> None:
        driver = self._drivers[machine.driver]
        machine = replace(await driver.complete(machine), task=moves.MOVES["create"].task)
        async with self._claiming:
            if await self._store.add(machine):
                self._start(machine, "create", lambda: driver.act("create", machine, context))

    async def act(
        self, machine: Machine, action: str, context: CallContext, size: str = "", note: str = ""
    ) -> None:
        driver = self._drivers[machine.driver]
        wanted = machine
        moves.check(machine, action, driver.actions)
        await driver.prepare(action, machine)
        if action == "resize":
            wanted = await driver.complete(replace(machine, size=size))
            if wanted.size == machine.size:
                raise PreconditionError(f"{machine.name!r} has the size {machine.size} already")
        async with self._claiming:
            claimed = await self._claim(machine, action, context, note)
            wanted = replace(claimed, size=wanted.size)
            self._start(claimed, action, lambda: driver.act(action, wanted, context), wanted.size)

    async def snapshot(self, machine: Machine, snapshot: Snapshot, context: CallContext) -> None:
        async def take() -> None:
            try:
                image = await self._drivers[machine.driver].snapshot(machine, snapshot.id)
                await self._store.finish_snapshot(snapshot.id, image)
            except BaseException:
                await self.drop(snapshot)
                raise

        async with self._claiming:
            await self._store.add_snapshot(snapshot)
            try:
                machine = await self._claim(machine, "snapshot", context)
            except FerrumError:
                await self._store.remove_snapshot(snapshot.id)
                raise
            self._start(machine, "snapshot", take)

    async def drop(self, snapshot: Snapshot) -> None:
        await self._drivers[snapshot.driver].delete_image(snapshot.image or snapshot.id)
        await self._store.remove_snapshot(snapshot.id)

    async def settled(self, id: str, seconds: float | None) -> Machine:
        """The machine once it has no task in flight, or the time has run out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while task := self._tasks.get(id):
                    await asyncio.wait([task])
        return await self._store.get(id)

    async def reconcile(self, machine: Machine) -> tuple[Machine, Sighting]:
        """Make the record say what really runs. An error stays until somebody acts on it."""
        if machine.task:
            async with self._claiming:
                if machine.id in self._tasks:
                    return machine, Sighting(None)
        if machine.state == State.DELETED:
            return machine, Sighting(None)
        if machine.task == moves.MOVES["delete"].task:
            return await self._delete_again(machine), Sighting(None)
        seen = await self._drivers[machine.driver].observe(machine)
        is_as_recorded = machine.state in (seen.state, State.ERROR)
        if seen.state is None or (is_as_recorded and not machine.task):
            return machine, seen
        found: dict[str, Any] = {} if is_as_recorded else {"state": seen.state, "fault": seen.fault}
        note = "Ferrum was stopped in the middle of it" if machine.task else seen.fault
        changed = await self._store.settle(machine, note, **found)
        if changed and machine.task:
            for snapshot in await self._store.snapshots(machine_id=machine.id, image=""):
                await self.drop(snapshot)
        return changed or await self._store.get(machine.id), seen

    async def aclose(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _claim(
        self, machine: Machine, action: str, context: CallContext, note: str = ""
    ) -> Machine:
        supported, task = self._drivers[machine.driver].actions, moves.MOVES[action].task
        moves.check(machine, action, supported)
        while not (
            claimed := await self._store.begin(machine, action, task, context.principal, note)
        ):
            machine = await self._store.get(machine.id)
            if action != "delete" or not context.principal:
                raise moves.refusal(machine, "another action came first", supported)
            moves.check(machine, action, supported)
        return claimed

    async def _delete_again(self, abandoned: Machine) -> Machine:
        driver, nobody = self._drivers[abandoned.driver], CallContext(principal="")
        async with self._claiming:
            claimed = await self._store.begin(abandoned, "delete", abandoned.task, "")
            if claimed:
                self._start(claimed, "delete", lambda: driver.act("delete", claimed, nobody))
        return await self._store.get(abandoned.id)

    def _start(self, machine: Machine, action: str, work: _Work, size: str = "") -> None:
        def forget(task: asyncio.Task[None]) -> None:
            if self._tasks.get(machine.id) is task:
                del self._tasks[machine.id]
            if not task.cancelled() and task.exception():
                _log.error("%s of %s wasn't recorded: %s", action, machine.id, task.exception())
            self.changed.set()

        if superseded := self._tasks.get(machine.id):
            superseded.cancel()
        doing = self._do(machine, action, work, size or machine.size, superseded)
        self._tasks[machine.id] = asyncio.create_task(doing)
        self._tasks[machine.id].add_done_callback(forget)

    async def _do(
        self,
        machine: Machine,
        action: str,
        work: _Work,
        size: str,
        superseded: asyncio.Task[None] | None,
    ) -> None:
        if superseded:
            await asyncio.wait([superseded])
        try:
            await work()
        except Exception as error:
            if not isinstance(error, FerrumError | OSError):
                _log.exception("the %s driver failed", machine.driver)
            cause = f"{action} failed: {error}"
            # A snapshot that fails has done the machine no harm.
            harm = {} if action == "snapshot" else {"state": State.ERROR, "fault": cause}
            await self._store.settle(machine, cause, **harm)
        else:
            state = moves.MOVES[action].target or machine.state
            fault = "" if moves.MOVES[action].target else machine.fault
            await self._store.settle(machine, state=state, fault=fault, size=size, used_at_us=now())
