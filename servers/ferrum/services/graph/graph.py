"""The graph as Python programs, and the server, use it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Self

from ferrum.client import PreconditionError
from ferrum.services.graph.calls import Calls
from ferrum.services.graph.plans import Plans
from ferrum.services.graph.storage import SqlEditor, SqlView, Store
from ferrum.services.graph.storage.values import checked_name

DEFAULT_NAME = "default"


class Graph(Calls):
    """A named property graph in a file, or with no path in memory.

    Each call is a transaction of its own. Threads may share a graph, and processes a file.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, name: str = DEFAULT_NAME
    ) -> None:
        self.name = checked_name(name, "a graph's name")
        self._store = Store.in_memory() if path is None else Store.on_file(path)
        self._owns_store = True

    @classmethod
    def over(cls, store: Store, name: str) -> Self:
        """A graph in a store that someone else closes."""
        graph = cls.__new__(cls)
        graph.name = checked_name(name, "a graph's name")
        graph._store = store
        graph._owns_store = False
        return graph

    def named(self, name: str) -> Self:
        """Another graph in the same file or memory, which can be used until this one is closed."""
        return self.over(self._store, name)

    @cached_property
    def plans(self) -> Plans:
        return Plans(self._store, self.name)

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """Its writes are committed together when the block ends, and undone if the block raises."""
        with self._store.writing(self.name, lasting=True) as editor:
            yield Transaction(editor)

    @contextmanager
    def snapshot(self) -> Iterator["Snapshot"]:
        """The graph as it is now, whatever is written meanwhile. No writer waits for it."""
        with self._store.reading(self.name) as view:
            yield Snapshot(view)

    def close(self) -> None:
        if self._owns_store:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _direct(self) -> SqlView:  # type: ignore[override]
        return self._store.direct(self.name)

    def _reading(self) -> SqlView:
        return self._store.glance(self.name)

    def _writing(self) -> SqlEditor:
        return self._store.writing(self.name)


class Snapshot(Calls):
    """Reads of one moment, for one thread."""

    def __init__(self, view: SqlView) -> None:
        self._direct = view

    def _reading(self) -> AbstractContextManager[SqlView]:
        return nullcontext(self._direct)

    def _writing(self) -> AbstractContextManager[SqlEditor]:
        raise PreconditionError("a snapshot only reads; write to the graph, or in a transaction")


class Transaction(Snapshot):
    """Reads and writes for one thread, while all other writers wait."""

    def __init__(self, editor: SqlEditor) -> None:
        super().__init__(editor)
        self._editor = editor

    @contextmanager
    def _writing(self) -> Iterator[SqlEditor]:
        with self._editor.savepoint():
            yield self._editor
