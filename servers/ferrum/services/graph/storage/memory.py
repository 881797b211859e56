"""A database that is never on disk.

SQLite has no snapshots in memory. So each connection holds a whole database, and a transaction
that finds the latest one in use gets a copy of it.
"""

import sqlite3
import threading
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from sqlalchemy import Connection, QueuePool, create_engine

from ferrum.client import PreconditionError, UnavailableError
from ferrum.core.database import Database
from ferrum.core.database.sqlite import Sqlite
from ferrum.services.graph.migrations import MIGRATIONS
from ferrum.services.graph.storage.pool import WAIT_SECONDS, Link, Pool
from ferrum.services.graph.storage.statements import Statements


class MemoryPool(Pool):
    def __init__(self) -> None:
        database, self.sql, blank = _blank()
        super().__init__(database)
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._latest: list[Link] = []
        """The links that hold what was last committed, idle or being read."""
        self._written: Link | None = None
        self._idle.append(self._copy(blank))

    def take(self) -> Link:
        with self._lock:
            if not self._latest:
                self._wait_for_writer()
            return self._take()

    def take_to_write(self, lasting: bool) -> Link:
        with self._lock:
            self._written = link = self._take()
            if lasting and len(self._latest) == 1:
                self._idle.append(self._copy(link))
            self._latest.remove(link)
            return link

    def give(self, link: Link) -> None:
        with self._lock:
            if link is self._written:
                self._close_idle()
                self._latest, self._written = [link], None
                self._changed.notify_all()
            if link in self._latest and not self.closed:
                self._idle.append(link)
            else:
                link.close()

    def discard(self, link: Link) -> None:
        link.driver.rollback()  # it may hold the only copy
        self.give(link)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._close_idle()

    def _take(self) -> Link:
        self._check_open()
        return self._idle.pop() if self._idle else self._copy(self._latest[0])

    def _copy(self, original: Link) -> Link:
        link = Link(self.database)
        original.driver.backup(link.driver)
        self._latest.append(link)
        return link

    def _wait_for_writer(self) -> None:
        if self._writer == threading.get_ident():
            raise PreconditionError("this thread is writing; read through its transaction")
        if not self._changed.wait_for(lambda: self._latest, WAIT_SECONDS):
            raise UnavailableError(f"a write has taken over {WAIT_SECONDS} seconds; try again")


class _Memory(Sqlite):
    """Each new connection is an empty database."""

    def __init__(self) -> None:
        super().__init__(Path(":memory:"))
        self.location = "in memory"
        self.engine = create_engine(
            "sqlite://", creator=_connect, poolclass=QueuePool, hide_parameters=True
        )

    def migrating(self) -> AbstractContextManager[Connection]:  # type: ignore[override]
        return self.engine.begin()


def _connect() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


@cache
def _blank() -> tuple[Database, Statements, Link]:
    """Migrating takes a hundred times as long as copying the result."""
    database = Database(_Memory(), "graph", MIGRATIONS)
    # The engine's one connection so far, which the migrations ran on, becomes the link.
    return database, Statements(database.tables(), database.backend), Link(database)
