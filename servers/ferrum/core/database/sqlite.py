"""SQLite: a file for each service, which several processes share."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import filelock
from sqlalchemy import URL, Connection, Table, create_engine, event
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import OperationalError

_BUSY_SECONDS = 30


class Sqlite:
    def __init__(self, file: Path, stem: str | None = None) -> None:
        """The names of its lock file and its backups begin with `stem`, or with the file's own."""
        self._file = file
        self._stem = stem or file.stem
        self._observer: sqlite3.Connection | None = None
        self.location = str(file)
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": _BUSY_SECONDS},
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        # A writer takes the lock at once. One that asked for it midway would fail, not wait.
        self._writer = self.engine.execution_options(begin="BEGIN IMMEDIATE")

    def writing(self) -> AbstractContextManager[Connection]:
        return self._writer.begin()

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        # Switching to WAL doesn't wait for a rival as other statements do, hence the lock file.
        with filelock.FileLock(self._beside("lock")):
            with self.engine.connect().execution_options(begin=None) as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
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
                self._observer = sqlite3.connect(self._file, timeout=0, check_same_thread=False)
            return int(self._observer.execute("PRAGMA data_version").fetchone()[0])
        except sqlite3.Error:
            return None

    def scrub(self) -> bool:
        for backup in self._file.parent.glob(f"{self._stem}.v*.backup"):
            backup.unlink(missing_ok=True)
        deadline = time.monotonic() + _BUSY_SECONDS
        with self.engine.connect().execution_options(begin=None) as connection:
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
        self.engine.dispose()
        if self._observer:
            self._observer.close()

    def insert(self, table: Table) -> sqlite.Insert:
        return sqlite.insert(table)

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
