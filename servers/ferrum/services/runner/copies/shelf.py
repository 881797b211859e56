"""Idle copies, kept beside the jobs' scratch folders.

A job takes one by renaming it into its scratch folder, and renames it back when it has ended. So no
two jobs share a copy, and one whose job was cut short is swept away with the rest of its scratch.
"""

import hashlib
import marshal
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ferrum.core.trees import remove_tree
from ferrum.services.runner.copies.copy import Copy
from ferrum.services.runner.copies.original import survey
from ferrum.services.runner.copies.refresh import Copied, Manifest, Refresh
from ferrum.services.runner.scratch import IDLE_PREFIX, scratch_folder, scratch_root
from ferrum.services.runner.view import View

MAX_COPIES = 8
MAX_BYTES = 4 * 1024**3
MAX_IDLE_SECONDS = 24 * 3600
MIN_BYTES = 256 * 1024
"""A smaller copy is as quickly made anew."""

_BLOCK_BYTES = 4096
# Nothing here is synced to the disk, so no copy is trusted after a restart. Only Linux has this
# file, and only there can the attributes that a job gave a folder be seen.
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class _Idle(NamedTuple):
    since: float
    size: int
    workspace: bytes
    place: Path


@contextmanager
def copy_of(view: View, scratch: Path, seen_at: Path | None = None) -> Iterator[Copy]:
    """A copy of the workspace that is one job's own until the block ends.

    The job sees it at `seen_at`, if that isn't where it lies. Raises LimitExceededError.
    """
    originals = survey(view)
    size = sum(one.size + _BLOCK_BYTES * (len(one.files) + 1) for one in originals.values())
    is_kept = size >= MIN_BYTES and _BOOT_ID.exists()
    folder = scratch / "tree" / view.checkout.name
    folder.parent.mkdir()
    earlier = _take(view.workspace, scratch, folder) if is_kept else {}
    folder.mkdir(exist_ok=True)
    manifest = Refresh(view, folder, seen_at or folder).run(originals, earlier)
    copy = Copy(view, folder, manifest)
    yield copy
    # The job has its result by now, which a failure to save work for the next mustn't cost it.
    with suppress(OSError):
        if is_kept:
            copy.tidy()
            _put_back(view.workspace, scratch, folder, manifest, size)
        _trim(scratch)


def drop_idle_copies() -> int:
    """Remove the copies that no job is using. Returns about how many bytes that freed."""
    with scratch_folder() as scratch:
        return sum(idle.size for idle in _idle_copies() if _drop(idle.place, scratch))


def _prefix(workspace: Path) -> str:
    about = f"{_BOOT_ID.read_text()} {sys.version} {workspace}"
    return f"{IDLE_PREFIX}{hashlib.sha256(os.fsencode(about)).hexdigest()[:16]}-"


def _take(workspace: Path, scratch: Path, folder: Path) -> Manifest:
    prefix = _prefix(workspace)
    for idle in _idle_copies():
        if idle.place.name.startswith(prefix):
            # Another job may be quicker, and the system's cleaner may have removed any part.
            with suppress(OSError, EOFError, ValueError, TypeError):
                taken = idle.place.rename(scratch / idle.place.name)
                rows = marshal.loads((taken / "manifest").read_bytes())
                manifest = {path: Copied(*row) for path, row in rows}
                (taken / "tree").chmod(0o700)
                (taken / "tree").rename(folder)
                return manifest
    return {}


def _put_back(workspace: Path, scratch: Path, folder: Path, manifest: Manifest, size: int) -> None:
    parcel = scratch / (_prefix(workspace) + secrets.token_hex(4))
    parcel.mkdir()
    rows = [(path, tuple(copied)) for path, copied in manifest.items()]
    (parcel / "manifest").write_bytes(marshal.dumps(rows))
    (parcel / "label").write_bytes(b"%d %s" % (size, os.fsencode(workspace)))
    folder.rename(parcel / "tree")
    parcel.rename(scratch_root() / parcel.name)


def _idle_copies() -> list[_Idle]:
    """Latest first."""
    copies = []
    for place in scratch_root().glob(f"{IDLE_PREFIX}*"):
        try:
            size, _, workspace = (place / "label").read_bytes().partition(b" ")
            copies.append(_Idle(place.stat().st_mtime, int(size), workspace, place))
        except (OSError, ValueError):
            copies.append(_Idle(0, 0, b"", place))
    return sorted(copies, reverse=True)


def _trim(scratch: Path) -> None:
    copies = _idle_copies()
    # The temporary folder may be small, or in memory.
    room = min(MAX_BYTES, (shutil.disk_usage(scratch).free + sum(one.size for one in copies)) // 2)
    slots, oldest = MAX_COPIES, time.time() - MAX_IDLE_SECONDS
    for idle in copies:
        if slots and idle.size <= room and idle.since > oldest and os.path.isdir(idle.workspace):
            slots, room = slots - 1, room - idle.size
        else:
            _drop(idle.place, scratch)


def _drop(place: Path, scratch: Path) -> bool:
    """False if a job has taken it meanwhile."""
    try:
        taken = place.rename(scratch / place.name)
    except FileNotFoundError:
        return False
    remove_tree(taken)
    return True
