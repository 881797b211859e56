"""Storing memories: once only, with the newest version of each key in the corpus."""

from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import ColumnElement, RowMapping, bindparam, select

from ferrum.api.memory.v1.memories_pb2 import Memory, StoreMemoryResponse
from ferrum.api.memory.v1.sessions_pb2 import SESSION_STATE_OPEN
from ferrum.client import InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.core.times import microseconds, now, timestamp
from ferrum.engines.retrieval import Corpus, Passage, Prepared
from ferrum.services.memory import links
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.store import Store, digest, new_id, to_row

_DAY_US = 86_400_000_000


def new_memory(
    text: str,
    *,
    kind: str = "",
    tags: Iterable[str] = (),
    occurred_at: Timestamp | None = None,
    field: str = "text",
    **fields: Any,
) -> Memory:
    """Raises InvalidArgumentError, naming `field`, if the text is blank."""
    if not text.strip():
        raise InvalidArgumentError(f"`{field}` is blank; there is nothing to store", field=field)
    stored_at = timestamp(now())
    if occurred_at is not None:
        occurred_at = timestamp(microseconds(occurred_at, "occurred_at"))
    given: dict[str, Any] = {"id": new_id("memory"), "stored_at": stored_at} | fields
    return Memory(
        text=text,
        kind=folded(kind) or "note",
        tags=dict.fromkeys(filter(None, map(str.strip, tags))),
        occurred_at=occurred_at or given["stored_at"],
        **given,
    )


def folded(label: str) -> str:
    """Kinds and tags are compared in this form."""
    return label.strip().lower()


def passage(namespace: Namespace, memory: Memory) -> Passage:
    heading = " ".join([memory.key, *memory.tags]).strip()
    occurred_at = memory.occurred_at.ToDatetime(UTC)
    return Passage(namespace.scope, memory.text, heading, memory.session_id, occurred_at)


async def prepare(
    store: Store, namespace: Namespace, memories: Sequence[Memory]
) -> dict[str, Prepared]:
    prepared = await store.corpus.prepare([passage(namespace, memory) for memory in memories])
    return {memory.id: one for memory, one in zip(memories, prepared, strict=True)}


async def remember(
    store: Store, namespace: Namespace, memories: Sequence[Memory], request_id: str
) -> list[StoreMemoryResponse]:
    prepared = await prepare(store, namespace, memories)

    def write(transaction: Transaction) -> list[StoreMemoryResponse]:
        writer = Writer(transaction, store.corpus, namespace, prepared)
        stored = [
            writer.add(memory, f"{request_id} {index}" if request_id else "")
            for index, memory in enumerate(memories)
        ]
        writer.finish()
        return stored

    return await store.write(write)


class Writer:
    """Adds memories within one transaction. `finish` hands them to the corpus, in order."""

    def __init__(
        self,
        transaction: Transaction,
        corpus: Corpus,
        namespace: Namespace,
        prepared: dict[str, Prepared],
    ) -> None:
        self._transaction = transaction
        self._sql = transaction.sql
        self._table = transaction.tables["memories"]
        self._corpus = corpus
        self._namespace = namespace
        self._prepared = prepared
        self._to_index: dict[int, Prepared] = {}
        self._sessions: set[str] = set()

    def add(self, memory: Memory, request_id: str = "") -> StoreMemoryResponse:
        """Store it, unless this is a retry or it would say nothing new."""
        columns = self._table.c
        # Two clients may pick one request id, so a retry must say the same too.
        same = (
            columns.request_id == request_id,
            columns.text == memory.text,
            columns.key == memory.key,
        )
        if request_id and (retried := self._find(*same)):
            return StoreMemoryResponse(id=retried["id"], duplicate=True)
        # To state a former version again is news, unless it is dated before the current one.
        twin = self._find(columns.digest == _digest(memory))
        if twin and (not twin["superseded"] or _is_outdated(memory, self._current(memory.key))):
            if twin["working"] and not memory.working:
                self.keep(twin["number"], memory.id)
            return StoreMemoryResponse(id=twin["id"], duplicate=True)
        return StoreMemoryResponse(id=memory.id, superseded=self.insert(memory, request_id))

    def insert(self, memory: Memory, request_id: str = "", *, dated: bool = False) -> str | None:
        """Returns the id of the version that is superseded by this, which may be its own."""
        current = self._current(memory.key)
        superseded = memory.superseded or _is_outdated(memory, current, dated=dated)
        row = to_row(memory) | {
            "scope": self._namespace.scope,
            "request_id": request_id,
            "digest": _digest(memory),
            "key_digest": digest(memory.key) if memory.key else "",
            "superseded": superseded,
        }
        insert = self._table.insert().returning(self._table.c.number)
        number = self._sql.execute(insert, row).scalar_one()
        if tags := [{"tag": tag, "memory": number} for tag in set(map(folded, memory.tags))]:
            self._sql.execute(self._transaction.tables["tags"].insert(), tags)
        if memory.session_id:
            self._sessions.add(memory.session_id)
        if superseded:
            return memory.id
        if not memory.working:
            self._to_index[number] = self._prepared[memory.id]
        return self._supersede(current, number) if current else None

    def keep(self, number: int, prepared_as: str) -> None:
        """Turn a working entry into a memory."""
        self._to_index[number] = self._prepared[prepared_as]

    def finish(self) -> None:
        for session_id in sorted(self._sessions):
            begin_session(self._transaction, self._namespace, session_id)
        if self._to_index:
            passages = self._corpus.add(self._transaction, list(self._to_index.values()))
            update = self._table.update().where(self._table.c.number == bindparam("row"))
            self._sql.execute(
                update.values(working=False),
                [{"row": n, "passage": p} for n, p in zip(self._to_index, passages, strict=True)],
            )

    def _supersede(self, old: RowMapping, successor: int) -> str:
        self._to_index.pop(old["number"], None)
        if old["passage"] is not None:
            self._corpus.remove(self._transaction, [old["passage"]])
        update = self._table.update().where(self._table.c.number == old["number"])
        self._sql.execute(update.values(superseded=True, passage=None))
        links.hand_over(self._transaction, old["number"], successor)
        return str(old["id"])

    def _current(self, key: str) -> RowMapping | None:
        columns = self._table.c
        return self._find(columns.key_digest == digest(key), ~columns.superseded) if key else None

    def _find(self, *conditions: ColumnElement[bool]) -> RowMapping | None:
        query = select(self._table).where(self._namespace.holds(self._table), *conditions)
        rows = self._sql.execute(query).mappings()
        # Asked for an order, SQLite may walk the whole namespace to spare itself the sorting.
        return min(rows, key=lambda row: row["superseded"], default=None)


def begin_session(transaction: Transaction, namespace: Namespace, id: str) -> None:
    """A session comes into being on first use."""
    table = transaction.tables["sessions"]
    if not transaction.sql.scalar(
        select(table.c.id).where(namespace.holds(table), table.c.id == id)
    ):
        row = {"title": "", "state": SESSION_STATE_OPEN, "ttl_seconds": 0, "opened_at_us": now()}
        transaction.sql.execute(table.insert().values(scope=namespace.scope, id=id, **row))


def _stated_time(memory: Memory) -> int | None:
    return None if memory.occurred_at == memory.stored_at else memory.occurred_at.ToMicroseconds()


def _is_outdated(memory: Memory, current: RowMapping | None, *, dated: bool = False) -> bool:
    """What comes with no time is the newest, whatever the clocks say, unless it is `dated`."""
    moment = memory.occurred_at.ToMicroseconds() if dated else _stated_time(memory)
    if current is None or moment is None:
        return False
    # Midnight is how a date alone arrives, and it stands for the whole day.
    latest = moment + _DAY_US - 1 if moment % _DAY_US == 0 else moment
    return bool(latest < current["occurred_at_us"])


def _digest(memory: Memory) -> str:
    labels = memory.key, memory.kind, memory.status, sorted(map(folded, memory.tags))
    return digest(memory.text, memory.session_id, _stated_time(memory), labels)
