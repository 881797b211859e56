"""The relay's schema. Only append."""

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
)


def _jobs(connection: Connection) -> None:
    Table(
        "jobs",
        MetaData(),
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("life", Text, nullable=False),
        Column("principal", Text, nullable=False),
        Column("status", Integer, nullable=False, index=True),
        Column("attempts", Integer, nullable=False),
        Column("submitted_at_us", BigInteger, nullable=False),
        Column("due_at_us", BigInteger, nullable=False),
        Column("expires_at_us", BigInteger, index=True),
        Column("request", LargeBinary, nullable=False),
        Column("context", LargeBinary, nullable=False),
        Column("result", LargeBinary, nullable=False),
        Index("of_a_caller", "principal", "number"),
    ).create(connection)


def _nodes(connection: Connection) -> None:
    for column in (
        "node TEXT NOT NULL DEFAULT ''",
        "travels BOOLEAN NOT NULL DEFAULT false",
        "parcel TEXT NOT NULL DEFAULT ''",
    ):
        connection.exec_driver_sql(f"ALTER TABLE jobs ADD COLUMN {column}")


MIGRATIONS = (_jobs, _nodes)
