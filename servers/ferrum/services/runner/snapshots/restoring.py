"""Writing a snapshot out as a tree."""

import json
import os
import stat
from collections.abc import Callable
from pathlib import Path

from ferrum.services.runner.snapshots.objects import (
    Entry,
    Snapshot,
    decode,
    folder_digest,
    snapshot_digest,
)

Reader = Callable[[bytes], bytes]


def restore(read: Reader, digest: str, top: bytes, omissions: str, into: Path) -> Snapshot | None:
    """None if that isn't the snapshot of this digest. Raises DamageError."""
    left_out = json.loads(omissions)
    folders = [("", top, decode(read(top)))]
    for prefix, _, entries in folders:  # which grows meanwhile
        folders += [
            (f"{prefix}{entry.name}/", entry.key, decode(read(entry.key)))
            for entry in entries
            if entry.is_folder
        ]
    digests: dict[bytes, bytes] = {}
    for _, key, entries in reversed(folders):
        digests[key] = folder_digest(entries, digests)
    if snapshot_digest(digests[top], left_out) != digest:
        return None
    placed = [(prefix + entry.name, entry) for prefix, _, entries in folders for entry in entries]
    _write(read, placed, into)
    sizes = [entry.size for _, entry in placed if not entry.is_folder]
    return Snapshot(digest, len(sizes), sum(sizes), left_out)


def _write(read: Reader, placed: list[tuple[str, Entry]], into: Path) -> None:
    top = os.open(into, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for path, entry in placed:
            if entry.is_folder:
                os.mkdir(path, 0o700, dir_fd=top)
            else:
                _write_file(path, entry, read(entry.key), top)
        # Last, since a folder's mode may forbid writing in it.
        for path, entry in reversed(placed):
            if entry.is_folder:
                os.chmod(path, stat.S_IMODE(entry.mode), dir_fd=top)
    finally:
        os.close(top)


def _write_file(path: str, entry: Entry, content: bytes, top: int) -> None:
    if stat.S_ISLNK(entry.mode):
        os.symlink(content, path, dir_fd=top)
    else:
        handle = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=top)
        with open(handle, "wb") as file:
            file.write(content)
            os.fchmod(handle, stat.S_IMODE(entry.mode))
    os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=top, follow_symlinks=False)
