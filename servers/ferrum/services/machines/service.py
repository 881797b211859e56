"""The machines servicer."""

import asyncio
import math
from contextlib import suppress

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.client import (
    CallContext,
    Channel,
    InvalidArgumentError,
    PreconditionError,
    UnavailableError,
)
from ferrum.core.nodes import node_name
from ferrum.core.paging import Page
from ferrum.core.service import Service, ask_to_resume
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.services.machines import moves, views
from ferrum.services.machines.commands import Commands
from ferrum.services.machines.copying import Copier
from ferrum.services.machines.drivers.base import Sighting
from ferrum.services.machines.drivers.choice import Drivers
from ferrum.services.machines.fleet import Fleet, whose
from ferrum.services.machines.keeper import Keeper
from ferrum.services.machines.lifecycle import Lifecycle
from ferrum.services.machines.machine import Machine, State
from ferrum.services.machines.store import Store

_SETTLE_SECONDS = 30
_PAGE = 100


class MachinesService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._store = Store(settings)
        self._fleet = Fleet(self._store, node_name(settings))
        self._drivers = Drivers(settings, self._fleet.node, self.clients)
        self._lifecycle = Lifecycle(self._store, self._drivers)
        self._keeper = Keeper(self._store, self._lifecycle, self._fleet.node)
        self._commands = Commands(self._keeper)

    async def create_machine(
        self, request: pb.CreateMachineRequest, context: CallContext
    ) -> pb.CreateMachineResponse:
        await self._keeper.wake()
        ask_to_resume(self.settings, "machines")
        machine = await self._fleet.new_machine(request, context)
        await self._lifecycle.create(machine, context)
        machine = await self._lifecycle.settled(machine.id, _briefly(context))
        return pb.CreateMachineResponse(
            id=machine.id, state=views.state(machine.state), task=machine.task, fault=machine.fault
        )

    async def act_on_machine(
        self, request: pb.ActOnMachineRequest, context: CallContext
    ) -> pb.ActOnMachineResponse:
        action = pb.Action.Name(request.action).removeprefix("ACTION_").lower()
        if request.size and action != "resize":
            raise InvalidArgumentError(
                f"`size` is only for resize; leave it out to {action}", field="size"
            )
        machine, _ = await self._current(request.id, context)
        if action == "resize" and not request.size:
            moves.check(machine, action, self._drivers[machine.driver].actions)
            raise InvalidArgumentError("resize needs a `size`", field="size")
        await self._lifecycle.act(machine, action, context, request.size)
        machine = await self._lifecycle.settled(machine.id, _briefly(context))
        return pb.ActOnMachineResponse(
            id=machine.id, state=views.state(machine.state), task=machine.task, fault=machine.fault
        )

    async def get_machine(
        self, request: pb.GetMachineRequest, context: CallContext
    ) -> pb.GetMachineResponse:
        machine, seen = await self._current(request.id, context)
        if machine.task and request.wait_seconds:
            seconds = min(request.wait_seconds, context.patience or math.inf)
            if (await self._lifecycle.settled(machine.id, seconds)).version == machine.version:
                # The task may be a cloud's, from before a crash, which nothing here waits for.
                await asyncio.sleep(min(1, seconds))
            machine, seen = await self._current(machine.id, context)
        allowed = moves.allowed(machine, self._drivers[machine.driver].actions)
        return views.detail(machine, seen, allowed, await self._store.log(machine.id))

    async def list_machines(
        self, request: pb.ListMachinesRequest, context: CallContext
    ) -> pb.ListMachinesResponse:
        await self._keeper.wake()
        page, which = Page.of(request, _PAGE), whose(context)
        if request.state:
            which["state"] = pb.State.Name(request.state).removeprefix("STATE_").lower()
        found = await self._store.machines(live=not request.state, page=page, **which)
        shown, token = page.cut(found, lambda machine: machine.number)
        return pb.ListMachinesResponse(machines=map(views.listed, shown), next_page_token=token)

    async def run_command(
        self, request: pb.RunCommandRequest, context: CallContext
    ) -> pb.RunCommandResponse:
        machine = await self._active(request.id, context)
        return await self._commands.run(self._drivers[machine.driver], machine, request, context)

    async def wait_for_command(
        self, request: pb.WaitForCommandRequest, context: CallContext
    ) -> pb.WaitForCommandResponse:
        result = await self._commands.wait(request.command_id, request.cancel, context)
        return pb.WaitForCommandResponse.FromString(result.SerializeToString())

    async def copy_in(self, request: pb.CopyInRequest, context: CallContext) -> pb.CopyInResponse:
        copier = await self._copier(request.id, request.workspace, context)
        async with self._keeper.using(copier.machine):
            return await copier.copy_in(request.path, request.to)

    async def copy_out(
        self, request: pb.CopyOutRequest, context: CallContext
    ) -> pb.CopyOutResponse:
        copier = await self._copier(request.id, request.workspace, context)
        async with self._keeper.using(copier.machine):
            return await copier.copy_out(request.path, request.to, request.overwrite)

    async def create_snapshot(
        self, request: pb.CreateSnapshotRequest, context: CallContext
    ) -> pb.CreateSnapshotResponse:
        machine, _ = await self._current(request.id, context)
        snapshot = await self._fleet.new_snapshot(request.name, machine)
        await self._lifecycle.snapshot(machine, snapshot, context)
        await self._lifecycle.settled(machine.id, _briefly(context))
        if not (kept := await self._store.snapshots(id=snapshot.id)):
            log = await self._store.log(machine.id)
            raise PreconditionError([one.note for one in log if one.action == "snapshot"][-1])
        return pb.CreateSnapshotResponse(snapshot_id=snapshot.id, ready=bool(kept[0].image))

    async def list_snapshots(
        self, request: pb.ListSnapshotsRequest, context: CallContext
    ) -> pb.ListSnapshotsResponse:
        await self._keeper.wake()
        snapshots = await self._store.snapshots(**whose(context))
        return pb.ListSnapshotsResponse(snapshots=map(views.listed_snapshot, snapshots))

    async def delete_snapshot(
        self, request: pb.DeleteSnapshotRequest, context: CallContext
    ) -> pb.DeleteSnapshotResponse:
        snapshot = await self._fleet.snapshot(request.snapshot_id, context)
        if await self._store.machines(image=snapshot.image, state=State.BUILDING):
            raise PreconditionError(
                f"a machine is being built from {snapshot.name!r}; try again after that"
            )
        await self._lifecycle.drop(snapshot)
        return pb.DeleteSnapshotResponse()

    async def list_drivers(
        self, request: pb.ListDriversRequest, context: CallContext
    ) -> pb.ListDriversResponse:
        return pb.ListDriversResponse(
            drivers=[
                pb.ListedDriver(name=name, actions=views.actions(driver.actions))
                for name, driver in self._drivers.items()
            ]
        )

    @property
    def busy(self) -> bool:
        runs = any(driver.busy for driver in self._drivers.values())
        return runs or self._lifecycle.busy or self._keeper.busy or self._commands.busy

    async def resume(self) -> None:
        await self._keeper.wake()

    async def end_work(self) -> None:
        await self._keeper.aclose()
        await self._commands.aclose()
        await self._lifecycle.aclose()
        await asyncio.gather(*(driver.aclose() for driver in self._drivers.values()))

    async def aclose(self) -> None:
        self._store.close()

    async def _current(self, id: str, context: CallContext) -> tuple[Machine, Sighting]:
        """As recorded, if its driver can't be reached."""
        await self._keeper.wake()
        machine = await self._fleet.machine(id, context)
        with suppress(UnavailableError):
            return await self._lifecycle.reconcile(machine)
        return machine, Sighting(None)

    async def _active(self, id: str, context: CallContext) -> Machine:
        machine, _ = await self._current(id, context)
        if machine.state != State.ACTIVE or machine.task:
            supported = self._drivers[machine.driver].actions
            raise moves.refusal(machine, "that needs an active machine", supported)
        return machine

    async def _copier(self, id: str, workspace: str, context: CallContext) -> Copier:
        machine, folder = await self._active(id, context), choose_workspace(context, workspace)
        return Copier(self._drivers[machine.driver], machine, folder, self.settings.home.resolve())


def _briefly(context: CallContext) -> float:
    return min(_SETTLE_SECONDS, context.patience or math.inf)
