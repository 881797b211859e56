"""Erasing memories, from the tables and then from the disk."""

from sqlalchemy import ColumnElement, Table, or_, select, true

from ferrum.api.memory.v1.memories_pb2 import ForgetMemoriesRequest, ForgetMemoriesResponse
from ferrum.client import InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.engines.retrieval import Corpus
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.store import Store, digest

_BUSY = (
    "the database was busy or the disk is full, so the text may still be on disk; forget it again"
)
_POSTGRES = "PostgreSQL keeps deleted rows in its files and its log until it overwrites them"


async def forget(
    store: Store, namespace: Namespace, request: ForgetMemoriesRequest
) -> ForgetMemoriesResponse:
    # Two could mean what both name or what either does, and a wrong guess can't be undone.
    if sum(map(bool, (request.ids, request.key, request.session_id, request.everything))) != 1:
        raise InvalidArgumentError(
            "say what to forget by just one of `ids`, `key`, `session_id` and `everything`"
        )

    def delete(transaction: Transaction) -> tuple[int, str]:
        def where(table: Table, named: ColumnElement[bool]) -> ColumnElement[bool]:
            return namespace.holds(table) & (true() if request.everything else named)

        memories = transaction.tables["memories"]
        episodes = transaction.tables["episodes"]
        sessions = transaction.tables["sessions"]
        named = where(memories, _named(transaction, namespace, request))
        count = erase(transaction, store.corpus, memories, named)
        named = where(episodes, episodes.c.id.in_(list(request.ids)))
        count += erase(transaction, store.corpus, episodes, named)
        named = where(sessions, sessions.c.id == request.session_id)
        transaction.sql.execute(sessions.delete().where(named))
        return count, transaction.sql.dialect.name

    count, database = await store.write(delete)
    # Even when nothing was found: this may be the retry of a call that died before it got here.
    if await store.database.scrub():
        return ForgetMemoriesResponse(forgotten=count)
    return ForgetMemoriesResponse(
        forgotten=count, note=_BUSY if database == "sqlite" else _POSTGRES
    )


def erase(
    transaction: Transaction, corpus: Corpus, table: Table, where: ColumnElement[bool]
) -> int:
    """Delete rows with their passages, and count them."""
    passages = transaction.sql.scalars(table.delete().where(where).returning(table.c.passage)).all()
    corpus.remove(transaction, [passage for passage in passages if passage is not None])
    return len(passages)


def _named(
    transaction: Transaction, namespace: Namespace, request: ForgetMemoriesRequest
) -> ColumnElement[bool]:
    """The memories that the request names. A current version takes its history with it."""
    table = transaction.tables["memories"]
    named: list[ColumnElement[bool]] = [table.c.id.in_(list(request.ids))]
    if request.session_id:
        named.append(table.c.session_id == request.session_id)
    if request.key:
        named.append(table.c.key_digest == digest(request.key))
    keys = select(table.c.key_digest).where(
        namespace.holds(table), or_(*named), table.c.key != "", ~table.c.superseded
    )
    return or_(*named, table.c.key_digest.in_(keys.correlate(None)))
