"""The store's SQLite file. Its transactions keep the store whole through a kill or a full disk."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ferrum.client.errors import PreconditionError
from ferrum.services.runner.scratch import locked
from ferrum.services.runner.snapshots.objects import checked

_MAX_IDLE_CONNECTIONS = 8
_BUSY_SECONDS = 120

# In WAL mode with `synchronous = NORMAL`, only a checkpoint waits for the disk.
_SETTINGS = """
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = OFF;
PRAGMA journal_size_limit = 4194304;
"""
_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE objects (key BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
-- `taken` is when it was last taken, or 0 if a collection has since found it in a job's record.
CREATE TABLE snapshots (digest TEXT PRIMARY KEY, top BLOB, left_out TEXT, taken REAL);
-- The stat cache. A row exists only while its object, and all that this leads to, does.
CREATE TABLE folders (
    tree BLOB, path BLOB, rules BLOB, ignored BLOB, state BLOB, stamps BLOB,
    key BLOB, digest BLOB, files INTEGER, size INTEGER, PRIMARY KEY (tree, path)
);
PRAGMA user_version = 1;
COMMIT;
"""


class Database:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "store.db"
        self._guard = threading.Lock()
        self._idle: list[tuple[sqlite3.Connection, int]] = []
        """Connections, each with the inode of the file that it has open."""

    @contextmanager
    def open(self, *, alone: bool = False) -> Iterator[sqlite3.Connection]:
        """A connection. Objects are removed only `alone`, so none vanishes under anyone else."""
        try:
            if not self._folder.exists():
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(self._folder, fcntl.LOCK_EX if alone else fcntl.LOCK_SH):
                connection, inode = self._reused() or self._connect()
                try:
                    yield connection
                finally:
                    self._give_back(connection, inode)
        except (OSError, sqlite3.OperationalError) as error:
            raise PreconditionError(
                f"the snapshots in {self._folder} can't be used: {error}"
            ) from error
        except sqlite3.DatabaseError as error:
            raise DamagedStoreError(
                f"the snapshots in {self._folder} are damaged ({error}); remove that folder"
            ) from error

    def size(self) -> int:
        size = 0
        for suffix in ("", "-wal"):
            with suppress(OSError):
                size += os.stat(f"{self._file}{suffix}").st_size
        return size

    def close(self) -> None:
        with self._guard:
            while self._idle:
                self._idle.pop()[0].close()

    def _reused(self) -> tuple[sqlite3.Connection, int] | None:
        with self._guard:
            while self._idle:
                connection, inode = self._idle.pop()
                with suppress(FileNotFoundError):
                    if self._file.stat().st_ino == inode:
                        return connection, inode
                connection.close()
        return None

    def _connect(self) -> tuple[sqlite3.Connection, int]:
        # SQLite doesn't wait for others while it switches a new file to WAL mode.
        with open(self._folder / "setup.lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            connection = sqlite3.connect(
                self._file,
                timeout=_BUSY_SECONDS,
                isolation_level="IMMEDIATE",
                check_same_thread=False,
            )
            try:
                connection.executescript(_SETTINGS)
                if connection.execute("PRAGMA user_version").fetchone() == (0,):
                    connection.executescript(_SCHEMA)
                return connection, self._file.stat().st_ino
            except BaseException:
                connection.close()
                raise

    def _give_back(self, connection: sqlite3.Connection, inode: int) -> None:
        with self._guard:
            if connection.in_transaction or len(self._idle) == _MAX_IDLE_CONNECTIONS:
                connection.close()
            else:
                self._idle.append((connection, inode))


class DamagedStoreError(PreconditionError):
    """The store's file isn't a sound database."""


def read_object(connection: sqlite3.Connection, key: bytes) -> bytes:
    """Raises DamageError."""
    query = "SELECT CAST(content AS BLOB) FROM objects WHERE key = ?"
    row: tuple[bytes] | None = connection.execute(query, [key]).fetchone()
    return checked(key, row[0] if row else None)
