"""What differs between the two databases."""

from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.dialects import postgresql, sqlite


class Backend(Protocol):
    """One service's own part of a database: a file in SQLite, a schema in PostgreSQL."""

    engine: Engine
    location: str
    """Where the data is, in words that hold no password."""

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that may write."""

    def migrating(self) -> AbstractContextManager[Connection]:
        """A transaction that may change the schema, and of which only one exists at a time."""

    def back_up(self, connection: Connection, version: int) -> None:
        """Keep a copy of the data as it is at `version`."""

    def stamp(self) -> int | None:
        """A number that changes with every commit, if one can be had without waiting."""

    def scrub(self) -> bool:
        """Remove the copies of deleted rows that the database keeps. False if some may remain."""

    def close(self) -> None: ...

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that can say what to do on a conflict."""
