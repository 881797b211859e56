"""The bubblewrap back end: new namespaces, and a root that holds only what the view allows."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from ferrum.services.runner.layers import Copy, Overlay
from ferrum.services.runner.sandboxes.base import (
    LAUNCHER,
    LAUNCHER_PLACE,
    Cell,
    Confinement,
    UnusableError,
    launcher_command,
)
from ferrum.services.runner.scratch import scratch_folder
from ferrum.services.runner.toolchain import links_to
from ferrum.services.runner.view import View

_PRIVATE = Path("/run/ferrum")
_TEMPORARY_BYTES = 2 * 1024**3
# Root keeps its capabilities unless they are dropped. As process 1 the launcher can't be killed
# by the job, and takes every other process with it when it ends.
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1"),
)

Word = str | Path
Mount = tuple[Path, list[Word]]
"""A place in the job's root, and the options before it that fill it."""


@dataclass(frozen=True)
class Bubblewrap:
    program: str
    recent: bool
    """Version 0.8 or later, which can cap a tmpfs and forbid nested user namespaces."""
    overlays: bool
    name = "bubblewrap"

    @property
    def gaps(self) -> list[str]:
        return [] if self.recent else ["filling memory through /tmp"]

    @classmethod
    def probe(cls, program: str | None, workspace: Path) -> Self:
        """What `program` can do here. Raises UnusableError if it can't make a sandbox."""
        if program is None:
            raise UnusableError("bubblewrap isn't installed (its package is named bubblewrap)")
        recent = _is_recent(program)
        return cls(program, recent, _can_overlay(program, workspace))

    def prepare(self, view: View, scratch: Path) -> Cell:
        # The tree goes where the toolchain expects the project, so that an editable install or a
        # workspace link leads to the code under test.
        layer: Overlay | Copy
        tree: list[Word]
        if self.overlays:
            layer = Overlay(view, scratch)
            tree = ["--overlay-src", view.workspace, "--overlay", layer.folder, layer.work]
        else:
            layer = Copy(view, scratch, seen_at=view.checkout)
            tree = ["--bind", layer.folder]
        mounts = [*self._surroundings(scratch), *_shown(view), (view.checkout, tree)]
        mounts += self._in_tree(view)
        words: list[Word] = [self.program, *_ISOLATION, *["--disable-userns"] * self.recent]
        for place, options in sorted(mounts, key=lambda mount: len(mount[0].parts)):
            words += [*options, place]
        words += ["--remount-ro", "/dev", "--remount-ro", "/", "--"]
        return Cell(
            command=[*map(str, words), *launcher_command(_PRIVATE / "library")],
            confinement=Confinement(loopback=True),
            layer=layer,
            folder=view.checkout,
            venv=view.toolchain.venv,
            private=_PRIVATE,
            temporary=Path("/tmp"),
        )

    def _surroundings(self, scratch: Path) -> list[Mount]:
        tmpfs: list[Word] = [*["--size", str(_TEMPORARY_BYTES)] * self.recent, "--tmpfs"]
        return [
            (Path("/proc"), ["--proc"]),
            (Path("/dev"), ["--dev"]),
            (Path("/dev/shm"), tmpfs),
            (Path("/tmp"), tmpfs),
            (_PRIVATE / "home", ["--bind", scratch / "home"]),
            (_PRIVATE / "tools", ["--ro-bind", scratch / "tools"]),
            (_PRIVATE / "library" / LAUNCHER_PLACE, ["--ro-bind", LAUNCHER]),
        ]

    def _in_tree(self, view: View) -> Iterator[Mount]:
        git = view.workspace / ".git"
        if git.exists() and not git.is_symlink():
            yield view.checkout / ".git", ["--ro-bind", git]
        for folder in view.borrowed.values():
            # Test tools keep caches in node_modules, so a throwaway layer beats a refusal.
            if self.overlays and view.checkout == view.workspace:
                continue
            if self.overlays and _can_overlay(self.program, folder):
                yield folder, ["--overlay-src", folder, "--tmp-overlay"]
            else:
                yield folder, ["--ro-bind", folder]
        for folder in view.hidden:
            if view.workspace in folder.parents and folder.is_dir():
                yield view.checkout / folder.relative_to(view.workspace), ["--tmpfs"]


def _shown(view: View) -> Iterator[Mount]:
    """Each readable path at its real place, the links that lead there, and covers for the rest."""
    paths = [path for path in view.readable if path != view.workspace / ".git"]
    real = {os.path.realpath(path) for path in paths}
    borrowed = set(map(str, view.borrowed.values()))
    covered = {str(folder) for folder in view.hidden if folder.is_dir()} | {str(view.checkout)}

    def is_shown(path: str) -> bool:
        """Whether the nearest folder above `path` that is either shown or covered is shown."""
        while (path := os.path.dirname(path)) != "/":
            if path in real or path in covered:
                return path in real
        return False

    for path in sorted(real - borrowed):
        if not is_shown(path):
            yield Path(path), ["--ro-bind", path]
    for path in sorted(covered):
        if is_shown(path):
            yield Path(path), ["--tmpfs"]
    for link in sorted({link for path in paths for link in links_to(path)}):
        if not is_shown(str(link)) and not link.is_relative_to(view.checkout):
            yield link, ["--symlink", os.readlink(link)]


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


def _failure(program: str, *options: Word) -> str | None:
    root = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
    try:
        tried = subprocess.run(
            [program, *_ISOLATION, *root, *options, "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if tried.returncode == 0:
        return None
    return tried.stderr.decode(errors="replace").strip()[-300:] or f"exit code {tried.returncode}"
