"""A service's passages: adding and removing them in its transactions, and searching them."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.engines.retrieval import tables
from ferrum.engines.retrieval.model import shared_model
from ferrum.engines.retrieval.passages import Found, Passage, Prepared, whole_text

if TYPE_CHECKING:
    from ferrum.engines.retrieval.searcher import Searcher

# Between two of these, a cancelled call stops.
_EMBEDDED_AT_ONCE = 32


class Corpus:
    """Its tables are in the database of the service, whose migrations include `create_passages`."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._model = shared_model(settings.embedding_model, settings.home)
        self._searcher: Searcher | None = None

    async def prepare(self, passages: Iterable[Passage]) -> list[Prepared]:
        """Embed passages, which is too slow for a transaction. Without a model, that is put off."""
        passages = list(passages)
        if not passages or (encoder := await asyncio.to_thread(self._model.encoder)) is None:
            return [Prepared(passage, None) for passage in passages]
        vectors: list[bytes] = []
        while some := passages[len(vectors) : len(vectors) + _EMBEDDED_AT_ONCE]:
            texts = [whole_text(passage.heading, passage.text) for passage in some]
            vectors += await asyncio.to_thread(encoder.encode, texts)
        return list(map(Prepared, passages, vectors))

    def add(self, transaction: Transaction, prepared: Sequence[Prepared]) -> list[int]:
        if not prepared:
            return []
        ids = tables.insert(transaction, [one.passage for one in prepared])
        if vectors := {id: one.vector for id, one in zip(ids, prepared, strict=True) if one.vector}:
            tables.put_vectors(transaction, self._model.name, vectors)
        return ids

    def remove(self, transaction: Transaction, ids: Iterable[int]) -> None:
        """`Database.scrub` then erases what is left of them on disk."""
        if ids := list(ids):
            tables.erase(transaction, ids)

    def texts(self, transaction: Transaction, ids: Iterable[int]) -> dict[int, str]:
        return {id: row.text or "" for id, row in tables.rows_by_id(transaction, list(ids)).items()}

    async def search(
        self,
        scopes: Collection[str],
        query: str,
        limit: int,
        among: Callable[[Transaction], Iterable[int]] | None = None,
    ) -> Found:
        """Every write that was acknowledged, by any process, takes part. `among` is a filter."""
        if self._searcher is None:
            from ferrum.engines.retrieval.searcher import Searcher  # loads the index libraries

            self._searcher = Searcher(self._database, self._model)
        return await asyncio.to_thread(self._searcher.search, scopes, query, limit, among)

    def close(self) -> None:
        if self._searcher:
            self._searcher.close()
