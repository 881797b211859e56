"""The bubblewrap back end: new namespaces, and a root that holds only what the view allows."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from ferrum.services.runner.layers import Layer, Overlay, copy_of
from ferrum.services.runner.limits import MIB, Limits
from ferrum.services.runner.sandboxes.base import (
    NETWORK_GAP,
    Cell,
    Confinement,
    UnusableError,
    ask,
    launcher_command,
    task_backstop,
)
from ferrum.services.runner.sandboxes.mounts import (
    LIBRARY,
    Mount,
    mounted_cell,
    with_copy,
    without_tree,
)
from ferrum.services.runner.scratch import scratch_folder
from ferrum.services.runner.view import View, system_folders

_TEMPORARY_BYTES = 2 * 1024**3
# Root keeps its capabilities unless they are dropped. As process 1 the launcher can't be killed
# by the job, and takes every other process with it when it ends.
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1"),
)

Step = tuple[str, list[str]]
"""A place in the job's root, and the options before it that fill it."""


@dataclass(frozen=True)
class Bubblewrap:
    program: str
    recent: bool
    """Version 0.8 or later, which can cap a tmpfs and forbid nested user namespaces."""
    overlays: bool
    name = "bubblewrap"

    def gaps(self, view: View) -> list[str]:
        gaps = {
            "filling memory through /tmp": not self.recent,
            NETWORK_GAP: view.network,
            "connecting to this machine's abstract Unix sockets, such as X11's": view.network,
        }
        return [gap for gap, is_open in gaps.items() if is_open]

    @classmethod
    def probe(cls, program: str | None, workspace: Path) -> Self:
        """What `program` can do here. Raises UnusableError if it can't make a sandbox."""
        if program is None:
            raise UnusableError("bubblewrap isn't installed (its package is named bubblewrap)")
        recent = _is_recent(program)
        return cls(program, recent, _can_overlay(program, workspace))

    @contextmanager
    def cell(self, view: View, limits: Limits, scratch: Path) -> Iterator[Cell]:
        with self.root(view, limits, scratch) as (layer, mounts), ExitStack() as opened:
            files: list[int] = []
            steps = [self._copied_if_small(step, files, opened) for step in mounts]
            steps.append(("/dev/shm", self._tmpfs(limits.memory, limits.disk)))
            command = self.command(steps, view.network) + launcher_command(library=LIBRARY)
            tasks = task_backstop(limits)
            confinement = Confinement(loopback=True, network=view.network, tasks=tasks)
            yield replace(mounted_cell(view, layer, command, confinement), files=files)

    @contextmanager
    def root(self, view: View, limits: Limits, scratch: Path) -> Iterator[tuple[Layer, list[Step]]]:
        """The job's layer, and the steps that make its root, but for /proc and /dev."""
        temporary = ("/tmp", self._tmpfs(limits.memory, limits.disk))
        if self.overlays:
            layer, mounts = Overlay(view, scratch), without_tree(view, scratch)
            yield layer, [temporary, *self.steps(mounts), *self._overlaid(view, layer)]
        else:
            with copy_of(view, scratch, seen_at=view.checkout) as copy:
                yield copy, [temporary, *self.steps(with_copy(view, scratch, copy))]

    def steps(self, mounts: Iterable[Mount]) -> Iterator[Step]:
        options = {"read": "--ro-bind", "write": "--bind", "link": "--symlink"}
        for mount in mounts:
            if mount.kind == "empty":
                yield mount.place, self._tmpfs(MIB)
            else:
                yield mount.place, [options[mount.kind], mount.source]

    def command(self, steps: Iterable[Step], network: bool, *options: str) -> list[str]:
        """All that goes before the program to run."""
        words = [self.program, *_ISOLATION, *options]
        if self.recent:
            words.append("--disable-userns")
        if network:
            words.append("--share-net")
        words += ["--proc", "/proc", "--dev", "/dev"]
        for place, filling in sorted(steps, key=lambda step: step[0].count("/")):
            words += [*filling, place]
        return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--"]

    def _copied_if_small(self, step: Step, files: list[int], opened: ExitStack) -> Step:
        """bubblewrap copies one of the system's small files faster than it mounts one."""
        place, options = step
        if self.recent and options == ["--ro-bind", place] and place in _system_files():
            with suppress(OSError):
                files.append(opened.enter_context(open(place, "rb", buffering=0)).fileno())  # noqa: SIM115
                return place, ["--perms", "0644", "--file", str(files[-1])]
        return step

    def _tmpfs(self, *ceilings: int) -> list[str]:
        size = min(_TEMPORARY_BYTES, *ceilings)
        return ["--size", str(size), "--tmpfs"] if self.recent else ["--tmpfs"]

    def _overlaid(self, view: View, layer: Overlay) -> Iterator[Step]:
        layers = ["--overlay-src", view.workspace, "--overlay", layer.folder, layer.work]
        yield str(view.checkout), list(map(str, layers))
        for place, folder in view.borrowed.items():
            if folder == view.workspace / place:
                continue
            # Test tools keep caches in node_modules, so a throwaway layer beats a refusal.
            if _can_overlay(self.program, folder):
                yield str(view.checkout / place), ["--overlay-src", str(folder), "--tmp-overlay"]
            else:
                yield str(view.checkout / place), ["--ro-bind", str(folder)]


@lru_cache
def _system_files() -> frozenset[str]:
    return frozenset(str(path) for path in system_folders() if path.is_file())


@lru_cache
def _is_recent(program: str) -> bool:
    if _failure(program, "--disable-userns") is None:
        return True
    if failure := _failure(program):
        raise UnusableError(
            f"bubblewrap can't make a sandbox ({failure}). It needs user namespaces: on Ubuntu "
            "24.04 and later, give bwrap an AppArmor profile that allows `userns`; in a "
            "container, relax its seccomp profile"
        )
    return False


@lru_cache(maxsize=256)
def _can_overlay(program: str, folder: Path) -> bool:
    """It depends on the version, the kernel, both file systems and what is mounted in `folder`."""
    # The job's namespace knows one user and one group, and can't copy up the files of another.
    found = folder.stat()
    if (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid()):
        return False
    with scratch_folder() as scratch:
        (scratch / "work").mkdir()
        layers = ("--overlay-src", folder, "--overlay", scratch / "home", scratch / "work", folder)
        return not scratch.is_relative_to(folder) and _failure(program, *layers) is None


def _failure(program: str, *options: str | Path) -> str | None:
    root = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
    try:
        ask([program, *_ISOLATION, *root, *options, "/bin/sh", "-c", ":"])
    except UnusableError as error:
        return str(error)
    return None
