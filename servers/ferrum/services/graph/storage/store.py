"""Where named graphs are kept."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from ferrum.core.database import Database
from ferrum.core.settings import Settings
from ferrum.services.graph.migrations import MIGRATIONS
from ferrum.services.graph.storage.editor import SqlEditor
from ferrum.services.graph.storage.files import database_at
from ferrum.services.graph.storage.memory import MemoryPool
from ferrum.services.graph.storage.pool import Pool
from ferrum.services.graph.storage.session import Autocommit, Session, WritingSession
from ferrum.services.graph.storage.values import checked_name
from ferrum.services.graph.storage.view import SqlView


class Store:
    """Its calls block, and any number of threads and processes may make them."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """The graph server's own database, which is reached on first use."""
        return cls(Pool(Database(settings, "graph", MIGRATIONS)))

    @classmethod
    def on_file(cls, path: str | os.PathLike[str]) -> Self:
        pool = Pool(database_at(path))
        try:
            pool.give(pool.take())
        except BaseException:
            pool.close()
            raise
        return cls(pool)

    @classmethod
    def in_memory(cls) -> Self:
        return cls(MemoryPool())

    @contextmanager
    def reading(self, name: str) -> Iterator[SqlView]:
        """The graph as it is now, whatever is written meanwhile. No writer waits for it."""
        self.pool.follow_the_file()
        session = Session(self.pool)
        with SqlView(session, checked_name(name, "a graph's name")) as view:
            session.rows(session.sql.last_id)  # both databases take the snapshot at the first read
            yield view

    def glance(self, name: str) -> SqlView:
        """A quicker `reading`, for a name that is known to be good: "now" is its first read."""
        return SqlView(Session(self.pool), name)

    def direct(self, name: str) -> SqlView:
        """A view outside any transaction and any `with`, for calls that take one statement."""
        return SqlView(Autocommit(self.pool), name)

    def writing(self, name: str, *, lasting: bool = False) -> SqlEditor:
        """For a `with` block, which commits at its end, or rolls back on an error.

        In memory, readers wait for the block to end, unless `lasting` leaves them a copy.
        """
        return SqlEditor(WritingSession(self.pool, lasting), checked_name(name, "a graph's name"))

    def close(self) -> None:
        self.pool.close()
