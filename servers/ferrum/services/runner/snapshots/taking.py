"""The second pass of a take: storing what has changed, from the innermost folders out."""

import json
import os
import sqlite3
import stat
import time
from array import array
from contextlib import suppress
from hashlib import sha256

from ferrum.services.runner.snapshots import cache, scanning
from ferrum.services.runner.snapshots.cache import Known
from ferrum.services.runner.snapshots.database import read_object
from ferrum.services.runner.snapshots.objects import (
    Entry,
    Snapshot,
    decode,
    encode,
    folder_digest,
    snapshot_digest,
)
from ferrum.services.runner.snapshots.scanning import Folder, Scan
from ferrum.services.runner.stamps import UNSETTLED, stamp

MAX_LEFT_OUT = 1000
_BATCH_BYTES = 8 * 1024**2
_READ_ATTEMPTS = 3
_RENEWAL_SECONDS = 60


class Take:
    def __init__(self, connection: sqlite3.Connection, scan: Scan) -> None:
        self._connection, self._scan = connection, scan
        self._tree = os.fsencode(scan.tree)
        self._done: dict[str, Known] = {}
        self._objects: dict[bytes, bytes] = {}
        self._rows: list[tuple[object, ...]] = []
        self._unwritten = 0

    def snapshot(self) -> Snapshot:
        for folder in reversed(self._scan.folders()):
            self._done[folder.path] = now = self._store(folder)
            if now != self._scan.known.get(folder.path):
                self._rows.append((self._tree, os.fsencode(folder.path), *now))
        self._write()
        left_out = _bounded(self._scan.left_out)
        digest = snapshot_digest(self._done[""].digest, left_out)
        self._record(digest, left_out)
        files = sum(one.files for one in self._done.values())
        return Snapshot(digest, files, sum(one.size for one in self._done.values()), left_out)

    def _store(self, folder: Folder) -> Known:
        paths = {name: f"{folder.path}{name}/" for name in folder.folders}
        inner = {name: self._done.get(path) for name, path in paths.items()}
        state = sha256(os.fsencode("/".join(folder.names)) + folder.stamps.tobytes())
        state.update(b"".join(one.key if one else b"-" for one in inner.values()))
        known = self._scan.known.get(folder.path)
        if known and known.state == state.digest():
            return Known(folder.rules, folder.ignored, *known[2:])
        entries, stamps = self._entries(folder, inner, self._earlier(known))
        files = [entry.size for entry in entries if not entry.is_folder]
        return Known(
            rules=folder.rules,
            ignored=folder.ignored,
            state=state.digest() if stamps == folder.stamps else b"",
            stamps=stamps.tobytes(),
            key=self._add(encode(entries)),
            digest=folder_digest(entries, {one.key: one.digest for one in inner.values() if one}),
            files=len(files),
            size=sum(files),
        )

    def _earlier(self, known: Known | None) -> dict[tuple[str, int], Entry]:
        """The folder's entries as last taken, by name and stamp."""
        if known is None:
            return {}
        entries = decode(read_object(self._connection, known.key))
        stamped = zip(entries, array("q", known.stamps), strict=True)
        return {(entry.name, then): entry for entry, then in stamped}

    def _entries(
        self, folder: Folder, inner: dict[str, Known | None], earlier: dict[tuple[str, int], Entry]
    ) -> tuple[list[Entry], "array[int]"]:
        entries, stamps = [], array("q")
        with suppress(FileNotFoundError), self._scan.opened(folder) as handle:
            for name, now in zip(folder.names, folder.stamps, strict=True):
                entry = earlier.get((name, now))
                if entry is None or name in inner:
                    self._scan.check_cancelled()
                    try:
                        entry, now = self._entry(folder.path, name, handle, inner)
                    except OSError as error:
                        self._scan.note_failure(folder.path + name, error)
                        continue
                if entry:
                    entries.append(entry)
                    stamps.append(now)
        return entries, stamps

    def _entry(
        self, prefix: str, name: str, handle: int, inner: dict[str, Known | None]
    ) -> tuple[Entry | None, int]:
        found = os.lstat(name, dir_fd=handle)
        entry = None
        if stat.S_ISDIR(found.st_mode):
            if folder := inner.get(name):
                entry = Entry(name, stat.S_IFDIR | found.st_mode & 0o777, 0, 0, folder.key)
        elif stat.S_ISLNK(found.st_mode):
            target = os.readlink(os.fsencode(name), dir_fd=handle)
            entry = Entry(name, stat.S_IFLNK, len(target), found.st_mtime_ns, self._add(target))
        elif stat.S_ISREG(found.st_mode):
            content, found = _read(name, handle)
            if len(content) > scanning.MAX_FILE_BYTES:
                self._scan.left_out[prefix + name] = scanning.TOO_LARGE
            else:
                mode = stat.S_IFREG | found.st_mode & 0o777
                entry = Entry(name, mode, len(content), found.st_mtime_ns, self._add(content))
        return entry, stamp(found) if found.st_ctime_ns < self._scan.settled_before else UNSETTLED

    def _add(self, content: bytes) -> bytes:
        key = sha256(content).digest()
        if not self._connection.execute("SELECT 1 FROM objects WHERE key = ?", [key]).fetchone():
            self._objects[key] = content
            self._unwritten += len(content)
            if self._unwritten > _BATCH_BYTES:
                self._write()
        return key

    def _write(self) -> None:
        """Commit the work so far, so that a take that is cut short isn't wasted."""
        if self._objects or self._rows:
            with self._connection:
                insert = "INSERT OR IGNORE INTO objects VALUES (?, ?)"
                self._connection.executemany(insert, self._objects.items())
                self._connection.executemany(cache.REMEMBER, self._rows)
            self._objects, self._rows, self._unwritten = {}, [], 0

    def _record(self, digest: str, left_out: dict[str, str]) -> None:
        top, now = self._done[""].key, time.time()
        gone = [(self._tree, os.fsencode(path)) for path in self._scan.known.keys() - self._done]
        query = "SELECT 1 FROM snapshots WHERE digest = ? AND top = ? AND taken > ?"
        is_fresh = self._connection.execute(query, [digest, top, now - _RENEWAL_SECONDS]).fetchone()
        if gone or not is_fresh:
            with self._connection:
                row = [digest, top, json.dumps(left_out), now]
                self._connection.execute("REPLACE INTO snapshots VALUES (?, ?, ?, ?)", row)
                self._connection.executemany(
                    "DELETE FROM folders WHERE tree = ? AND path = ?", gone
                )


def _read(name: str, folder: int) -> tuple[bytes, os.stat_result]:
    """A file's bytes, and its status from before they were read."""
    handle = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        for _ in range(_READ_ATTEMPTS):
            found = os.fstat(handle)
            content = os.pread(handle, min(found.st_size, scanning.MAX_FILE_BYTES) + 1, 0)
            if stamp(os.fstat(handle)) == stamp(found):
                break
        return content, found
    finally:
        os.close(handle)


def _bounded(left_out: dict[str, str]) -> dict[str, str]:
    """The entries that are the most likely to be missed."""
    paths = sorted(
        left_out, key=lambda path: (left_out[path] == scanning.IGNORED, path.count("/"), path)
    )
    shown = {path: left_out[path] for path in sorted(paths[:MAX_LEFT_OUT])}
    if len(paths) > MAX_LEFT_OUT:
        shown["..."] = f"{len(paths) - MAX_LEFT_OUT:,} more"
    return shown
