"""Finding memories: by a query, by filters, or by an id or a key."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, Select, Table, bindparam, select

from ferrum.api.memory.v1 import memories_pb2 as pb
from ferrum.client import InvalidArgumentError, NotFoundError
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.core.times import microseconds, timestamp
from ferrum.services.memory.links import select_links
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.pages import page_at, page_length, read_page
from ferrum.services.memory.store import Store, digest, from_row
from ferrum.services.memory.writing import folded

Filtered = pb.SearchMemoriesRequest | pb.ListMemoriesRequest

_RESULTS = 10
_BYTES_PER_RESULT = 3_500


async def search(
    store: Store, namespace: Namespace, request: pb.SearchMemoriesRequest
) -> pb.SearchMemoriesResponse:
    if not request.query.strip():
        raise InvalidArgumentError("`query` is blank; memory_list lists without one", field="query")
    limit = request.limit or _RESULTS
    among = partial(_passages, namespace, request) if _has_filter(request) else None
    found = await store.corpus.search(namespace.scopes, request.query, limit, among)
    scores = {hit.id: hit.score for hit in found.hits}
    results = await store.read(partial(_results, scores)) if scores else []
    notes = [found.note]
    count = page_length(results, max(limit, _RESULTS) * _BYTES_PER_RESULT)
    if left_out := [result.id for result in results[count:]]:
        notes.append(f"there was no room for {', '.join(left_out)}; raise `limit` to see them")
    return pb.SearchMemoriesResponse(
        results=results[:count], mode=found.mode, note="; ".join(filter(None, notes)) or None
    )


def listing(
    namespace: Namespace, request: pb.ListMemoriesRequest, transaction: Transaction
) -> pb.ListMemoriesResponse:
    table = transaction.tables["memories"]
    query = select(table).where(*_conditions(namespace, request, transaction))
    memories, token = read_page(transaction, query, pb.Memory, Page.of(request))
    return pb.ListMemoriesResponse(memories=memories, next_page_token=token)


def get(
    namespace: Namespace, request: pb.GetMemoryRequest, transaction: Transaction
) -> pb.GetMemoryResponse:
    if bool(request.id) == bool(request.key):
        raise InvalidArgumentError("give either `id` or `key`", field="id")
    row = require(transaction, namespace, id=request.id, key=request.key)
    table = transaction.tables["memories"]
    versions = select(table).where(
        namespace.holds(table), table.c.key_digest == digest(row["key"]), table.c.superseded
    )
    # A token has a place in each list, or "end" for one that is over.
    before, _, after = request.page_token.partition(":")
    reply = pb.GetMemoryResponse(memory=from_row(row, pb.Memory))
    if before != "end":
        history, before = read_page(transaction, versions, pb.Memory, page_at(before))
        reply.history.extend(history)
    if after != "end":
        joined = select_links(transaction, namespace, row["number"])
        links, after = read_page(transaction, joined, pb.Link, page_at(after), oldest_first=True)
        reply.links.extend(links)
    token = f"{before or 'end'}:{after or 'end'}"
    reply.next_page_token = "" if token == "end:end" else token
    return reply


def find(
    transaction: Transaction, namespace: Namespace, *, id: str = "", key: str = ""
) -> RowMapping | None:
    """The memory with this id, or else the current version of this key."""
    table = transaction.tables["memories"]
    query = select(table).where(namespace.holds(table))
    row = transaction.sql.execute(query.where(table.c.id == id)).mappings().first() if id else None
    if row is None and key:
        newest = query.where(table.c.key_digest == digest(key), ~table.c.superseded)
        return transaction.sql.execute(newest).mappings().first()
    return row


def current(transaction: Transaction, namespace: Namespace, name: str) -> RowMapping | None:
    """The newest version of the memory that has this id or key."""
    row = find(transaction, namespace, id=name, key=name)
    return find(transaction, namespace, key=row["key"]) if row and row["superseded"] else row


def require(
    transaction: Transaction, namespace: Namespace, *, id: str = "", key: str = ""
) -> RowMapping:
    if (row := find(transaction, namespace, id=id, key=key)) is None:
        raise NotFoundError(f"this namespace has no memory {id or key!r}; see memory_search")
    return row


def _has_filter(request: Filtered) -> bool:
    times = request.HasField("since") or request.HasField("until")
    return bool(request.tags or request.kind or request.session_id or times)


def _conditions(
    namespace: Namespace, request: Filtered, transaction: Transaction
) -> list[ColumnElement[bool]]:
    table, tags = transaction.tables["memories"], transaction.tables["tags"]
    conditions = [namespace.holds(table), ~table.c.superseded, ~table.c.working]
    for tag in request.tags:
        conditions.append(table.c.number.in_(select(tags.c.memory).filter_by(tag=folded(tag))))
    if request.kind:
        conditions.append(table.c.kind == folded(request.kind))
    if request.session_id:
        conditions.append(table.c.session_id == request.session_id)
    if request.HasField("since"):
        conditions.append(table.c.occurred_at_us >= microseconds(request.since, "since"))
    if request.HasField("until"):
        conditions.append(table.c.occurred_at_us < microseconds(request.until, "until"))
    return conditions


def _passages(namespace: Namespace, request: Filtered, transaction: Transaction) -> Sequence[int]:
    passages = select(transaction.tables["memories"].c.passage)
    conditions = _conditions(namespace, request, transaction)
    return transaction.sql.scalars(passages.where(*conditions)).all()


def _results(scores: dict[int, float], transaction: Transaction) -> list[pb.SearchResult]:
    query = _by_passage(transaction.tables["memories"])
    rows = {row.passage: row for row in transaction.sql.execute(query, {"passages": list(scores)})}
    return [
        pb.SearchResult(
            id=row.id,
            text=row.text,
            score=round(score, 4),
            occurred_at=timestamp(row.occurred_at_us),
            key=row.key or None,
            status=row.status or None,
        )
        for passage, score in scores.items()
        if (row := rows.get(passage))
    ]


@lru_cache(maxsize=8)
def _by_passage(table: Table) -> Select[Any]:
    """Building a statement costs more than running this one."""
    columns = table.c["passage", "id", "text", "occurred_at_us", "key", "status"]
    return select(*columns).where(table.c.passage.in_(bindparam("passages", expanding=True)))
