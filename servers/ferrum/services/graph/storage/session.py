"""One SQL transaction, which the views of several named graphs may share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy.exc import DBAPIError, IntegrityError

from ferrum.client import PreconditionError, UnavailableError
from ferrum.core.database import Transaction
from ferrum.core.database.migrations import refuse_newer
from ferrum.services.graph.migrations import MIGRATIONS
from ferrum.services.graph.storage.pool import Link, Pool

Row = tuple[Any, ...]


class Session:
    __slots__ = ("_link", "_pool", "sql")

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.sql = pool.sql
        self._link: Link | None = None

    def begin(self) -> None:
        self._begin(self._pool.begin_reading)

    def end(self, error: BaseException | None) -> None:
        if error is None:
            self._end("COMMIT")
        elif self._link:
            self._end("ROLLBACK")
        if isinstance(error, DBAPIError) and not isinstance(error, IntegrityError):
            raise self._pool.database.failure(error) from error

    @property
    def transaction(self) -> Transaction:
        return (self._link or _ended()).transaction

    def rows(self, statement: str, values: Row = ()) -> list[Row]:
        try:
            cursor = (self._link or _ended()).cursor
            return cursor.execute(statement, values).fetchall()  # type: ignore[no-any-return]
        except self._pool.errors as error:
            raise self._pool.database.failure(error) from error

    def _take(self) -> Link:
        return self._pool.take()

    def _begin(self, statement: str, again: bool = True) -> None:
        link = self._take()
        try:
            link.cursor.execute(statement)
        except BaseException as error:
            # PostgreSQL may have been restarted while the link lay idle.
            dropped = getattr(link.driver, "broken", False)
            self._pool.discard(link)
            if not isinstance(error, self._pool.errors):
                raise
            if not (dropped and again):
                raise self._pool.database.failure(error) from error
            self._begin(statement, again=False)
        else:
            self._link = link

    def _end(self, statement: str) -> None:
        link, self._link = self._link or _ended(), None
        try:
            link.cursor.execute(statement)
        except BaseException as error:
            self._pool.discard(link)
            if not isinstance(error, self._pool.errors):
                raise
            if statement == "COMMIT":
                raise self._pool.database.failure(error) from error
        else:
            self._pool.give(link)


class Autocommit(Session):
    """Each statement is a transaction of its own, which saves a BEGIN and a COMMIT."""

    __slots__ = ()

    def rows(self, statement: str, values: Row = ()) -> list[Row]:
        pool = self._pool
        link = pool.take()
        try:
            rows: list[Row] = link.cursor.execute(statement, values).fetchall()
        except BaseException as error:
            pool.discard(link)
            if not isinstance(error, pool.errors):
                raise
            return self._carefully(statement, values)
        pool.give(link)
        return rows

    def _carefully(self, statement: str, values: Row) -> list[Row]:
        session = Session(self._pool)
        session.begin()
        try:
            return session.rows(statement, values)
        finally:
            session.end(None)


class WritingSession(Session):
    """The only writer, so it may keep the counters to itself until it commits."""

    __slots__ = ("_batch", "_last_id", "_lasting", "counts")

    def __init__(self, pool: Pool, lasting: bool) -> None:
        super().__init__(pool)
        self._lasting = lasting
        self._last_id = 0
        self._batch: defaultdict[str, list[Row]] | None = None
        self.counts: Counter[tuple[str, str, str]] = Counter()
        """Changes to `element_counts` that haven't been written yet."""

    def begin(self) -> None:
        self._pool.lock()
        try:
            self._begin(self._pool.begin_writing)
            # A newer Ferrum may have migrated the data since this one opened it.
            [(version,)] = self.rows(self.sql.version)
            refuse_newer(self._pool.database.backend, version, MIGRATIONS)
        except BaseException as error:
            self.end(error)
            raise

    def end(self, error: BaseException | None) -> None:
        try:
            if error is None:
                self._write_counters()
        except BaseException as failure:
            error = failure
            raise
        finally:
            try:
                super().end(error)
            finally:
                self._pool.unlock()

    def run(self, statement: str, rows: Iterable[Row]) -> None:
        """Run a statement that returns nothing, once for each row of values."""
        if self._batch is not None:
            self._batch[statement] += rows
            return
        try:
            (self._link or _ended()).cursor.executemany(statement, rows)
        except self._pool.errors as error:
            raise self._pool.database.failure(error) from error

    @contextmanager
    def batch(self) -> Iterator[None]:
        batch = self._batch = defaultdict(list)
        try:
            yield
        finally:
            self._batch = None
        for statement, rows in batch.items():
            self.run(statement, rows)

    def new_id(self) -> int:
        self._last_id = (self._last_id or self.rows(self.sql.last_id)[0][0]) + 1
        return self._last_id

    def write_counts(self) -> None:
        if changes := [(*key, change) for key, change in self.counts.items() if change]:
            self.run(self.sql.add_count, changes)
        self.counts.clear()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        counts = self.counts.copy()
        self._command("SAVEPOINT part")
        try:
            yield
        except BaseException:
            self.counts = counts
            try:
                self._command("ROLLBACK TO part")
                self._command("RELEASE part")
            except UnavailableError:
                # On a full disk SQLite undoes everything, and would commit each later write alone.
                self._end("ROLLBACK")
            raise
        self._command("RELEASE part")

    def _take(self) -> Link:
        return self._pool.take_to_write(self._lasting)

    def _write_counters(self) -> None:
        self.write_counts()
        if self._last_id:
            self.run(self.sql.set_last_id, [(self._last_id,)])

    def _command(self, statement: str) -> None:
        try:
            (self._link or _ended()).cursor.execute(statement)
        except self._pool.errors as error:
            raise self._pool.database.failure(error) from error


def _ended() -> Link:
    raise PreconditionError(
        "this transaction or snapshot isn't open: its `with` block is over, or the database failed"
    )
