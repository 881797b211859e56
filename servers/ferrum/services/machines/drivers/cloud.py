"""The OpenStack driver. A server has the machine's id for its name, so a crash can't lose one."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import openstack
from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException

from ferrum.client import CallContext, InvalidArgumentError, PreconditionError, UnavailableError
from ferrum.client.home import private_folder
from ferrum.core.settings import Settings
from ferrum.services.machines.drivers.base import Command, Sighting, in_thread
from ferrum.services.machines.drivers.ssh import Ssh
from ferrum.services.machines.machine import Machine, State

T = TypeVar("T")

_REQUEST_SECONDS = 30
_TASK_SECONDS = 3600
_STATES = {state.value: state for state in State} | {"soft-delete": State.DELETED}
_PLAIN = ("start", "stop", "pause", "unpause", "suspend", "resume")


class OpenStackDriver:
    actions = frozenset({*_PLAIN, "reboot", "hard_reboot", "resize", "snapshot", "delete"})
    busy = False

    def __init__(self, settings: Settings, node: str) -> None:
        self._settings, self._key_name = settings, f"ferrum-{node}"
        self._ssh = Ssh(private_folder(settings.folder("machines"), "ssh"), settings.openstack_user)
        self._making_key = asyncio.Lock()

    async def complete(self, machine: Machine) -> Machine:
        size = machine.size or self._settings.openstack_flavor
        image = machine.image or self._settings.openstack_image
        if not image:
            raise InvalidArgumentError(
                "give an `image`, or set FERRUM_OPENSTACK_IMAGE", field="image"
            )
        names = await self._call(lambda: {one.name: one.id for one in self._compute.flavors()})
        if size not in names:
            problem = f"there is no flavor {size!r}" if size else "`size` must name a flavor"
            raise InvalidArgumentError(f"{problem}; use {', '.join(names)[:1000]}", field="size")
        return replace(machine, size=size, image=image)

    async def prepare(self, action: str, machine: Machine) -> None:
        """Nova has its own checks."""

    async def act(self, action: str, machine: Machine, context: CallContext) -> None:
        if action == "create":
            async with self._making_key:
                await self._call(self._add_key)
            await self._call(lambda: self._create(machine))
        elif action == "delete":
            await self._delete(machine)
            return
        else:
            server = await self._existing(machine)
            await self._call(lambda: self._ask(action, server, machine.size))
        server = await self._settled(machine)
        if action == "resize":
            if server.vm_state != "resized":
                raise PreconditionError("Nova didn't resize it; its action log says why")
            await self._call(lambda: self._compute.confirm_server_resize(server))
            await self._settled(machine, passing="resized")

    async def observe(self, machine: Machine) -> Sighting:
        server = await self._find(machine)
        if server is None:
            return Sighting(State.ERROR, "OpenStack has no such server any more")
        if server.task_state or server.vm_state == "building":
            return Sighting(None)
        if server.vm_state == "error":
            return Sighting(State.ERROR, _fault(server))
        if _STATES.get(server.vm_state, State.DELETED) == State.DELETED:
            return Sighting(State.ERROR, f"in OpenStack it is {server.vm_state}")
        return Sighting(_STATES[server.vm_state], "it was changed in OpenStack")

    async def admit(self, machine: Machine, argv: Sequence[str], seconds: int) -> int:
        return seconds

    async def run(self, machine: Machine, command: Command) -> int:
        return await self._ssh.run(machine.id, address_of(await self._existing(machine)), command)

    async def snapshot(self, machine: Machine, snapshot_id: str) -> str:
        server = await self._existing(machine)
        image: str = await self._call(lambda: server.create_image(self._compute, snapshot_id))
        await self._settled(machine)
        return image

    async def delete_image(self, image: str) -> None:
        await self._call(lambda: self._connection.image.delete_image(image, ignore_missing=True))

    async def aclose(self) -> None:
        if "_connection" in vars(self):
            self._connection.close()

    @cached_property
    def _connection(self) -> Any:
        return openstack.connect(self._settings.openstack_cloud, api_timeout=_REQUEST_SECONDS)

    @property
    def _compute(self) -> Any:
        return self._connection.compute

    def _add_key(self) -> None:
        if not self._compute.find_keypair(self._key_name):
            self._compute.create_keypair(name=self._key_name, public_key=self._ssh.public_key())

    def _create(self, machine: Machine) -> None:
        image, network = machine.image, self._settings.openstack_network
        self._compute.create_server(
            name=machine.id,
            flavor_id=self._compute.find_flavor(machine.size, ignore_missing=False).id,
            image_id=_id(image, lambda: self._connection.image.find_image),
            networks=[{"uuid": _id(network, lambda: self._connection.network.find_network)}]
            if network
            else "auto",
            key_name=self._key_name,
            metadata={"ferrum_name": machine.name},
        )

    def _ask(self, action: str, server: Any, size: str) -> None:
        if action in _PLAIN:
            getattr(self._compute, f"{action}_server")(server)
        elif action == "resize":
            flavor = self._compute.find_flavor(size, ignore_missing=False)
            self._compute.resize_server(server, flavor.id)
        else:
            self._compute.reboot_server(server, "HARD" if action == "hard_reboot" else "SOFT")

    async def _delete(self, machine: Machine) -> None:
        if server := await self._find(machine):
            await self._call(lambda: self._compute.delete_server(server, ignore_missing=True))
            left = await self._until(machine, lambda one: not one or not one.task_state)
            if left:
                raise PreconditionError(f"Nova didn't delete it: {_fault(left)}")
        self._ssh.forget(machine.id)

    async def _settled(self, machine: Machine, passing: str = "building") -> Any:
        server = await self._until(
            machine, lambda one: not one or not (one.task_state or one.vm_state == passing)
        )
        if not server or server.vm_state == "error":
            raise PreconditionError(_fault(server) if server else "the server has vanished")
        return server

    async def _until(self, machine: Machine, is_done: Callable[[Any], bool]) -> Any:
        began, pause = time.monotonic(), 0.1
        while not is_done(server := await self._find(machine)):
            if time.monotonic() - began > _TASK_SECONDS:
                raise UnavailableError(f"Nova is still at {server.task_state} after an hour")
            await asyncio.sleep(pause := min(pause * 1.5, 5))
        return server

    async def _find(self, machine: Machine) -> Any:
        return await self._call(lambda: next(self._compute.servers(name=f"^{machine.id}$"), None))

    async def _existing(self, machine: Machine) -> Any:
        if server := await self._find(machine):
            return server
        raise PreconditionError("OpenStack has no such server any more")

    async def _call(self, work: Callable[[], T]) -> T:
        try:
            return await in_thread(work)
        except (SDKException, ClientException) as error:
            raise UnavailableError(f"OpenStack failed: {str(error)[:1000]}") from error


def address_of(server: Any) -> str:
    """A floating address if it has one, and IPv4 before IPv6."""
    found = [one for network in (server.addresses or {}).values() for one in network]
    if not found:
        raise PreconditionError("the server has no address; set FERRUM_OPENSTACK_NETWORK")
    best = min(found, key=lambda one: (one.get("OS-EXT-IPS:type") != "floating", one["version"]))
    return str(best["addr"])


def _id(name: str, finder: Callable[[], Any]) -> str:
    """An id needs no look-up, and so no right to list images or networks."""
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", name):
        return name
    return str(finder()(name, ignore_missing=False).id)


def _fault(server: Any) -> str:
    return str((server.fault or {}).get("message") or "Nova gives no reason")[:1000]
