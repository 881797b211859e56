"""Passages for a query, each with its citation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Row, select

from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.core.database import Transaction
from ferrum.core.text import printable
from ferrum.engines.retrieval import Hit
from ferrum.services.knowledge.reach import Reach, View
from ferrum.services.knowledge.rows import restored, within
from ferrum.services.knowledge.store import Store

_NAMED_LIBRARIES = 20


@dataclass(frozen=True)
class Results:
    passages: list[tuple[pb.Passage, Hit]]
    mode: str
    note: str


async def search(store: Store, reach: Reach, library: str, query: str, limit: int) -> Results:
    view = reach.view(library)
    among = None if view.roots is None else partial(_visible, view)
    found = await store.corpus.search([library], query, limit, among=among)
    passages = await store.database.read(partial(_cite, store, found.hits))
    notes = [found.note] if passages else [await _why_empty(store, reach, library), found.note]
    return Results(passages, found.mode, "; ".join(filter(None, notes)))


def _visible(view: View, transaction: Transaction) -> list[int]:
    documents, chunks = transaction.tables["documents"], transaction.tables["chunks"]
    query = select(chunks.c.passage_id).join(documents).where(within(documents, view))
    return list(transaction.sql.scalars(query))


def _cite(
    store: Store, hits: Sequence[Hit], transaction: Transaction
) -> list[tuple[pb.Passage, Hit]]:
    documents, chunks = transaction.tables["documents"], transaction.tables["chunks"]
    ids = [hit.id for hit in hits]
    query = select(chunks, documents.c.path).join(documents).where(chunks.c.passage_id.in_(ids))
    rows = {row.passage_id: row for row in transaction.sql.execute(query)}
    texts = store.corpus.texts(transaction, ids)
    return [
        (_passage(rows[hit.id], texts[hit.id], hit.score), hit)
        for hit in hits
        if hit.id in rows and hit.id in texts
    ]


def _passage(row: Row[Any], text: str, score: float) -> pb.Passage:
    path = printable(restored(row.path))
    if row.page:
        place = f"#page={row.page}"
    else:
        part = f"#{row.part}" if row.part else ""
        place = f"{part}:{row.first_line}-{row.last_line}"
    return pb.Passage(
        source=path + place,
        text=text,
        heading=row.heading,
        score=round(score, 4),
        path=path,
        page=row.page,
        first_line=row.first_line,
        last_line=row.last_line,
    )


async def _why_empty(store: Store, reach: Reach, library: str) -> str:
    def read(transaction: Transaction) -> list[str]:
        documents = transaction.tables["documents"]
        query = select(documents.c.library).where(within(documents, reach.view())).distinct()
        return sorted(transaction.sql.scalars(query))

    libraries = await store.database.read(read)
    if library in libraries:
        return ""
    others = ", ".join(libraries[:_NAMED_LIBRARIES])
    remedy = f"set `library` to one of: {others}" if others else "add some with `ferrum kb add`"
    return f"the library {library!r} has no documents; {remedy}"
