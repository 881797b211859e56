"""The default driver: a folder for a disk, and one of the runner's sandboxes around it."""

import asyncio
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ferrum.api.runner.v1.runner_pb2 import (
    SANDBOX_SIGNAL_FREEZE,
    SANDBOX_SIGNAL_TERMINATE,
    SANDBOX_SIGNAL_THAW,
)
from ferrum.client import (
    CallContext,
    Ferrum,
    InvalidArgumentError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.client.context import AGENT, USE
from ferrum.core.trees import remove_tree
from ferrum.services.machines.drivers.base import Command, Sighting, in_thread
from ferrum.services.machines.drivers.boot import Boot
from ferrum.services.machines.machine import Machine, State

SIZES = {"small": 1 << 30, "medium": 4 << 30, "large": 16 << 30}
"""Bytes of memory."""


class LocalDriver:
    actions = frozenset(
        {"start", "stop", "reboot", "hard_reboot", "pause", "unpause", "suspend", "resume"}
        | {"resize", "snapshot", "delete"}
    )

    def __init__(self, folder: Path, clients: Callable[[CallContext], Ferrum]) -> None:
        self._folder, self._clients = folder, clients
        self._boots: dict[str, Boot] = {}
        self._frozen: dict[str, State] = {}

    @property
    def busy(self) -> bool:
        return any(boot.runs for boot in self._boots.values())

    async def complete(self, machine: Machine) -> Machine:
        if (size := machine.size.lower() or "medium") not in SIZES:
            raise InvalidArgumentError(
                f"there is no size {machine.size!r}; use {', '.join(SIZES)}", field="size"
            )
        return replace(machine, size=size)

    async def prepare(self, action: str, machine: Machine) -> None:
        if action in ("start", "reboot", "hard_reboot", "resize"):
            with suppress(PermissionDeniedError):  # the policy can be read, which is all we ask
                await self.admit(machine, ["true"], 0)

    async def act(self, action: str, machine: Machine, context: CallContext) -> None:
        match action:
            case "create":
                await in_thread(lambda: self._make_disk(machine.id, machine.image))
                await self._start(machine, context)
            case "start":
                await self._start(machine, context)
            case "stop":
                await self._stop(machine, gently=True)
            case "resize" if machine.state == State.STOPPED:
                pass
            case "reboot" | "hard_reboot" | "resize":
                await self._stop(machine, gently=action != "hard_reboot")
                await self._start(machine, context)
            case "pause" | "suspend":
                await self._boot(machine).signal(SANDBOX_SIGNAL_FREEZE)
                self._frozen[machine.id] = State.PAUSED if action == "pause" else State.SUSPENDED
            case "unpause" | "resume":
                await self._boot(machine).signal(SANDBOX_SIGNAL_THAW)
                self._frozen.pop(machine.id, None)
            case "delete":
                await self._stop(machine, gently=False)
                await self.delete_image(machine.id)

    async def observe(self, machine: Machine) -> Sighting:
        boot = self._boots.get(machine.id)
        if boot and boot.runs:
            state = self._frozen.get(machine.id, State.ACTIVE)
            return Sighting(state, "", boot.sandbox.isolation, boot.sandbox.isolation_gaps)
        if not (self._folder / machine.id).is_dir():
            return Sighting(State.ERROR, "its disk is missing")
        return Sighting(State.STOPPED, boot.ended if boot else "it stopped with Ferrum's daemon")

    async def admit(self, machine: Machine, argv: Sequence[str], seconds: int) -> int:
        runner = self._ferrum(machine, CallContext(principal=machine.owner)).runner
        return min(seconds, (await runner.admit_command(argv=argv)).max_seconds)

    async def run(self, machine: Machine, command: Command) -> int:
        return await self._boot(machine).run(command)

    async def snapshot(self, machine: Machine, snapshot_id: str) -> str:
        # Frozen, it can't change a file, or exchange a folder for a link, in mid-copy.
        boot = self._boot(machine) if machine.state == State.ACTIVE else None
        try:
            if boot:
                await boot.signal(SANDBOX_SIGNAL_FREEZE)
            await in_thread(lambda: self._make_disk(snapshot_id, machine.id))
        finally:
            if boot and boot.runs:
                await boot.signal(SANDBOX_SIGNAL_THAW)
        return snapshot_id

    async def delete_image(self, image: str) -> None:
        for disk in (self._folder / image, self._folder / f"{image}.draft"):
            if disk.exists():
                await in_thread(partial(remove_tree, disk))

    async def aclose(self) -> None:
        await asyncio.gather(*(boot.end() for boot in self._boots.values()))

    async def _start(self, machine: Machine, context: CallContext) -> None:
        if not (disk := self._folder / machine.id).is_dir():
            raise PreconditionError("its disk is missing")
        self._frozen.pop(machine.id, None)
        boot = self._boots[machine.id] = Boot(machine.id, self._ferrum(machine, context))
        await boot.start(disk, SIZES[machine.size])

    async def _stop(self, machine: Machine, gently: bool) -> None:
        if boot := self._boots.get(machine.id):
            if gently:
                with suppress(PreconditionError):  # it has ended by itself
                    await boot.signal(SANDBOX_SIGNAL_TERMINATE)
            await boot.end()
            del self._boots[machine.id]
        self._frozen.pop(machine.id, None)

    def _boot(self, machine: Machine) -> Boot:
        if machine.id not in self._boots:
            raise PreconditionError("the machine doesn't run")
        return self._boots[machine.id]

    def _ferrum(self, machine: Machine, context: CallContext) -> Ferrum:
        """This process's runner, under the policy of the folder that the machine was made in."""
        return self._clients(
            replace(
                context,
                scopes=frozenset({USE, AGENT}),
                roots=(Path(machine.checkout),) if machine.checkout else (),
                origin=None,
                placements={},
                deadline=None,
            )
        )

    def _make_disk(self, name: str, source: str) -> None:
        """It has its name only once it is whole."""
        draft = self._folder / f"{name}.draft"
        if source:
            copying = ["cp", "-a", str(self._folder / source), str(draft)]
            copied = subprocess.run(copying, capture_output=True, text=True, errors="replace")
            if copied.returncode:
                raise PreconditionError(f"the disk can't be copied: {copied.stderr.strip()[:500]}")
        else:
            draft.mkdir(mode=0o700)
        draft.rename(self._folder / name)
