"""A service's tables, and transactions on them."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection, MetaData, Table
from sqlalchemy.exc import DBAPIError, IntegrityError

from ferrum.client import UnavailableError
from ferrum.core.database.backend import Backend
from ferrum.core.database.migrations import Migration, migrate
from ferrum.core.database.postgres import Postgres
from ferrum.core.database.sqlite import Sqlite
from ferrum.core.settings import Settings

T = TypeVar("T")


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

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.to_thread(self.read_blocking, work)

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Returns once the transaction has committed."""
        return await asyncio.to_thread(self.write_blocking, work)

    def read_blocking(self, work: Callable[[Transaction], T]) -> T:
        return self._run(self.backend.engine.connect, work)

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        return self._run(self.backend.writing, work)

    def stamp(self) -> int | None:
        """What was read after a stamp was taken still holds while that stamp stays the same.

        None if there is no telling. It costs microseconds, where `read` costs a millisecond.
        """
        return self.backend.stamp() if self._tables else None

    async def scrub(self) -> bool:
        """Erase what is left on disk of deleted rows, backups included. False if some may be."""
        return await asyncio.to_thread(self.backend.scrub)

    def close(self) -> None:
        self.backend.close()

    def tables(self) -> dict[str, Table]:
        """Raises the driver's errors, which `failure` puts into words."""
        with self._opening:
            if not self._tables:
                if self._migrations:
                    migrate(self.backend, self._migrations)
                schema = MetaData()
                schema.reflect(self.backend.engine)
                self._tables = dict(schema.tables)
            return self._tables

    def failure(self, error: BaseException) -> UnavailableError:
        cause = str(error.orig if isinstance(error, DBAPIError) else error)
        cause = cause.strip().partition("\n")[0]
        if "malformed" in cause or "not a database" in cause:
            cause += "; put back a copy, or move the file away to begin afresh"
        return UnavailableError(f"the database {self.backend.location} failed: {cause}")

    def _run(
        self,
        begin: Callable[[], AbstractContextManager[Connection]],
        work: Callable[[Transaction], T],
    ) -> T:
        try:
            tables = self.tables()
            with begin() as connection:
                return work(Transaction(connection, tables, self.backend))
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise self.failure(error) from error


def _backend(settings: Settings, service: str) -> Backend:
    if settings.database_url:
        return Postgres(settings.database_url, service)
    return Sqlite(settings.folder("db") / f"{service}.sqlite3")
