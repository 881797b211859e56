"""The Landlock back end: nothing to install, and the job works on a copy of the workspace."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from ferrum.services.runner.layers import Copy
from ferrum.services.runner.sandboxes.base import Cell, Confinement, UnusableError, launcher_command
from ferrum.services.runner.sandboxes.mirror import Mirror
from ferrum.services.runner.view import View

# multiprocessing keeps its semaphores in /dev/shm.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm")


@dataclass(frozen=True)
class Landlock:
    abi: int
    namespaces: bool
    """Whether the launcher may make user, mount and network namespaces."""
    name = "landlock"

    @property
    def gaps(self) -> list[str]:
        gaps = {
            "seeing other processes' command lines, and whether a file exists": True,
            "changing the mode, times or attributes of the user's files": not self.namespaces,
            "using the machine's /dev/shm": not self.namespaces,
            "truncating the user's files": self.abi < 3 and not self.namespaces,
            "signalling the user's other processes": self.abi < 6,
            "connecting to Unix sockets outside the job": self.abi < 9,
        }
        return [gap for gap, is_open in gaps.items() if is_open]

    @classmethod
    def probe(cls) -> Self:
        """What the kernel offers. Raises UnusableError if it has no Landlock."""
        return cls(*_ask_kernel())

    def prepare(self, view: View, scratch: Path) -> Cell:
        copy = Copy(view, scratch)
        (scratch / "tmp").mkdir()
        if view.git:
            (copy.folder / ".git").write_bytes(b"gitdir: " + os.fsencode(view.git) + b"\n")
        places = {folder: copy.folder / place for place, folder in view.borrowed.items()}
        if venv := view.toolchain.venv:
            places.setdefault(venv, scratch / "tools" / "venv")
        mirror = Mirror({view.checkout: copy.folder, **places})
        for folder, place in places.items():
            mirror.reflect(folder, place)
        real = dict.fromkeys(os.path.realpath(path) for path in view.readable)
        hidden = [str(folder) for folder in view.hidden]
        readable = [part for path in real for part in _around(path, hidden)]
        writable = [copy.folder, scratch / "home", scratch / "tmp"]
        return Cell(
            command=launcher_command(),
            confinement=Confinement(
                landlock=True,
                namespaces=self.namespaces,
                loopback=self.namespaces,
                readable=[*readable, "/proc", str(scratch / "tools")],
                writable=[*map(str, writable), *_DEVICES],
            ),
            layer=copy,
            folder=copy.folder,
            venv=places[venv] if venv else None,
            private=scratch,
            temporary=scratch / "tmp",
        )


def _around(path: str, hidden: list[str]) -> Iterator[str]:
    """`path` without the hidden folders in it. Landlock can only allow, so it allows the rest."""
    if path in hidden:
        return
    if not any(folder.startswith(path + "/") for folder in hidden):
        yield path
    elif os.access(path, os.R_OK):
        for inner in (os.path.join(path, name) for name in os.listdir(path)):
            if not os.path.islink(inner):
                yield from _around(inner, hidden)


@cache
def _ask_kernel() -> tuple[int, bool]:
    command = launcher_command(function="probe")
    probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={})
    if probe.returncode != 0:
        reason = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnusableError(f"Landlock's launcher failed ({reason})")
    abi, namespaces = map(int, probe.stdout.split())
    if abi == 0:
        raise UnusableError(
            "Landlock isn't available: it needs Linux 5.13 or later on x86-64 or arm64, with "
            "`landlock` in the kernel's lsm= list"
        )
    return abi, bool(namespaces)
