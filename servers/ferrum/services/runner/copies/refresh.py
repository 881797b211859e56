"""Bringing a copy up to date, so that it is just what a fresh one would be.

A file is trusted only if its stamp, and its original's, are as they were when it was copied. Any
other is removed and made anew, which rids it of attributes and hard links too.
"""

import fcntl
import os
import stat
import sys
import time
from array import array
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ferrum.core.trees import remove_tree
from ferrum.services.runner.copies.original import Original
from ferrum.services.runner.stamps import (
    SETTLING_SECONDS,
    UNSETTLED,
    disk_time,
    settled_before,
    stamp,
    stamps,
)
from ferrum.services.runner.view import View
from ferrum.services.runner.walking import Entries, opened, statuses

_CHUNK_BYTES = 1024 * 1024
_FS_IOC_GETFLAGS = 0x80086601
_FS_INDEX_FL = 0x1000  # which ext4 itself sets on a folder that has grown


class Copied(NamedTuple):
    """One folder of a copy, as it was given to a job."""

    stamp: int
    folders: list[str]
    files: list[str]
    stamps: bytes
    original_stamps: bytes

    def is_untouched(self, handle: int) -> bool:
        """Whether the open folder has the same entries, and its files are unchanged."""
        if stamp(os.fstat(handle)) != self.stamp:
            return False
        return stamps(statuses(self.files, handle).values()).tobytes() == self.stamps


Manifest = dict[str, Copied]


class Refresh:
    def __init__(self, view: View, folder: Path, seen_at: Path) -> None:
        self._view, self._folder, self._seen_at = view, folder, seen_at
        self._settled_before = settled_before()
        self._has_written = False
        with opened(folder.parent) as handle:
            self._plain = _traits(handle)

    def run(self, originals: dict[str, Original], earlier: Manifest) -> Manifest:
        manifest: Manifest = {}
        with opened(self._view.workspace) as workspace:
            for path, original in originals.items():
                manifest[path] = self._refresh(path, original, earlier.get(path), workspace)
        if self._has_written:
            _await_tick(self._folder.parent)
        return manifest

    def _refresh(self, path: str, original: Original, was: Copied | None, workspace: int) -> Copied:
        place = self._folder / path
        if was is None or stamp(os.lstat(place)) != was.stamp:
            self._reclaim(place)
        with opened(place) as handle:
            if was and _is_current(was, original, handle) and was.is_untouched(handle):
                return was
            self._has_written = True
            files = self._cleared(place, handle, original, was)
            if missing := [name for name in original.files if name not in files]:
                inode = original.status.st_ino
                with _if_readable(), opened(path, workspace, inode) as source:
                    for name in missing:
                        with _if_readable():
                            files[name] = self._copy(name, source, handle)
            os.chmod(handle, _folder_mode(original.status))
            os.utime(handle, ns=(original.status.st_atime_ns, original.status.st_mtime_ns))
            names = sorted(files)
            own, theirs = (array("q", [files[name][side] for name in names]) for side in (0, 1))
            return Copied(
                stamp(os.fstat(handle)), original.folders, names, own.tobytes(), theirs.tobytes()
            )

    def _reclaim(self, place: Path) -> None:
        """Open a folder that a job has been at, or empty its place if the job has marked it."""
        os.chmod(place, 0o700)
        with opened(place) as handle:
            if _traits(handle) == self._plain:
                return
        with opened(place.parent) as parent:
            before = os.fstat(parent)
            remove_tree(place)
            place.mkdir()
            os.utime(parent, ns=(before.st_atime_ns, before.st_mtime_ns))

    def _cleared(
        self, place: Path, handle: int, original: Original, was: Copied | None
    ) -> dict[str, tuple[int, int]]:
        """Leave only the right folders and the trusted files. Gives both stamps of each file."""
        found = statuses(os.listdir(handle), handle)
        files = _trusted(found, original, was) if was else {}
        folders = set(original.folders)
        for name, status in found.items():
            if not stat.S_ISDIR(status.st_mode):
                if name not in files:
                    os.unlink(name, dir_fd=handle)
            elif name in folders:
                folders.remove(name)
            else:
                remove_tree(place / name)
        for name in folders:
            os.mkdir(name, dir_fd=handle)
        return files

    def _copy(self, name: str, source: int, handle: int) -> tuple[int, int]:
        found = os.lstat(name, dir_fd=source)
        is_reusable = found.st_ctime_ns < self._settled_before
        if stat.S_ISLNK(found.st_mode):
            target = os.readlink(name, dir_fd=source)
            os.symlink(self._moved(target), name, dir_fd=handle)
            # The next job may see the tree at another place.
            is_reusable &= not os.path.isabs(target)
        else:
            _copy_file(name, source, handle, found)
        times = found.st_atime_ns, found.st_mtime_ns
        os.utime(name, ns=times, dir_fd=handle, follow_symlinks=False)
        return stamp(os.lstat(name, dir_fd=handle)), stamp(found) if is_reusable else UNSETTLED

    def _moved(self, target: str) -> str:
        for tree in (self._view.workspace, self._view.checkout):
            if Path(target).is_relative_to(tree):
                return str(self._seen_at / Path(target).relative_to(tree))
        return target


def _if_readable() -> suppress:
    """A file may vanish meanwhile, or be one that the user can't read either."""
    return suppress(FileNotFoundError, PermissionError)


def _is_current(was: Copied, original: Original, handle: int) -> bool:
    found = os.fstat(handle)
    return (
        (was.original_stamps, was.files) == (original.stamps, original.files)
        and was.folders == original.folders
        and stat.S_IMODE(found.st_mode) == _folder_mode(original.status)
        and found.st_mtime_ns == original.status.st_mtime_ns
    )


def _folder_mode(original: os.stat_result) -> int:
    return original.st_mode & 0o777 | 0o700


def _trusted(found: Entries, original: Original, was: Copied) -> dict[str, tuple[int, int]]:
    now = dict(zip(original.files, array("q", original.stamps), strict=True))
    then = zip(was.files, array("q", was.stamps), array("q", was.original_stamps), strict=True)
    return {
        name: (own, theirs)
        for name, own, theirs in then
        if name in found and stamp(found[name]) == own and now.get(name) == theirs
    }


def _copy_file(name: str, source: int, handle: int, found: os.stat_result) -> None:
    reader = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=source)
    try:
        writer = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=handle)
        try:
            done = 0
            while done < found.st_size and (chunk := os.pread(reader, _CHUNK_BYTES, done)):
                done += os.write(writer, chunk)
            os.fchmod(writer, found.st_mode & 0o777)
        finally:
            os.close(writer)
    finally:
        os.close(reader)


def _traits(folder: int) -> object:
    """What a job can set on a folder, its mode and times aside."""
    attributes, flags = {}, 0
    if sys.platform == "linux":
        with suppress(OSError):
            attributes = {name: os.getxattr(folder, name) for name in os.listxattr(folder)}
        with suppress(OSError):
            flags = array("I", fcntl.ioctl(folder, _FS_IOC_GETFLAGS, bytes(8)))[0] & ~_FS_INDEX_FL
    found = os.fstat(folder)
    return found.st_uid, found.st_gid, attributes, flags


def _await_tick(folder: Path) -> None:
    """Wait for the file system's clock to move on, so that the job's first write shows."""
    latest, deadline = disk_time(folder), time.monotonic() + SETTLING_SECONDS
    while disk_time(folder) <= latest and time.monotonic() < deadline:
        time.sleep(0.0005)
