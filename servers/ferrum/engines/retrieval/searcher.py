"""A search: catch the indexes up, embed what lacks a vector, and rank. Every call here blocks."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime

import numpy as np

from ferrum.core.database import Database, Transaction
from ferrum.engines.retrieval import dates, tables
from ferrum.engines.retrieval.backlog import Backlog
from ferrum.engines.retrieval.lexical import Terms
from ferrum.engines.retrieval.model import Model
from ferrum.engines.retrieval.passages import Found
from ferrum.engines.retrieval.ranking import Meaning, rank
from ferrum.engines.retrieval.shelf import Shelf
from ferrum.engines.retrieval.words import Queries

_MAX_SHELVES = 64
_MAX_QUERY_CHARACTERS = 10_000


class Searcher:
    def __init__(self, database: Database, model: Model) -> None:
        self._database = database
        self._model = model
        self._backlog = Backlog(database, model.name)
        self._queries = Queries()
        self._shelves: OrderedDict[str, Shelf] = OrderedDict()
        # Of each shelf: the database's stamp, and the vectors' size, when it last caught up.
        self._current: dict[str, tuple[int | None, int]] = {}
        self._lock = threading.Lock()

    def search(
        self,
        scopes: Collection[str],
        query: str,
        limit: int,
        among: Callable[[Transaction], Iterable[int]] | None,
    ) -> Found:
        query = query[:_MAX_QUERY_CHARACTERS].encode(errors="replace").decode()
        encoder = self._model.encoder()
        meaning = None
        if encoder:
            vector = np.frombuffer(encoder.encode([query])[0], np.int8)
            meaning = Meaning(vector, encoder.familiarity(query))
        dimensions = encoder.dimensions if encoder else 0
        chosen = self._database.read_blocking(lambda tx: set(among(tx))) if among else None
        with self._lock:
            shelves = self._caught_up(scopes, dimensions)
            if encoder and any(shelf.unembedded for shelf in shelves):
                self._backlog.work_on([id for s in shelves for id in s.unembedded], encoder)
                shelves = self._caught_up(scopes, dimensions)
            days = dates.terms_in(query, datetime.now(UTC).date())
            terms = Terms(self._queries.terms(query), days, self._queries.names(query))
            hits = rank([shelf for shelf in shelves if shelf], terms, meaning, limit, chosen)
            waiting = sum(len(shelf.unembedded) for shelf in shelves)
        if encoder is None:
            return Found(hits, "lexical", f"only words were matched: {self._model.absence}")
        note = f"{waiting:,} entries are still being embedded, and were matched only by their words"
        return Found(hits, "hybrid", note if waiting else "")

    def close(self) -> None:
        self._backlog.close()

    def _caught_up(self, scopes: Collection[str], dimensions: int) -> list[Shelf]:
        state = (self._database.stamp(), dimensions)
        if behind := [s for s in scopes if state[0] is None or self._current.get(s) != state]:
            self._database.read_blocking(lambda tx: self._catch_up(tx, behind, dimensions))
            self._current |= dict.fromkeys(behind, state)
        shelves = [self._shelves[scope] for scope in dict.fromkeys(scopes)]
        for shelf in shelves:
            self._shelves.move_to_end(shelf.scope)
        while len(self._shelves) > max(_MAX_SHELVES, len(shelves)):
            self._current.pop(self._shelves.popitem(last=False)[0], None)
        return shelves

    def _catch_up(self, transaction: Transaction, scopes: list[str], dimensions: int) -> None:
        until = tables.now(transaction)
        for scope in scopes:
            # It is off the list meanwhile, so that one that fails midway is built afresh.
            shelf = self._shelves.pop(scope, None)
            self._current.pop(scope, None)
            if shelf is None or not shelf.can_follow(transaction, until):
                shelf = Shelf(scope)
            shelf.catch_up(transaction, until)
            if dimensions:
                shelf.catch_up_vectors(transaction, self._model.name, dimensions)
            self._shelves[scope] = shelf
