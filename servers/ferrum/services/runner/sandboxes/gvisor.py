"""The gVisor back end: a kernel in user space answers the job's system calls, on a copy."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ferrum.services.runner.layers import copy_of
from ferrum.services.runner.limits import Limits
from ferrum.services.runner.sandboxes.base import (
    NETWORK_GAP,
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
from ferrum.services.runner.scratch import scratch_folder
from ferrum.services.runner.view import View, system_folders


@dataclass(frozen=True)
class Gvisor:
    program: str
    name = "gvisor"

    def gaps(self, view: View) -> list[str]:
        gaps = ["using more memory, or starting more processes, than the limits allow"]
        return [*gaps, NETWORK_GAP] if view.network else gaps

    @classmethod
    def probe(cls, program: str | None) -> Self:
        """Raises UnusableError unless `program` can start a sandbox."""
        if program is None:
            raise UnusableError("gVisor isn't installed (Debian's package is named runsc)")
        system = [Mount("read", str(path), str(path)) for path in system_folders()]
        with scratch_folder() as scratch:
            try:
                ask(cls(program)._command(scratch, system, ["/bin/sh", "-c", ":"], network=False))
            except UnusableError as error:
                raise UnusableError(
                    f"gVisor can't make a sandbox ({error}). It needs user namespaces, and ptrace"
                ) from error
        return cls(program)

    @contextmanager
    def cell(self, view: View, limits: Limits, scratch: Path) -> Iterator[Cell]:
        with copy_of(view, scratch, seen_at=view.checkout) as copy:
            guest = launcher_command("relay.guest", LIBRARY)
            command = self._command(scratch, with_copy(view, scratch, copy), guest, view.network)
            confinement = Confinement(loopback=True, network=view.network)
            cell = mounted_cell(view, copy, relayed(scratch, command), confinement)
            yield replace(cell, watched=False)

    def _command(
        self, scratch: Path, mounts: list[Mount], argv: list[str], network: bool
    ) -> list[str]:
        """Write an OCI bundle in `scratch`. Returns the command that runs it."""
        binds = [
            {
                "type": "bind",
                "destination": place,
                "source": source,
                "options": ["rbind", "ro" if kind == "read" else "rw"],
            }
            for kind, place, source in as_binds(mounts, scratch / "root")
        ]
        namespaces = ["pid", "ipc", "uts", "mount"]
        if not network:
            namespaces.append("network")
        bundle = {
            "ociVersion": "1.0.2",
            # It is the job's own, and runsc can't make it read-only if /tmp is mounted nosuid.
            "root": {"path": str(scratch / "root")},
            # The user is the namespace's root, without its capabilities.
            "process": {"args": argv, "cwd": "/", "env": ["LC_ALL=C.UTF-8"], "capabilities": {}},
            "mounts": [{"type": "tmpfs", "destination": "/dev/shm", "source": "tmpfs"}, *binds],
            "linux": {"namespaces": [{"type": name} for name in namespaces]},
        }
        (scratch / "config.json").write_text(json.dumps(bundle))
        return [
            *(self.program, "--rootless", "--ignore-cgroups", f"--root={scratch / 'state'}"),
            f"--network={'host' if network else 'none'}",
            *("run", f"--bundle={scratch}", f"ferrum-{os.urandom(8).hex()}"),
        ]
