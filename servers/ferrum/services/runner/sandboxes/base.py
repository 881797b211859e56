"""What a back end is."""

import marshal
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from ferrum.services.runner import launcher
from ferrum.services.runner.launcher import main, relay
from ferrum.services.runner.layers import Layer
from ferrum.services.runner.limits import Limits
from ferrum.services.runner.view import View

# A sandbox shows the launcher read-only, so its bytecode is written here, by importing it.
_COMPILED = (main, relay)

LAUNCHER = Path(launcher.__file__).parent
LAUNCHER_PLACE = Path(*launcher.__name__.split("."))
"""Where the launcher's folder must lie under a folder from which Python imports."""
NETWORK_GAP = "using the network, and the services on this machine's loopback"
STRAY_GAP = "outliving the job, and its limits, in a process that leaves the job's process group"
LAUNCHER_TASKS = 4
"""The threads of a guest's relay and launcher, which its ceiling on processes counts too."""
_PROBE_SECONDS = 30


class UnusableError(Exception):
    """A back end can't work on this machine. The message says why, and what would help."""


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What the launcher itself must enforce."""

    loopback: bool
    """Whether the job has a network of its own, in which IP sockets reach only itself."""
    network: bool = False
    """Whether it has the machine's network instead."""
    confined: bool = True
    """Whether it gives up anything at all: capabilities, some system calls, the paths below."""
    tasks: int = 0
    """A ceiling on its processes and threads together, if they are counted apart from others'."""
    namespaces: bool = False
    """Whether the launcher makes the job's namespaces itself."""
    landlock: bool = False
    """Whether Landlock holds the job to `readable` and `writable`."""
    readable: list[str] = field(default_factory=list)
    writable: list[str] = field(default_factory=list)
    profile: str = ""
    """Seatbelt's rules, which name each path by one of the `parameters`."""
    parameters: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A sandbox made ready for one job. Its paths are as the job sees them."""

    command: list[str]
    """Starts the launcher."""
    confinement: Confinement
    layer: Layer
    folder: Path
    """The tree under test."""
    venv: Path | None
    private: Path
    """Holds the scratch folder's `home` and `tools`."""
    temporary: Path
    files: Sequence[int] = ()
    """Open files that `command` reads, and closes before the job starts."""
    watched: bool = True
    """Whether the job's processes are descendants of `command`, to be counted and weighed there.
    If not, the back end itself holds them to their limits, or states the gap."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those of a container's image. Its PATH takes the place of this machine's."""

    def describe(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        limits: Limits,
        stdin: str = os.devnull,
    ) -> dict[str, object]:
        """A job in this cell, as the launcher's `Description`."""
        return asdict(self.confinement) | {
            "argv": list(argv),
            "environment": dict(environment),
            "folder": str(folder),
            "stdin": stdin,
            "memory_bytes": limits.memory,
            "file_bytes": limits.file_size,
        }


class Sandbox(Protocol):
    @property
    def name(self) -> str: ...

    def gaps(self, view: View) -> list[str]:
        """What it can't stop on this machine, in a job with this view."""
        ...

    def cell(self, view: View, limits: Limits, scratch: Path) -> AbstractContextManager[Cell]:
        """Lay out what one job needs. Its layer can be read until the block ends."""
        ...


@dataclass(frozen=True)
class SandboxSettings:
    image: str = ""
    """The image that Docker or Podman runs. It is never pulled."""
    kernel: str = ""
    """The microVM's kernel. By default, the newest in /boot that will do."""


def launcher_command(
    entry: str = "main.main", library: Path | None = None, python: str = sys.executable
) -> list[str]:
    """The command that calls the launcher, imported from `library` or else from where it lies."""
    library = library or LAUNCHER.parents[len(LAUNCHER_PLACE.parts) - 1]
    module, function = entry.split(".")
    start = f"import sys; sys.path.append(sys.argv[1]); import {launcher.__name__}.{module} as m"
    return [python, "-I", "-S", "-c", f"{start}; m.{function}()", str(library)]


def relayed(
    scratch: Path,
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    clean_up: Sequence[str] = (),
) -> list[str]:
    """A stand-in for the launcher, for a `command` that leads to `relay.guest`.

    However the job ends, the command's processes are killed, and then `clean_up` is run.
    """
    plan = scratch / "relay"
    plan.write_bytes(marshal.dumps((list(command), dict(environment or {}), list(clean_up))))
    return [*launcher_command("relay.host"), str(plan)]


def ask(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> str:
    """What a probe prints. Raises UnusableError, with its last words, if it fails."""
    try:
        tried = subprocess.run(
            command, input=b"", capture_output=True, env=environment or {}, timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnusableError(str(error)) from error
    if tried.returncode != 0:
        reason = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnusableError(reason[-300:] or f"exit code {tried.returncode}")
    return tried.stdout.decode(errors="replace")


def task_backstop(limits: Limits) -> int:
    """`Confinement.tasks` for a job that has a user namespace of its own.

    It stops a job that multiplies faster than it is counted, and leaves room for many threads.
    """
    # Before Linux 5.14, all the user's processes counted against it.
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return 4 * limits.processes + 256 if version >= (5, 14) else 0
