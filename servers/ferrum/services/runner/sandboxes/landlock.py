"""The Landlock back end: nothing to install, and the job works on a copy of the workspace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from ferrum.services.runner.limits import Limits
from ferrum.services.runner.sandboxes.access import Access, Places
from ferrum.services.runner.sandboxes.base import (
    NETWORK_GAP,
    Cell,
    Confinement,
    UnusableError,
    ask,
    launcher_command,
    task_backstop,
)
from ferrum.services.runner.sandboxes.unmounted import own_folders, unmounted_cell
from ferrum.services.runner.view import View

# multiprocessing keeps its semaphores in /dev/shm.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm")


@dataclass(frozen=True)
class Landlock:
    abi: int
    namespaces: bool
    """Whether the launcher may make user, mount and network namespaces."""
    name = "landlock"

    def gaps(self, view: View) -> list[str]:
        gaps = {
            "seeing other processes' command lines, and whether a file exists": True,
            "changing the mode, times or attributes of the user's files": not self.namespaces,
            "using the machine's /dev/shm": not self.namespaces,
            "truncating the user's files": self.abi < 3 and not self.namespaces,
            "signalling the user's other processes": self.abi < 6,
            "connecting to Unix sockets outside the job": self.abi < 9,
            NETWORK_GAP: view.network,
        }
        return [gap for gap, is_open in gaps.items() if is_open]

    @classmethod
    def probe(cls) -> Self:
        """What the kernel offers. Raises UnusableError if it has no Landlock."""
        return cls(*_ask_kernel())

    @contextmanager
    def cell(self, view: View, limits: Limits, scratch: Path) -> Iterator[Cell]:
        places = Places.of(view)
        with unmounted_cell(view, scratch) as cell:
            confinement = Confinement(
                landlock=True,
                namespaces=self.namespaces,
                loopback=self.namespaces,
                network=view.network,
                tasks=task_backstop(limits) if self.namespaces else 0,
                readable=[*_granted(places, Access.READ), "/proc", str(scratch / "tools")],
                writable=[*_granted(places, Access.WRITE), *own_folders(cell), *_DEVICES],
            )
            yield replace(cell, confinement=confinement)


def _granted(places: Places, access: Access) -> Iterator[str]:
    closed = [path for path, given in places.rules.items() if given < access]
    for path, given in places.rules.items():
        if given == access:
            yield from _around(path, closed)


def _around(path: str, closed: list[str]) -> Iterator[str]:
    """`path` without the closed places in it. Landlock can only allow, so it allows the rest."""
    if path in closed:
        return
    if not any(place.startswith(path + "/") for place in closed):
        yield path
    elif os.access(path, os.R_OK):
        for inner in (os.path.join(path, name) for name in os.listdir(path)):
            if not os.path.islink(inner):
                yield from _around(inner, closed)


@cache
def _ask_kernel() -> tuple[int, bool]:
    try:
        abi, namespaces = map(int, ask(launcher_command("kernel.probe")).split())
    except UnusableError as error:
        raise UnusableError(f"Landlock's launcher failed ({error})") from error
    if abi == 0:
        raise UnusableError(
            "Landlock isn't available: it needs Linux 5.13 or later on x86-64 or arm64, with "
            "`landlock` in the kernel's lsm= list"
        )
    return abi, bool(namespaces)
