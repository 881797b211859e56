"""The memory server's schema. Only append."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)


def _episodes(connection: Connection) -> None:
    Table(
        "episodes",
        MetaData(),
        # Only a column of type INTEGER numbers itself in SQLite, where it has 64 bits.
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("repository", Text, nullable=False),
        Column("request_id", Text, nullable=False),
        Column("run_id", Text, nullable=False),
        Column("task", Text, nullable=False),
        Column("test_result", Text, nullable=False),
        Column("reward", Double, nullable=False),
        Column("seconds", Double, nullable=False),
        Column("model", Text, nullable=False),
        Column("logged_at_us", BigInteger, nullable=False),
        Column("tool_call_count", Integer, nullable=False),
        Column("tool_calls", JSON, nullable=False),
        UniqueConstraint("repository", "request_id"),
        Index("episodes_by_repository", "repository", "number"),
    ).create(connection)


MIGRATIONS = (_episodes,)
