"""The passages and their vectors, which are also the log of changes that indexes follow.

Each change takes the next number from a clock. The clock's row stays locked until the commit, so
numbers are in commit order, and a reader that has seen one has seen all before it.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import islice
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
    func,
    select,
)

from ferrum.core.database import Transaction
from ferrum.engines.retrieval.passages import Passage

_BATCH = 500
_ROWS_AT_ONCE = 2000


def create_passages(connection: Connection) -> None:
    """A migration, for the list of the service that owns the corpus."""
    schema, key = MetaData(), BigInteger().with_variant(Integer, "sqlite")
    clock = Table("passage_clock", schema, Column("now", BigInteger, nullable=False))
    Table(
        "passages",
        schema,
        Column("id", key, primary_key=True, autoincrement=False),
        Column("scope", Text, nullable=False),
        Column("changed", BigInteger, nullable=False),
        # A removed passage keeps its row, without any text, to tell the indexes.
        Column("text", Text),
        Column("heading", Text, nullable=False),
        Column("thread", Text, nullable=False),
        Column("day", Integer),
        Index("passages_by_change", "scope", "changed"),
    )
    Table(
        "passage_vectors",
        schema,
        Column("changed", key, primary_key=True, autoincrement=False),
        Column("id", BigInteger, nullable=False),
        Column("scope", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("vector", LargeBinary, nullable=False),
        Index("passage_vectors_by_id", "id", "model", unique=True),
        Index("passage_vectors_by_change", "scope", "model", "changed"),
    )
    schema.create_all(connection)
    connection.execute(clock.insert().values(now=0))


class Row(NamedTuple):
    id: int
    text: str | None
    heading: str
    thread: str
    day: int | None
    """The date's ordinal."""


def now(transaction: Transaction) -> int:
    return int(transaction.sql.scalar(select(transaction.tables["passage_clock"].c.now)))


def insert(transaction: Transaction, passages: Sequence[Passage]) -> list[int]:
    ids = list(_tick(transaction, len(passages)))
    rows = [
        {
            "id": id,
            "changed": id,
            "scope": passage.scope,
            "text": passage.text,
            "heading": passage.heading,
            "thread": passage.thread,
            "day": passage.occurred_at and date.toordinal(passage.occurred_at),
        }
        for id, passage in zip(ids, passages, strict=True)
    ]
    transaction.sql.execute(transaction.tables["passages"].insert(), rows)
    return ids


def erase(transaction: Transaction, ids: Sequence[int]) -> None:
    passages, vectors = transaction.tables["passages"], transaction.tables["passage_vectors"]
    (changed,) = _tick(transaction, 1)
    emptied = {"text": None, "heading": "", "thread": "", "day": None, "changed": changed}
    for some in _batches(ids):
        transaction.sql.execute(passages.update().where(passages.c.id.in_(some)).values(emptied))
        transaction.sql.execute(vectors.delete().where(vectors.c.id.in_(some)))


def put_vectors(transaction: Transaction, model: str, given: Mapping[int, bytes]) -> None:
    """Store the vectors of those passages that haven't been removed meanwhile."""
    passages, vectors = transaction.tables["passages"].c, transaction.tables["passage_vectors"]
    ticks = iter(_tick(transaction, len(given)))
    for some in _batches(list(given)):
        live = select(passages.id, passages.scope).where(
            passages.id.in_(some), passages.text.is_not(None)
        )
        rows = [
            {"changed": next(ticks), "id": id, "scope": scope, "model": model, "vector": given[id]}
            for id, scope in transaction.sql.execute(live)
        ]
        old = vectors.delete().where(vectors.c.id.in_(some), vectors.c.model == model)
        transaction.sql.execute(old)
        if rows:
            transaction.sql.execute(vectors.insert(), rows)


def unembedded(transaction: Transaction, ids: list[int], model: str, size: int) -> list[int]:
    vectors = transaction.tables["passage_vectors"].c
    sound = select(vectors.id).where(vectors.id.in_(ids), func.length(vectors.vector) == size)
    return sorted(set(ids) - set(transaction.sql.scalars(sound.filter_by(model=model))))


def rows_by_id(transaction: Transaction, ids: Sequence[int]) -> dict[int, Row]:
    """Without those that are removed."""
    passages = transaction.tables["passages"].c
    query = select(*(passages[name] for name in Row._fields))
    query = query.where(
        passages.id.in_(bindparam("ids", expanding=True)), passages.text.is_not(None)
    )
    return {
        row.id: Row(*row)
        for some in _batches(ids)
        for row in transaction.sql.execute(query, {"ids": some})
    }


def changed_rows(transaction: Transaction, scope: str, after: int, until: int) -> Iterator[Row]:
    """In the order of their changes, which for passages that remain is that of their ids."""
    passages = transaction.tables["passages"].c
    query = select(*(passages[name] for name in Row._fields)).order_by(passages.changed)
    query = query.where(
        passages.scope == scope, passages.changed > after, passages.changed <= until
    )
    return map(Row._make, transaction.sql.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)))


def changed_vectors(
    transaction: Transaction, scope: str, model: str, after: int, until: int
) -> Iterator[Sequence[tuple[int, bytes]]]:
    vectors = transaction.tables["passage_vectors"].c
    query = select(vectors.id, vectors.vector).filter_by(scope=scope, model=model)
    query = query.where(vectors.changed > after, vectors.changed <= until)
    return transaction.sql.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)).partitions()


def _tick(transaction: Transaction, count: int) -> range:
    clock = transaction.tables["passage_clock"]
    last = transaction.sql.scalar(
        clock.update().values(now=clock.c.now + count).returning(clock.c.now)
    )
    return range(last - count + 1, last + 1)


def _batches(ids: Sequence[int]) -> Iterator[list[int]]:
    remaining = iter(ids)
    while some := list(islice(remaining, _BATCH)):
        yield some
