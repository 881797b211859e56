"""The agent server's schema. Only append."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Connection,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
)


def _runs(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "runs",
        schema,
        Column("id", Text, primary_key=True),
        Column("repository", Text, nullable=False),
        Column("folder_uri", Text, nullable=False),
        Column("principal", Text, nullable=False),
        Column("started_at_us", BigInteger, nullable=False),
        Column("model", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("notes", JSON, nullable=False),
        Column("error", Text, nullable=False),
    )
    Table(
        "tasks",
        schema,
        Column("run_id", ForeignKey("runs.id"), primary_key=True),
        Column("id", Text, primary_key=True),
        Column("position", Integer, nullable=False),
        Column("fingerprint", Text, nullable=False, index=True),
        Column("title", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("branch", Text, nullable=False),
        Column("commit", Text, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("reason", Text, nullable=False),
        Column("seconds", Double, nullable=False),
        Column("tests", JSON, nullable=False),
        Column("job_ids", JSON, nullable=False),
        Column("episode_id", Text, nullable=False),
    )
    schema.create_all(connection)


def _plan_ids(connection: Connection) -> None:
    connection.exec_driver_sql("ALTER TABLE runs ADD COLUMN plan_id TEXT NOT NULL DEFAULT ''")


MIGRATIONS = (_runs, _plan_ids)
