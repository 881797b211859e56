"""The log of interactions. Each entry's text is kept once, as a passage."""

import secrets
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Row, select

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import CallContext
from ferrum.core.database import Database, Transaction
from ferrum.core.paging import Page
from ferrum.engines.retrieval import Corpus, Passage
from ferrum.services.persona.pages import filled
from ferrum.services.persona.values import one_line, source_columns, source_in, tidy

_MAX_HITS = 1000


def log_scope(namespace: str) -> str:
    return f"log:{namespace}"


class Interactions:
    def __init__(self, database: Database, corpus: Corpus) -> None:
        self._database = database
        self._corpus = corpus

    async def log(
        self, namespace: str, request: pb.LogInteractionRequest, context: CallContext
    ) -> str:
        passage = Passage(
            log_scope(namespace),
            tidy(request.text),
            thread=request.session_id,
            occurred_at=datetime.now(UTC),
        )
        prepared = await self._corpus.prepare([passage])
        id = f"interaction-{secrets.token_hex(8)}"

        def write(transaction: Transaction) -> str:
            log = transaction.tables["interactions"]
            identity = {"namespace": namespace, "request_id": request.request_id or None}
            transaction.insert_if_new(
                log,
                id=id,
                session_id=request.session_id,
                said_by=one_line(request.said_by),
                **identity,
                **source_columns(context),
            )
            if request.request_id:
                first: str = transaction.sql.scalars(select(log.c.id).filter_by(**identity)).one()
                if first != id:
                    return first
            (passage_id,) = self._corpus.add(transaction, prepared)
            transaction.sql.execute(log.update().filter_by(id=id).values(passage=passage_id))
            return id

        return await self._database.write(write)

    async def latest(self, namespace: str, page: Page) -> pb.SearchInteractionsResponse:
        def read(transaction: Transaction) -> dict[int, pb.Interaction]:
            log = transaction.tables["interactions"]
            query = page.of_numbered(select(log).filter_by(namespace=namespace), log.c.passage)
            return self._entries(transaction, transaction.sql.execute(query).all())

        entries = await self._database.read(read)
        listed, token = filled(page, entries.values(), list(entries))
        return pb.SearchInteractionsResponse(interactions=listed, next_page_token=token)

    async def search(self, namespace: str, query: str, page: Page) -> pb.SearchInteractionsResponse:
        found = await self._corpus.search([log_scope(namespace)], query, min(page.stop, _MAX_HITS))
        scores = {hit.id: hit.score for hit in found.hits[page.position :]}
        entries = await self._database.read(lambda transaction: self.at(transaction, scores))
        for passage, entry in entries.items():
            entry.score = scores[passage]
        listed, token = page.fill(entries[passage] for passage in scores if passage in entries)
        return pb.SearchInteractionsResponse(
            interactions=listed, next_page_token=token, mode=found.mode, note=found.note
        )

    async def forget(
        self, namespace: str, ids: Sequence[str] | None
    ) -> pb.ForgetInteractionsResponse:
        """Without `ids`, all of the namespace's."""

        def write(transaction: Transaction) -> int:
            log = transaction.tables["interactions"]
            delete = log.delete().filter_by(namespace=namespace).returning(log.c.passage)
            delete = delete if ids is None else delete.where(log.c.id.in_(list(ids)))
            passages = transaction.sql.scalars(delete).all()
            self._corpus.remove(transaction, passages)
            return len(passages)

        forgotten = await self._database.write(write)
        erased = await self._database.scrub()
        return pb.ForgetInteractionsResponse(forgotten=forgotten, erased=erased)

    def at(self, transaction: Transaction, passages: Collection[int]) -> dict[int, pb.Interaction]:
        """The entries that those passages belong to, by passage."""
        log = transaction.tables["interactions"]
        query = select(log).where(log.c.passage.in_(list(passages)))
        return self._entries(transaction, transaction.sql.execute(query).all())

    def _entries(
        self, transaction: Transaction, rows: Sequence[Row[Any]]
    ) -> dict[int, pb.Interaction]:
        texts = self._corpus.texts(transaction, [row.passage for row in rows])
        return {
            row.passage: pb.Interaction(
                id=row.id, text=texts[row.passage], session_id=row.session_id, source=source_in(row)
            )
            for row in rows
            if row.passage in texts
        }


def logged_by_people(transaction: Transaction, namespace: str) -> Sequence[int]:
    """The passages of the only entries that may become part of a prompt."""
    log = transaction.tables["interactions"]
    query = select(log.c.passage).filter_by(namespace=namespace, author=pb.AUTHOR_PERSON)
    return transaction.sql.scalars(query).all()
