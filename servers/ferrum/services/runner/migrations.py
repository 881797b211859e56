"""The runner's schema. Only append."""

from sqlalchemy import BigInteger, Column, Connection, Integer, LargeBinary, MetaData, Table, Text


def _jobs(connection: Connection) -> None:
    Table(
        "jobs",
        MetaData(),
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("principal", Text, nullable=False),
        # Both as file URIs that end in a slash, so that a prefix of one is a folder above it.
        Column("workspace", Text, nullable=False),
        Column("checkout", Text, nullable=False),
        Column("snapshot", Text, nullable=False),
        Column("evidence_for", Text, nullable=False),
        Column("size", BigInteger, nullable=False),
        # A JobSummary, and a JobRecord compressed with zlib.
        Column("summary", LargeBinary, nullable=False),
        Column("record", LargeBinary, nullable=False),
    ).create(connection)


def _nodes(connection: Connection) -> None:
    for column in (
        "node TEXT NOT NULL DEFAULT ''",
        "heard_at DOUBLE PRECISION NOT NULL DEFAULT 0",
        "cancellation_asked BOOLEAN NOT NULL DEFAULT false",
    ):
        connection.exec_driver_sql(f"ALTER TABLE jobs ADD COLUMN {column}")


MIGRATIONS = (_jobs, _nodes)
