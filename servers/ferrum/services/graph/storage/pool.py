"""Connections that stay open, so that a transaction begins in microseconds."""

import threading
from contextlib import suppress
from functools import cached_property
from typing import Any

from sqlalchemy.exc import DBAPIError

from ferrum.client import PreconditionError, UnavailableError
from ferrum.core.database import Database, Transaction
from ferrum.core.database.postgres import Postgres
from ferrum.services.graph.storage.statements import Statements

WAIT_SECONDS = 30
_MAX_IDLE = 8
_PLANNER_OPTIONS = (
    "enable_bitmapscan",
    "enable_hashjoin",
    "enable_mergejoin",
    "enable_seqscan",
    "enable_sort",
    "jit",
)


class Link:
    """One connection, whose transactions are begun and ended by statements on `cursor`."""

    def __init__(self, database: Database) -> None:
        tables = database.tables()
        connection = database.backend.connect()
        driver: Any = connection.connection.driver_connection
        self.driver = driver
        connection.detach()
        self.transaction = Transaction(connection, tables, database.backend)
        self.cursor = driver.cursor()
        if connection.dialect.name == "sqlite":
            self.cursor.execute("PRAGMA mmap_size = 2147418112")
            self.cursor.execute("PRAGMA cache_size = -32768")
        else:
            driver.autocommit = True
            # Each page is a short walk along an index, whatever the statistics of a table suggest.
            self.cursor.execute("; ".join(f"SET {option} = off" for option in _PLANNER_OPTIONS))

    def close(self) -> None:
        with suppress(DBAPIError):
            self.transaction.sql.close()


class Pool:
    """Lends each transaction a connection of its own. Opens the database on first use."""

    def __init__(self, database: Database) -> None:
        self.database = database
        dialect = database.backend.engine.dialect
        self.errors: tuple[type[Exception], ...] = (dialect.loaded_dbapi.Error, DBAPIError)
        self.closed = False
        self._idle: list[Link] = []
        self._writing = threading.Lock()
        self._writer: int | None = None
        if not isinstance(database.backend, Postgres):
            self.begin_reading, self.begin_writing = "BEGIN", "BEGIN IMMEDIATE"
        else:
            self.begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
            self.begin_writing = (
                f"BEGIN ISOLATION LEVEL READ COMMITTED; {database.backend.take_turn}"
            )

    @cached_property
    def sql(self) -> Statements:
        self._check_open()
        try:
            return Statements(self.database.tables(), self.database.backend)
        except self.errors as error:
            raise self.database.failure(error) from error

    def take(self) -> Link:
        try:
            return self._idle.pop()
        except IndexError:
            return self._connect()

    def give(self, link: Link) -> None:
        if self.closed or len(self._idle) >= _MAX_IDLE:
            link.close()
        else:
            self._idle.append(link)

    def discard(self, link: Link) -> None:
        """In place of `give`, for a link that failed. What broke it has likely broken the rest."""
        link.close()
        self._close_idle()
        self.database.backend.reconnect()

    def follow_the_file(self) -> None:
        """Let go of one that was deleted or replaced. It costs as much as a point read."""
        if self.database.backend.was_replaced():
            self._close_idle()

    def take_to_write(self, lasting: bool) -> Link:
        self.follow_the_file()
        return self.take()

    def lock(self) -> None:
        """Queue up behind this process's other writers, which beats polling the database."""
        if self._writer == threading.get_ident():
            raise PreconditionError(
                "this thread has a transaction open, for which another write would wait forever; "
                "write through that transaction"
            )
        if not self._writing.acquire(timeout=WAIT_SECONDS):
            raise UnavailableError(
                f"another transaction has been writing for {WAIT_SECONDS} seconds; try again"
            )
        self._writer = threading.get_ident()

    def unlock(self) -> None:
        self._writer = None
        self._writing.release()

    def close(self) -> None:
        """Transactions that are under way may finish."""
        self.closed = True
        self._close_idle()
        self.database.close()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect(self) -> Link:
        self._check_open()
        try:
            return Link(self.database)
        except self.errors as error:
            raise self.database.failure(error) from error

    def _check_open(self) -> None:
        if self.closed:
            raise PreconditionError("the graph has been closed; open it again")
