"""The memory server's schema. Only append.

A row's `scope` is the part of a namespace that it is in, and its `passage` is its id in the corpus.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

from ferrum.engines.retrieval import create_passages

# Only a column of type INTEGER numbers itself in SQLite, where it has 64 bits.
_NUMBER = BigInteger().with_variant(Integer, "sqlite")


def _episodes(connection: Connection) -> None:
    Table(
        "episodes",
        MetaData(),
        Column("number", _NUMBER, primary_key=True),
        *_texts("scope", "id", "request_id", "run_id", "task", "test_result", "model"),
        Column("passage", BigInteger, nullable=False, index=True),
        *_texts("domain", "answer"),
        Column("outcome", Integer, nullable=False),
        Column("reward", Double),
        Column("priority", Double, nullable=False),
        Column("seconds", Double, nullable=False),
        Column("logged_at_us", BigInteger, nullable=False),
        Column("occurred_at_us", BigInteger),
        Column("revision", BigInteger, nullable=False),
        Column("origin", JSON),
        Column("usage", JSON),
        Column("tool_call_count", Integer, nullable=False),
        Column("omitted_calls", Integer, nullable=False),
        Column("prompts", JSON, nullable=False),
        Column("tool_calls", JSON, nullable=False),
        UniqueConstraint("scope", "id"),
        UniqueConstraint("scope", "request_id"),
        Index("episodes_in_order", "scope", "number", "priority"),
    ).create(connection)


def _memories(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "memories",
        schema,
        Column("number", _NUMBER, primary_key=True),
        *_texts("scope", "id", "request_id", "digest", "kind", "session_id", "status"),
        # Null while no search should find it: in a key's history, or in an open session.
        Column("passage", BigInteger, index=True),
        Column("occurred_at_us", BigInteger, nullable=False),
        Column("stored_at_us", BigInteger, nullable=False),
        Column("superseded", Boolean, nullable=False),
        Column("working", Boolean, nullable=False),
        Column("tags", JSON, nullable=False),
        *_texts("key", "key_digest", "text"),
        UniqueConstraint("scope", "id"),
        Index("memories_in_order", "scope", "number"),
        Index("memories_by_request", "scope", "request_id"),
        Index("memories_by_digest", "scope", "digest"),
        # A scope and a key may together be too long for a row of PostgreSQL's index.
        Index("memories_by_key", "scope", "key_digest", "number"),
        Index("memories_by_kind", "scope", "kind", "number"),
        Index("memories_by_session", "scope", "session_id", "number"),
        Index("memories_by_time", "scope", "occurred_at_us"),
    )
    Table(
        "tags",
        schema,
        Column("tag", Text, primary_key=True),
        _memory("memory"),
    )
    Table(
        "links",
        schema,
        Column("number", _NUMBER, primary_key=True),
        _memory("source", primary_key=False),
        _memory("target", primary_key=False),
        *_texts("relation"),
        UniqueConstraint("source", "target", "relation"),
    )
    Table(
        "sessions",
        schema,
        Column("number", _NUMBER, primary_key=True),
        *_texts("scope", "id", "title"),
        Column("state", Integer, nullable=False),
        Column("ttl_seconds", Integer, nullable=False),
        Column("opened_at_us", BigInteger, nullable=False),
        Column("expires_at_us", BigInteger),
        UniqueConstraint("scope", "id"),
        Index("sessions_by_expiry", "state", "expires_at_us"),
    )
    Table(
        "adoptions",
        schema,
        Column("scope", Text, primary_key=True),
        *_texts("folder", "repository"),
    )
    schema.create_all(connection)


def _texts(*names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False) for name in names]


def _memory(name: str, *, primary_key: bool = True) -> Column[int]:
    memory = ForeignKey("memories.number", ondelete="CASCADE")
    return Column(name, BigInteger, memory, primary_key=primary_key, nullable=False, index=True)


MIGRATIONS = (create_passages, _episodes, _memories)
