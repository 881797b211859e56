"""SQLite: a file for each service, which several processes share."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

import filelock
from sqlalchemy import URL, ColumnElement, Connection, Table, create_engine, event, literal
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import OperationalError

_BUSY_SECONDS = 30


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        # A pool that is disposed of forgets those that it has lent, and nothing else closes them.
        with suppress(sqlite3.Error):
            self.close()


class Sqlite:
    def __init__(self, file: Path, stem: str | None = None) -> None:
        """The names of its lock file and its backups begin with `stem`, or with the file's own."""
        self._file = file
        self._stem = stem or file.stem
        self._observer: sqlite3.Connection | None = None
        self._inode = 0
        self.location = str(file)
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": _BUSY_SECONDS, "factory": _Connection},
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        # A writer takes the lock at once. One that asked for it midway would fail, not wait.
        self._writer = self.engine.execution_options(begin="BEGIN IMMEDIATE")

    def connect(self) -> Connection:
        return self.engine.connect().execution_options(begin=None)

    def reading(self) -> AbstractContextManager[Connection]:
        return self.engine.connect()

    def writing(self) -> AbstractContextManager[Connection]:
        return self._writer.begin()

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        # Switching to WAL doesn't wait for a rival as other statements do, hence the lock file.
        with filelock.FileLock(self._beside("lock")):
            if not self._file.exists():
                # Those of a file that was moved away, which other processes may still have open.
                for ending in ("wal", "shm"):
                    Path(f"{self._file}-{ending}").unlink(missing_ok=True)
            with self.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            self._inode = self._inode_now()
            with self.writing() as connection:
                yield connection

    def back_up(self, connection: Connection, version: int) -> None:
        # SQLite won't copy from a connection that is writing. That one keeps other writers out.
        with (
            closing(sqlite3.connect(self._file)) as source,
            closing(sqlite3.connect(self._beside(f"v{version}.backup"))) as copy,
        ):
            source.backup(copy)

    def stamp(self) -> int | None:
        # The figure counts only the commits of other connections, so this one never writes.
        try:
            if self._observer is None:
                self._observer = sqlite3.connect(
                    self._file, timeout=0, check_same_thread=False, factory=_Connection
                )
            return hash((self._inode, self._observer.execute("PRAGMA data_version").fetchone()))
        except sqlite3.Error:
            return None

    def clock(self) -> ColumnElement[float]:
        return literal(time.time())

    def exists(self) -> bool:
        return self._file.exists()

    def set_aside(self) -> str:
        self.reconnect()
        aside = self._beside(f"replaced-{time.time_ns() // 10**6}")
        with filelock.FileLock(self._beside("lock")), suppress(FileNotFoundError):
            self._file.rename(aside)
            Path(f"{self._file}-wal").rename(f"{aside}-wal")
        return str(aside)

    def was_replaced(self) -> bool:
        # SQLite would go on committing to a file that no longer has a name.
        return bool(self._inode) and self._inode != self._inode_now()

    def reconnect(self) -> None:
        # One that was opened while the file was read-only stays so.
        self.engine.dispose()
        observer, self._observer = self._observer, None
        if observer:
            observer.close()

    def scrub(self) -> bool:
        for backup in self._file.parent.glob(f"{self._stem}.v*.backup"):
            backup.unlink(missing_ok=True)
        deadline = time.monotonic() + _BUSY_SECONDS
        with self.connect() as connection:
            try:
                # `secure_delete` misses the copy that a row leaves when it moves between pages.
                connection.exec_driver_sql("VACUUM")
            except OperationalError:
                return False
            # It waits for readers and writers, but not for another checkpoint.
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.01)
        return True

    def close(self) -> None:
        self.reconnect()

    def insert(self, table: Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def _inode_now(self) -> int:
        try:
            return os.stat(self.location).st_ino
        except OSError:
            return 0

    def _beside(self, ending: str) -> Path:
        return self._file.with_name(f"{self._stem}.{ending}")


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # the driver's own BEGIN would leave DDL outside
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA foreign_keys = ON")


def _begin(connection: Connection) -> None:
    if statement := connection.get_execution_options().get("begin", "BEGIN"):
        connection.exec_driver_sql(statement)
