"""Working sessions. Their entries are rows of `memories` that the corpus gets when they close.

Closing copies nothing, so there is no second text to find twice or to miss when forgetting.
"""

from typing import Any

from sqlalchemy import RowMapping, Select, func, select

from ferrum.api.memory.v1 import sessions_pb2 as pb
from ferrum.api.memory.v1.memories_pb2 import Memory
from ferrum.client import LimitExceededError, NotFoundError, PreconditionError
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.core.times import now
from ferrum.engines.retrieval import Prepared
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.pages import page_at, read_page
from ferrum.services.memory.store import Store, from_row, new_id
from ferrum.services.memory.writing import Writer, begin_session, new_memory, prepare

# Closing embeds them all, within one call.
MAX_ENTRIES = 500
_LISTED = 100


async def expire(store: Store) -> None:
    """Erase the working entries of every session whose time is up."""

    def due(transaction: Transaction) -> list[RowMapping]:
        table = transaction.tables["sessions"]
        query = select(table).where(
            table.c.state == pb.SESSION_STATE_OPEN, table.c.expires_at_us <= now()
        )
        return list(transaction.sql.execute(query).mappings())

    def end(transaction: Transaction) -> None:
        for session in due(transaction):
            _discard(transaction, session)

    if await store.read(due):
        await store.write(end)
        await store.database.scrub()


def open_(
    namespace: Namespace, request: pb.OpenSessionRequest, transaction: Transaction
) -> pb.OpenSessionResponse:
    id = request.session_id or new_id("session")
    session = _enter(transaction, namespace, id, request.ttl_seconds)
    session = _update(transaction, session, title=request.title or session["title"])
    return pb.OpenSessionResponse(session_id=id, session=from_row(session, pb.Session))


def append(
    store: Store, namespace: Namespace, request: pb.AppendToSessionRequest, transaction: Transaction
) -> pb.AppendToSessionResponse:
    id = request.session_id
    entry = new_memory(
        request.text, kind=request.kind, tags=request.tags, session_id=id, working=True
    )
    _enter(transaction, namespace, id)
    stored = Writer(transaction, store.corpus, namespace, {}).add(entry)
    count = select(func.count()).select_from(
        _entries(transaction, namespace, id, only_working=True).subquery()
    )
    if transaction.sql.execute(count).scalar_one() > MAX_ENTRIES:
        raise LimitExceededError(
            f"the session {id!r} has {MAX_ENTRIES} entries; close it and open another"
        )
    return pb.AppendToSessionResponse(id=stored.id, duplicate=stored.duplicate)


def read(
    namespace: Namespace, request: pb.ReadSessionRequest, transaction: Transaction
) -> pb.ReadSessionResponse:
    session = from_row(_require(transaction, namespace, request.session_id), pb.Session)
    query = _entries(transaction, namespace, session.id)
    page = page_at(request.page_token)
    entries, token = read_page(transaction, query, Memory, page, oldest_first=True)
    return pb.ReadSessionResponse(session=session, entries=entries, next_page_token=token)


def listing(
    namespace: Namespace, request: pb.ListSessionsRequest, transaction: Transaction
) -> pb.ListSessionsResponse:
    table = transaction.tables["sessions"]
    query = select(table).where(namespace.holds(table))
    if request.state:
        query = query.where(table.c.state == request.state)
    sessions, token = read_page(transaction, query, pb.Session, Page.of(request, _LISTED))
    return pb.ListSessionsResponse(sessions=sessions, next_page_token=token)


async def close(
    store: Store, namespace: Namespace, request: pb.CloseSessionRequest
) -> pb.CloseSessionResponse:
    id = request.session_id
    summaries = []
    if request.summary.strip() and not request.discard:
        summaries.append(new_memory(request.summary, kind="summary", session_id=id))
    prepared: dict[str, Prepared] = {}

    def attempt(transaction: Transaction) -> pb.CloseSessionResponse | list[Memory]:
        """The reply, or else the memories that must be embedded first."""
        session = _require(transaction, namespace, id)
        if session["state"] == pb.SESSION_STATE_EXPIRED and not request.discard:
            raise PreconditionError(
                f"the session {id!r} has expired, and its entries are erased; open another"
            )
        if session["state"] != pb.SESSION_STATE_OPEN:
            return _closed(session, already_closed=True)
        if request.discard:
            return _closed(_discard(transaction, session))
        query = _entries(transaction, namespace, id, only_working=True).order_by("number")
        rows = transaction.sql.execute(query).mappings()
        entries = {row["number"]: from_row(row, Memory) for row in rows}
        if missing := [m for m in (*entries.values(), *summaries) if m.id not in prepared]:
            return missing
        writer = Writer(transaction, store.corpus, namespace, prepared)
        for number, entry in entries.items():
            writer.keep(number, entry.id)
        added = sum(not writer.add(summary).duplicate for summary in summaries)
        writer.finish()
        session = _update(transaction, session, state=pb.SESSION_STATE_CLOSED, expires_at_us=None)
        return _closed(session, consolidated=len(entries) + added)

    # Embedding happens between transactions, when more entries may arrive.
    while isinstance(outcome := await store.write(attempt), list):
        prepared |= await prepare(store, namespace, outcome)
    if request.discard:
        await store.database.scrub()
    return outcome


def _closed(session: RowMapping, **fields: Any) -> pb.CloseSessionResponse:
    return pb.CloseSessionResponse(session=from_row(session, pb.Session), **fields)


def _enter(transaction: Transaction, namespace: Namespace, id: str, ttl: int = 0) -> RowMapping:
    """The open session of that id, with its time to live begun anew."""
    begin_session(transaction, namespace, id)
    session = _require(transaction, namespace, id)
    if session["state"] != pb.SESSION_STATE_OPEN:
        ended = "is closed" if session["state"] == pb.SESSION_STATE_CLOSED else "has expired"
        raise PreconditionError(f"the session {id!r} {ended}; open one with another id")
    if ttl := ttl or session["ttl_seconds"]:
        return _update(transaction, session, ttl_seconds=ttl, expires_at_us=now() + ttl * 10**6)
    return session


def _discard(transaction: Transaction, session: RowMapping) -> RowMapping:
    memories, adoptions = transaction.tables["memories"], transaction.tables["adoptions"]
    # A session from before a repository's first commit has its later entries in the repository.
    heir = select(adoptions.c.repository).filter_by(scope=session["scope"])
    scopes = Namespace((session["scope"], *transaction.sql.scalars(heir)))
    transaction.sql.execute(
        memories.delete().where(
            scopes.holds(memories), memories.c.session_id == session["id"], memories.c.working
        )
    )
    return _update(transaction, session, state=pb.SESSION_STATE_EXPIRED)


def _require(transaction: Transaction, namespace: Namespace, id: str) -> RowMapping:
    table = transaction.tables["sessions"]
    query = select(table).where(namespace.holds(table), table.c.id == id)
    if (session := transaction.sql.execute(query).mappings().first()) is None:
        raise NotFoundError(
            f"this namespace has no session {id!r}; see session_list", field="session_id"
        )
    return session


def _update(transaction: Transaction, session: RowMapping, **values: object) -> RowMapping:
    table = transaction.tables["sessions"]
    update = table.update().filter_by(number=session["number"]).values(values).returning(table)
    return transaction.sql.execute(update).mappings().one()


def _entries(
    transaction: Transaction, namespace: Namespace, id: str, *, only_working: bool = False
) -> Select[Any]:
    table = transaction.tables["memories"]
    query = select(table).where(namespace.holds(table), table.c.session_id == id)
    return query.where(table.c.working) if only_working else query
