"""One scope's indexes in this process, and how they catch up with the database."""

import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice

from ferrum.core.database import Transaction
from ferrum.engines.retrieval import tables
from ferrum.engines.retrieval.lexical import Entry, LexicalIndex
from ferrum.engines.retrieval.passages import whole_text
from ferrum.engines.retrieval.tables import Row
from ferrum.engines.retrieval.vectors import VectorIndex
from ferrum.engines.retrieval.words import Texts

# A passage's window: what it answers comes before it, and the reaction to it after.
BEFORE, AFTER = 2, 1
_BATCH = 2000
_MAX_NEIGHBOUR_CHARACTERS = 2000


class Shelf:
    def __init__(self, scope: str) -> None:
        self.scope = scope
        self.lexical = LexicalIndex()
        self.vectors: VectorIndex | None = None
        self.unembedded: set[int] = set()
        self._thread_of: dict[int, str] = {}
        self._threads: dict[str, list[int]] = {}
        self._rows_until = self._vectors_until = 0
        self._tables: object = None

    def __len__(self) -> int:
        return len(self._thread_of)

    def neighbours(self, id: int, before: int = BEFORE, after: int = AFTER) -> list[int]:
        """The passages around one in its thread, itself included."""
        if not (name := self._thread_of.get(id)):
            return []
        thread = self._threads[name]
        place = bisect_left(thread, id)
        return thread[max(0, place - before) : place + after + 1]

    def can_follow(self, transaction: Transaction, clock: int) -> bool:
        """False if the database was opened anew or its clock went back, as after a restore."""
        return transaction.tables is self._tables and clock >= self._rows_until

    def catch_up(self, transaction: Transaction, until: int) -> None:
        self._tables = transaction.tables
        if until == self._rows_until:
            return
        stale: set[int] = set()
        gone: set[int] = set()
        known = self._rows_until
        for row in tables.changed_rows(transaction, self.scope, known, until):
            if row.text is not None:
                self._enter(row)
            if row.id in self._thread_of:
                # It, and those whose windows hold it. At the first load they are all new anyway.
                stale.update(self.neighbours(row.id, AFTER, BEFORE) if known else (), [row.id])
                if row.text is None:
                    self._leave(row.id)
                    gone.add(row.id)
        for id in stale:
            if id <= known:
                self.lexical.remove(id)
        for entry in self._entries(transaction, stale - gone):
            self.lexical.add(entry)
        self.lexical.commit()
        if self.vectors and gone:
            self.vectors.remove(gone)
        self._rows_until = until

    def catch_up_vectors(self, transaction: Transaction, model: str, dimensions: int) -> None:
        """After `catch_up`, and up to the same change."""
        if self.vectors is None:
            self.vectors = VectorIndex(dimensions, expected=len(self))
        after, until = self._vectors_until, self._rows_until
        if after == until:
            return
        for batch in tables.changed_vectors(transaction, self.scope, model, after, until):
            # One of another size is damaged, and stays among those to be embedded.
            sound = {id: v for id, v in batch if id in self.unembedded and len(v) == dimensions}
            self.vectors.add(list(sound), b"".join(sound.values()))
            self.unembedded.difference_update(sound)
        if not self.unembedded:
            self.unembedded = set()  # an emptied set keeps its table
        self._vectors_until = until

    def _enter(self, row: Row) -> None:
        self._thread_of[row.id] = sys.intern(row.thread)
        self.unembedded.add(row.id)
        if row.thread:
            self._threads.setdefault(row.thread, []).append(row.id)

    def _leave(self, id: int) -> None:
        self.unembedded.discard(id)
        if name := self._thread_of.pop(id):
            thread = self._threads[name]
            del thread[bisect_left(thread, id)]
            if not thread:
                del self._threads[name]

    def _entries(self, transaction: Transaction, ids: Iterable[int]) -> Iterator[Entry]:
        remaining, words = iter(sorted(ids)), Texts()
        while batch := list(islice(remaining, _BATCH)):
            windows = {id: self.neighbours(id) for id in batch}
            rows = tables.rows_by_id(transaction, sorted({*batch}.union(*windows.values())))
            texts = {
                id: words.terms(whole_text(row.heading, row.text or "")) for id, row in rows.items()
            }
            # A row is missing if it was removed a moment ago, which the next catching up will see.
            for id in filter(rows.__contains__, batch):
                around = (texts.get(other, "")[:_MAX_NEIGHBOUR_CHARACTERS] for other in windows[id])
                yield Entry(id, texts[id], "\n".join(around), rows[id].day)
