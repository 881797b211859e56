"""The Docker and Podman back end: the user's image is the system and the toolchain."""

import csv
import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ferrum.services.runner.layers import copy_of
from ferrum.services.runner.limits import Limits
from ferrum.services.runner.sandboxes.base import (
    LAUNCHER_TASKS,
    Cell,
    Confinement,
    UnusableError,
    ask,
    launcher_command,
    relayed,
)
from ferrum.services.runner.sandboxes.mounts import (
    LIBRARY,
    Mount,
    as_binds,
    mounted_cell,
    with_copy,
)
from ferrum.services.runner.toolchain import own_pytest
from ferrum.services.runner.view import View, system_folders

_CLIENTS_VARIABLES = ("HOME", "PATH", "XDG_", "DBUS_SESSION_", "DOCKER_", "CONTAINER")
# The engine and the image supply these.
_NETWORK_FILES = ("/etc/resolv.conf", "/etc/gai.conf", "/etc/host.conf", "/etc/ssl/", "/etc/pki/")


@dataclass(frozen=True)
class Container:
    name: str
    program: str
    client: Mapping[str, str]
    """The variables by which the program finds its engine."""
    image: str
    """Its id, so that a tag that moves meanwhile changes nothing."""
    variables: Mapping[str, str]
    rootless: bool
    memory_limit: bool
    process_limit: bool

    def gaps(self, view: View) -> list[str]:
        gaps = {
            "using more memory in all than the limit allows": not self.memory_limit,
            "starting more processes than the limit allows": not self.process_limit,
            "using the network, and this machine's services on it": view.network,
        }
        return [gap for gap, is_open in gaps.items() if is_open]

    @classmethod
    def probe(cls, name: str, program: str | None, image: str, caller: Mapping[str, str]) -> Self:
        """Ask the engine what it can do. Raises UnusableError if it, or the image, isn't there."""
        if program is None:
            raise UnusableError(f"{name} isn't installed")
        if not image:
            raise UnusableError(
                f"{name} needs an image with python3 and the project's tools; name it as the "
                "policy's `image`"
            )
        client = {key: text for key, text in caller.items() if key.startswith(_CLIENTS_VARIABLES)}
        try:
            engine = json.loads(ask([program, "info", "--format", "{{json .}}"], client))
            if errors := engine.get("ServerErrors"):
                raise UnusableError(errors[0])
        except (UnusableError, ValueError) as error:
            raise UnusableError(f"{name}'s engine doesn't answer ({error}); start it") from error
        try:
            [found] = json.loads(ask([program, "image", "inspect", "--", image], client))
        except (UnusableError, ValueError) as error:
            raise UnusableError(
                f"{name} doesn't have the image {image!r} ({error}). Ferrum never pulls one: "
                f"use `{name} pull` or `{name} build`"
            ) from error
        settings = (found.get("Config") or {}).get("Env") or []
        variables = {"PATH": os.defpath} | dict(text.partition("=")[::2] for text in settings)
        # Podman describes itself under "host", also when it is installed as `docker`.
        if host := engine.get("host"):
            name, rootless = "podman", host["security"]["rootless"]
            limited = [kind in (host.get("cgroupControllers") or []) for kind in ("memory", "pids")]
        else:
            rootless = "name=rootless" in (engine.get("SecurityOptions") or [])
            limited = [bool(engine.get(kind)) for kind in ("MemoryLimit", "PidsLimit")]
        return cls(name, program, client, found["Id"], variables, rootless, *limited)

    @contextmanager
    def cell(self, view: View, limits: Limits, scratch: Path) -> Iterator[Cell]:
        # This machine's programs need its libraries, which the image's have replaced.
        foreign = {*system_folders(), *view.toolchain.readable}
        foreign -= {*own_pytest(), *view.borrowed.values()}
        foreign |= {path for path in view.readable if str(path).startswith(_NETWORK_FILES)}
        shown = replace(view, readable=tuple(one for one in view.readable if one not in foreign))
        name = f"ferrum-{os.urandom(8).hex()}"
        with copy_of(view, scratch, seen_at=view.checkout) as copy:
            mounts = as_binds(_for_image(with_copy(shown, scratch, copy)), scratch / "root")
            command = [self.program, "run", f"--name={name}", *self._options(view, limits)]
            command += [f"--mount={_fields(mount)}" for mount in mounts]
            python, *arguments = launcher_command("relay.guest", LIBRARY, "python3")
            command += [f"--entrypoint={python}", self.image, *arguments]
            remove = [self.program, "rm", "--force", "--volumes", name]
            confinement = Confinement(loopback=True, network=view.network)
            relay = relayed(scratch, command, self.client, clean_up=remove)
            cell = mounted_cell(view, copy, relay, confinement)
            yield replace(cell, venv=None, watched=False, variables=self.variables)

    def _options(self, view: View, limits: Limits) -> list[str]:
        # A rootless engine's root is the user. Relabelling for SELinux would change their files.
        user = "0:0" if self.rootless else f"{os.geteuid()}:{os.getegid()}"
        options = [
            *("--rm", "--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck"),
            *("--read-only", "--cap-drop=ALL", f"--user={user}", "--env=LC_ALL=C.UTF-8"),
            *("--security-opt=no-new-privileges", "--security-opt=label=disable"),
        ]
        if not view.network:
            options.append("--network=none")
        if self.memory_limit:
            options += [f"--memory={limits.memory}", f"--memory-swap={limits.memory}"]
        if self.process_limit:
            options.append(f"--pids-limit={limits.processes + LAUNCHER_TASKS}")
        return options


def _for_image(mounts: list[Mount]) -> list[Mount]:
    """No link can be made in an image, so what one leads to is shown at its place too."""
    binds = [mount for mount in mounts if mount.kind != "link"]
    for link in [mount.place for mount in mounts if mount.kind == "link"]:
        real = os.path.realpath(link)
        binds += [
            bind._replace(place=link + bind.place.removeprefix(real))
            for bind in binds
            if Path(bind.place).is_relative_to(real)
        ]
    return binds


def _fields(mount: Mount) -> str:
    """Both programs read --mount as one row of CSV."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.place}"]
    if mount.kind == "read":
        fields.append("readonly")
    row = io.StringIO()
    csv.writer(row).writerow(fields)
    return row.getvalue().removesuffix("\r\n")
