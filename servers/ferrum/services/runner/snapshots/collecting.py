"""Dropping snapshots, and giving their room back to the file system."""

import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass

from ferrum.services.runner.snapshots.cache import forget_missing_trees
from ferrum.services.runner.snapshots.database import read_object
from ferrum.services.runner.snapshots.objects import DamageError, decode

GRACE_SECONDS = 3600
"""How long a snapshot that no collection was told of is taken for a running job's."""

_ROW_BYTES = 100
# Finding that a snapshot doesn't fit can cost a walk of all of it.
_MAX_MISFITS = 16
# Removing needs room for the log, which a disk that is nearly full must still have.
_BATCH = 500


@dataclass(frozen=True)
class Collected:
    dropped: set[str]
    """Those of `newest_first` that no longer restore."""
    freed: int


class _Marks:
    """The snapshots chosen to stay, and the objects that they need."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._tops = dict(connection.execute("SELECT digest, top FROM snapshots"))
        self.stored = {key for (key,) in connection.execute("SELECT key FROM objects")}
        self.snapshots: set[str] = set()
        self.objects: set[bytes] = set()
        # Apart from `objects`, since a file may hold the very bytes of a folder's listing.
        self.folders: set[bytes] = set()
        self.size = self.misfits = 0

    def keep(self, digest: str, cap: float = float("inf")) -> None:
        """Choose a snapshot, if it is whole and fits."""
        if digest not in self._tops or digest in self.snapshots:
            return
        pending, size = [self._tops[digest]], self.size + _ROW_BYTES
        folders: set[bytes] = set()
        files: set[bytes] = set()
        while pending and size <= cap:
            if (key := pending.pop()) in self.folders or key in folders:
                continue
            try:
                listing = read_object(self._connection, key)
            except DamageError:
                return
            folders.add(key)
            size += len(listing) + _ROW_BYTES
            for entry in decode(listing):
                if entry.is_folder:
                    pending.append(entry.key)
                elif entry.key not in self.objects and entry.key not in files:
                    files.add(entry.key)
                    size += entry.size + _ROW_BYTES
        if size > cap:
            self.misfits += 1
        elif files <= self.stored:
            self.snapshots.add(digest)
            self.folders |= folders
            self.objects |= folders | files
            self.size = size


def collect(
    connection: sqlite3.Connection,
    size: Callable[[], int],
    kept: list[str],
    newest_first: list[str],
    cap: int,
) -> Collected:
    before = size()
    forget_missing_trees(connection)
    with connection:
        named = [[digest] for digest in {*kept, *newest_first}]
        connection.executemany("UPDATE snapshots SET taken = 0 WHERE digest = ? AND taken", named)
    query = "SELECT digest FROM snapshots WHERE taken > ?"
    awaited = [digest for (digest,) in connection.execute(query, [time.time() - GRACE_SECONDS])]
    room = cap
    while True:
        marks = _Marks(connection)
        for digest in (*kept, *awaited):
            marks.keep(digest)
        needed = marks.size
        for digest in dict.fromkeys(newest_first):
            marks.keep(digest, room if marks.misfits < _MAX_MISFITS else 0)
        _sweep(connection, marks)
        if size() <= cap or marks.size == needed:
            return Collected(set(newest_first) - marks.snapshots, max(before - size(), 0))
        # Partly filled pages and the stat cache take room too, which only the file's size tells.
        room = marks.size * cap // size()


def _sweep(connection: sqlite3.Connection, marks: _Marks) -> None:
    # What refers to objects goes first, so a kill leaves nothing worse than objects unused.
    with connection:
        snapshots = connection.execute("SELECT digest FROM snapshots").fetchall()
        dropped = [row for row in snapshots if row[0] not in marks.snapshots]
        connection.executemany("DELETE FROM snapshots WHERE digest = ?", dropped)
        cached = connection.execute("SELECT rowid, key FROM folders").fetchall()
        stale = [[row] for row, key in cached if key not in marks.folders]
        connection.executemany("DELETE FROM folders WHERE rowid = ?", stale)
    query = "SELECT rowid, key FROM objects"
    unused = sorted([row] for row, key in connection.execute(query) if key not in marks.objects)
    for start in range(0, len(unused), _BATCH):
        with connection:
            batch = unused[start : start + _BATCH]
            connection.executemany("DELETE FROM objects WHERE rowid = ?", batch)
    (free,) = connection.execute("PRAGMA freelist_count").fetchone()
    for _ in range(0, free, _BATCH):
        connection.executescript(f"PRAGMA incremental_vacuum({_BATCH})")
    connection.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
