"""The first pass of a take: what belongs in the snapshot, found without reading any of it."""

import os
import stat
import threading
from array import array
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from hashlib import sha256
from operator import attrgetter
from pathlib import Path

from ferrum.client.errors import LimitExceededError, UnavailableError
from ferrum.engines import ignoring
from ferrum.services.runner.snapshots.cache import Known
from ferrum.services.runner.snapshots.tracked import Tracked
from ferrum.services.runner.stamps import settled_before, stamp, stamps
from ferrum.services.runner.walking import Entries, opened, statuses, wanted

MAX_FILE_BYTES = 64 * 1024**2
MAX_TREE_BYTES = 2 * 1024**3
MAX_ENTRIES = 300_000

TOO_LARGE = f"larger than {MAX_FILE_BYTES >> 20} MiB"
UNREADABLE = "unreadable"
IGNORED = "ignored"

_SIZE = attrgetter("st_size")


@dataclass(slots=True)
class Folder:
    path: str
    """From the top of the tree, with a final slash; empty for the top itself."""
    inode: int
    layers: ignoring.Layers
    tracked: Tracked | None
    is_ignored: bool = False
    """It is here only for the tracked files in it."""
    rules: bytes = b""
    ignored: bytes = b""
    names: list[str] = field(default_factory=list)
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    folders: list[str] = field(default_factory=list)
    """Those of the names that are folders."""


class Scan:
    def __init__(
        self,
        tree: Path,
        handle: int,
        leaves_out: Callable[[str], bool],
        known: dict[str, Known],
        cancelled: threading.Event | None,
    ) -> None:
        self.tree, self.known = tree, known
        self._handle, self._leaves_out, self._cancelled = handle, leaves_out, cancelled
        self._prefix = os.path.join(tree, "")
        self._entries = self._size = 0
        self.settled_before = settled_before()
        self.left_out: dict[str, str] = {}

    def folders(self) -> list[Folder]:
        """Each folder before those in it. Raises LimitExceededError."""
        top = ignoring.repository_top(self.tree)
        layers = ignoring.inherited(self.tree, top or self.tree)
        tracked = Tracked(top) if top else None
        pending = [Folder("", os.fstat(self._handle).st_ino, layers, tracked)]
        done = []
        while pending:
            self.check_cancelled()
            folder = pending.pop()
            try:
                with self.opened(folder) as handle:
                    found = statuses(self._wanted(folder, handle), handle)
            except OSError as error:
                if not folder.path:
                    raise
                self.note_failure(folder.path, error)
            else:
                pending += self._admit(folder, found)
                done.append(folder)
        return done

    def opened(self, folder: Folder) -> AbstractContextManager[int]:
        return opened(folder.path, self._handle, folder.inode)

    def note_failure(self, path: str, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self.left_out[path] = UNREADABLE

    def check_cancelled(self) -> None:
        if self._cancelled and self._cancelled.is_set():
            raise UnavailableError("the snapshot was cancelled")

    def _wanted(self, folder: Folder, handle: int) -> list[str]:
        names = sorted(os.listdir(handle))
        place = self._prefix + folder.path
        if has_git := ".git" in names:
            folder.tracked, folder.is_ignored = Tracked(Path(place)), False
        folder.layers = ignoring.enter(
            folder.layers, place[:-1], has_git=has_git, has_rules=".gitignore" in names
        )
        ignored = set(names if folder.is_ignored else self._matched(folder, names, handle))
        names = wanted(names, folder.path, self._leaves_out)
        if not ignored:
            return names
        kept = []
        for name in names:
            if name not in ignored or (folder.tracked and folder.tracked.holds(place + name)):
                kept.append(name)
            else:
                slash = "/" if _is_folder(place + name) else ""
                self.left_out[folder.path + name + slash] = IGNORED
        return kept

    def _matched(self, folder: Folder, names: list[str], handle: int) -> list[str]:
        """The names that the rules ignore. Matching costs as much as all the rest, so it's kept."""
        if not folder.layers:
            return []
        if (own := os.fstat(handle)).st_ctime_ns < self.settled_before:
            about = b"%d %s" % (stamp(own), ignoring.fingerprint(folder.layers))
            folder.rules = sha256(about + os.fsencode("/".join(names))).digest()
        known = self.known.get(folder.path)
        if known and folder.rules and known.rules == folder.rules:
            folder.ignored = known.ignored
        else:
            with os.scandir(handle) as entries:
                folder.ignored = b"".join(
                    os.fsencode(one.name) + b"\0"
                    for one in entries
                    if ignoring.is_ignored(
                        folder.layers, one.name, one.is_dir(follow_symlinks=False)
                    )
                )
        return os.fsdecode(folder.ignored).split("\0")[:-1]

    def _admit(self, folder: Folder, found: Entries) -> list[Folder]:
        """Fill in the folder, and give the folders in it."""
        inner = []
        ignored = set(os.fsdecode(folder.ignored).split("\0"))
        # Nearly all entries are small files, so this is all the time that they get.
        others = [
            (name, one)
            for name, one in found.items()
            if not stat.S_ISREG(one.st_mode) or one.st_size > MAX_FILE_BYTES
        ]
        for name, one in others:
            if stat.S_ISDIR(one.st_mode):
                path, is_ignored = f"{folder.path}{name}/", folder.is_ignored or name in ignored
                inner.append(Folder(path, one.st_ino, folder.layers, folder.tracked, is_ignored))
                folder.folders.append(name)
                self._size -= one.st_size
            elif not stat.S_ISLNK(one.st_mode):
                del found[name]
                if stat.S_ISREG(one.st_mode):
                    self.left_out[folder.path + name] = TOO_LARGE
        folder.names, folder.stamps = list(found), stamps(found.values())
        self._size += sum(map(_SIZE, found.values()))
        self._entries += len(found)
        if self._size > MAX_TREE_BYTES or self._entries > MAX_ENTRIES:
            raise LimitExceededError(
                f"{self.tree} is too large for a snapshot: in {folder.path or './'} it passes "
                f"{MAX_TREE_BYTES >> 30} GiB or {MAX_ENTRIES:,} files and folders. Add what jobs "
                "don't need to .gitignore, or set `workspace` to a smaller folder"
            )
        return inner


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
