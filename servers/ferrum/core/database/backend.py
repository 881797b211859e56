"""What differs between the two databases."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from sqlalchemy import ColumnElement, Connection, Engine, Table

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite


class Backend(Protocol):
    """One service's own part of a database: a file in SQLite, a schema in PostgreSQL."""

    engine: Engine
    location: str
    """Where the data is, in words that hold no password."""

    def connect(self) -> Connection:
        """A connection for the caller to keep, which begins no transaction by itself."""

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees the data as it was at one moment."""

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that may write. They take turns, so what one reads holds until it ends."""

    def migrating(self) -> AbstractContextManager[Connection]:
        """A transaction that may change the schema, and of which only one exists at a time."""

    def back_up(self, connection: Connection, version: int) -> None:
        """Keep a copy of the data as it is at `version`."""

    def stamp(self) -> int | None:
        """A number that changes with every commit, if one can be had without waiting."""

    def clock(self) -> ColumnElement[float]:
        """Seconds since the epoch, by a clock that all who share the database agree on."""

    def exists(self) -> bool: ...

    def set_aside(self) -> str:
        """Give the data another name, so that the service begins afresh. Says where it is."""

    def was_replaced(self) -> bool:
        """Whether other data is now in the place of what was opened."""

    def reconnect(self) -> None:
        """Drop the connections that would go on failing after the cause has gone."""

    def scrub(self) -> bool:
        """Remove the copies of deleted rows that the database keeps. False if some may remain."""

    def close(self) -> None: ...

    def insert(self, table: Table) -> "postgresql.Insert | sqlite.Insert":
        """An INSERT that can say what to do on a conflict."""
