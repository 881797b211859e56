"""The team's schema. Only append."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from ferrum.engines.approvals import create_approvals


def _workflows(connection: Connection) -> None:
    schema, serial = MetaData(), BigInteger().with_variant(Integer, "sqlite")
    Table(
        "workflows",
        schema,
        Column("number", serial, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("version", Integer, nullable=False),
        Column("principal", Text, nullable=False),
        Column("context_id", Text, nullable=False, index=True),
        Column("state", Integer, nullable=False, index=True),
        Column("changed_at_us", BigInteger, nullable=False),
        Column("due", Boolean, nullable=False, index=True),
        Column("undelivered", Integer, index=True),
        Column("workflow", LargeBinary, nullable=False),
        Column("request", LargeBinary, nullable=False),
        Column("context", LargeBinary, nullable=False),
        Column("sheet", Text, nullable=False),
        Index("of_a_submitter", "principal", "number"),
    )
    Table(
        "events",
        schema,
        Column("workflow", Text, primary_key=True),
        Column("sequence", Integer, primary_key=True),
        Column("event", LargeBinary, nullable=False),
    )
    Table(
        "papers",
        schema,
        Column("workflow", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
    Table(
        "questions",
        schema,
        Column("number", serial, primary_key=True),
        Column("request", LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    schema.create_all(connection)


MIGRATIONS = (_workflows, create_approvals)
