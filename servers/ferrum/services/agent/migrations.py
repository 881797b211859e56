"""The agent server's schema. Only append."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Connection,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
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
        Column("plan_id", Text, nullable=False),
        Column("base_commit", Text, nullable=False),
        Column("records", Text, nullable=False),
        Column("executor", JSON, nullable=False),
        Column("request", LargeBinary, nullable=False),
        Column("deadline", Double),
        Column("daemon", Text, nullable=False),
        Column("plan_secret", Text, nullable=False),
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
        Column("findings", JSON, nullable=False),
        # The checkpoint.
        Column("patch", LargeBinary),
        Column("start", Text, nullable=False, server_default=""),
        Column("own_tests", JSON, nullable=False, server_default="[]"),
        Column("effort", Text, nullable=False, server_default=""),
    )
    schema.create_all(connection)


def _lessons(connection: Connection) -> None:
    connection.exec_driver_sql("ALTER TABLE tasks ADD COLUMN lessons JSON NOT NULL DEFAULT '[]'")


MIGRATIONS = (_runs, _lessons)
