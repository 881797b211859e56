"""A service's tables, and transactions on them."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection, MetaData, Table
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from ferrum.client import UnavailableError
from ferrum.core.database.backend import Backend
from ferrum.core.database.migrations import Migration, migrate, refuse_newer, version_of
from ferrum.core.database.sqlite import Sqlite
from ferrum.core.settings import Settings

T = TypeVar("T")

OUTAGE = "database"
"""The `reason` of a failure that is the database's, and not the call's."""

_REMEDIES = {
    "malformed|not a database": "see `ferrum data restore --help`, or move the file away",
    "full|No space": "make room, as by `ferrum data prune`",
    "readonly|unable to open": "let this user write there",
}


@dataclass(frozen=True)
class Transaction:
    sql: Connection
    tables: dict[str, Table]
    """Read from the database, so that the migrations are the only description of the schema."""
    backend: Backend

    def insert_if_new(self, table: Table, **values: object) -> None:
        """Add a row, unless a unique key says that it is there already."""
        self.sql.execute(self.backend.insert(table).values(**values).on_conflict_do_nothing())


class Database:
    """Opens and migrates on first use. Work runs in a thread, one transaction to a call."""

    def __init__(
        self, place: Settings | Backend, service: str, migrations: Sequence[Migration]
    ) -> None:
        self.backend = _backend(place, service) if isinstance(place, Settings) else place
        self._migrations = migrations
        self._tables: dict[str, Table] = {}
        self._opening = threading.Lock()
        self._closed = False

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.to_thread(self.read_blocking, work)

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Returns once the transaction has committed."""
        return await asyncio.to_thread(self.write_blocking, work)

    def read_blocking(self, work: Callable[[Transaction], T]) -> T:
        return self._run(self.backend.reading, work)

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        def unless_upgraded(transaction: Transaction) -> T:
            # A newer Ferrum may have migrated the data since this one opened it.
            if self._migrations:
                refuse_newer(self.backend, version_of(transaction.sql), self._migrations)
            return work(transaction)

        return self._run(self.backend.writing, unless_upgraded)

    def stamp(self) -> int | None:
        """What was read after a stamp was taken still holds while that stamp stays the same.

        None if there is no telling. It costs microseconds, where `read` costs a millisecond.
        """
        if self._closed or not self._tables or self.backend.was_replaced():
            return None
        return self.backend.stamp()

    async def scrub(self) -> bool:
        """Erase what is left on disk of deleted rows, backups included. False if some may be."""
        return await asyncio.to_thread(self.backend.scrub)

    def exists(self) -> bool:
        with self._in_words():
            return self.backend.exists()

    def set_aside(self) -> str:
        with self._in_words():
            return self.backend.set_aside()

    def close(self) -> None:
        self._closed = True
        self.backend.close()

    def tables(self) -> dict[str, Table]:
        """Raises the driver's errors, which `failure` puts into words."""
        with self._opening:
            if self.backend.was_replaced():
                self._begin_anew()
            if not self._tables:
                if self._migrations:
                    migrate(self.backend, self._migrations)
                schema = MetaData()
                with self.backend.reading() as connection:
                    schema.reflect(connection)
                self._tables = dict(schema.tables)
            return self._tables

    def failure(self, error: BaseException) -> UnavailableError:
        cause = str(error.orig if isinstance(error, DBAPIError) else error)
        cause = cause.strip().partition("\n")[0]
        cause += next((f"; {how}" for sign, how in _REMEDIES.items() if re.search(sign, cause)), "")
        reason = "" if isinstance(error, DataError) else OUTAGE
        return UnavailableError(
            f"the database {self.backend.location} failed: {cause}", reason=reason
        )

    def _begin_anew(self) -> None:
        self._tables = {}
        self.backend.reconnect()

    def _run(
        self,
        begin: Callable[[], AbstractContextManager[Connection]],
        work: Callable[[Transaction], T],
    ) -> T:
        with self._in_words():
            tables = self.tables()
            with begin() as connection:
                try:
                    return work(Transaction(connection, tables, self.backend))
                finally:
                    # As under a call that was cancelled.
                    if self._closed and not connection.invalidated:
                        connection.detach()

    @contextmanager
    def _in_words(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except (DBAPIError, PoolTimeoutError) as error:
            with self._opening:
                self._begin_anew()
            raise self.failure(error) from error


def _backend(settings: Settings, service: str) -> Backend:
    if settings.database_url:
        from ferrum.core.database.postgres import Postgres  # its dialect is slow to load

        return Postgres(settings.database_url, service)
    return Sqlite(settings.folder("db") / f"{service}.sqlite3")
