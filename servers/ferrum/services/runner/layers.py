"""Where a job's writes land in place of the workspace: an overlay's upper folder, or a copy."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from ferrum.client.errors import LimitExceededError
from ferrum.services.runner.view import View

MAX_COPIED_BYTES = 2 * 1024**3
MAX_COPIED_FILES = 200_000

Entries = dict[str, os.stat_result]
"""Files, links and folders by their path in the tree, each folder before what it holds."""


class Layer(Protocol):
    folder: Path
    """Holds what the job wrote, at the paths it has in the tree."""

    def collect(self) -> tuple[Entries, list[str]]:
        """What the ended job wrote, and the paths that it removed."""
        ...


class Overlay:
    """The upper folder of an overlay whose lower folder is the workspace."""

    def __init__(self, view: View, scratch: Path) -> None:
        self._view = view
        self.folder = scratch / "upper"
        self.work = scratch / "work"
        self.folder.mkdir()
        self.work.mkdir()

    def collect(self) -> tuple[Entries, list[str]]:
        upper = dict(walk(self.folder, self._view.leaves_out, unlock=True))
        written = {path: found for path, found in upper.items() if is_ordinary(found)}
        removed: list[str] = []
        for path, found in upper.items():
            below = self._view.workspace / path
            if not os.path.lexists(below) or os.path.realpath(below.parent) != str(below.parent):
                continue
            # A removal is recorded as a device, and a folder that replaced another as opaque.
            if path not in written:
                removed.append(path)
            covers = not stat.S_ISDIR(found.st_mode) or self._is_opaque(path)
            if covers and below.is_dir() and not below.is_symlink():
                lower = walk(self._view.workspace, self._view.leaves_out, start=path)
                removed += [inner for inner, _ in lower if inner not in written]
        return written, list(dict.fromkeys(removed))

    def _is_opaque(self, path: str) -> bool:
        try:
            return os.getxattr(self.folder / path, "user.overlay.opaque") == b"y"
        except OSError:
            return False


class Copy:
    """A copy of the workspace, which the job sees at `seen_at` if that isn't where it lies."""

    def __init__(self, view: View, scratch: Path, seen_at: Path | None = None) -> None:
        self._view = view
        self.folder = scratch / "tree" / view.checkout.name
        self.folder.mkdir(parents=True)
        self._seen_at = seen_at or self.folder
        self._copied: dict[str, tuple[int, ...]] = {}
        for path, found in _within_limits(view).items():
            # A file may vanish meanwhile, or be one that the user can't read either.
            with suppress(FileNotFoundError, PermissionError):
                self._copy(path, found)
                self._copied[path] = signature(os.lstat(self.folder / path))

    def collect(self) -> tuple[Entries, list[str]]:
        entries = walk(self.folder, self._view.leaves_out, unlock=True)
        now = {path: found for path, found in entries if is_ordinary(found)}
        written = {
            path: found for path, found in now.items() if signature(found) != self._copied.get(path)
        }
        return written, [path for path in self._copied if path not in now]

    def _copy(self, path: str, found: os.stat_result) -> None:
        source, copy = self._view.workspace / path, self.folder / path
        if stat.S_ISDIR(found.st_mode):
            copy.mkdir()
        elif stat.S_ISLNK(found.st_mode):
            target = source.readlink()
            for tree in (self._view.workspace, self._view.checkout):
                if target.is_relative_to(tree):
                    target = self._seen_at / target.relative_to(tree)
                    break
            copy.symlink_to(target)
        else:
            shutil.copyfile(source, copy)
            os.chmod(copy, found.st_mode & 0o777)
            os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))


def walk(
    top: Path, leaves_out: Callable[[str], bool], start: str = "", unlock: bool = False
) -> Iterator[tuple[str, os.stat_result]]:
    """Everything under `top`, following no link. `unlock` opens folders that a job closed."""
    pending = [start]
    while pending:
        folder = pending.pop()
        try:
            if unlock:
                os.chmod(top / folder, 0o700)
            names = sorted(os.listdir(top / folder))
        except OSError:
            continue
        for path in (os.path.join(folder, name) for name in names):
            if leaves_out(path):
                continue
            try:
                found = os.lstat(os.path.join(top, path))
            except OSError:
                continue
            yield path, found
            if stat.S_ISDIR(found.st_mode):
                pending.append(path)


def signature(found: os.stat_result) -> tuple[int, ...]:
    """What differs once a file has been written to or replaced. All folders are alike."""
    if stat.S_ISDIR(found.st_mode):
        return ()
    return (found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def is_ordinary(found: os.stat_result) -> bool:
    return stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _within_limits(view: View) -> Entries:
    entries: Entries = {}
    size = 0
    for path, found in walk(view.workspace, view.leaves_out):
        if is_ordinary(found):
            entries[path] = found
            size += found.st_size
        if size > MAX_COPIED_BYTES or len(entries) > MAX_COPIED_FILES:
            raise LimitExceededError(
                f"{view.workspace} is too large to copy for a job: at {path} it passes 2 GiB or "
                f"{MAX_COPIED_FILES:,} files. Install bubblewrap 0.11 or later, which needs no "
                "copy, or set `workspace` to a smaller folder"
            )
    return entries
