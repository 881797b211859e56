"""The evals server's schema. Only append."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
)


def _columns(kind: Any, names: str, *, nullable: bool = False) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable) for name in names.split()]


def _performance(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "task_performance",
        schema,
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_columns(Text, "repository id run task fingerprint domain agent model outcome"),
        *_columns(Text, "experiment arm breaches lessons day"),
        *_columns(BigInteger, "attempt breach_count time_us"),
        *_columns(Boolean, "infrastructure_failed probe"),
        *_columns(Double, "seconds"),
        *_columns(Double, "reward trajectory_score", nullable=True),
        *_columns(BigInteger, "tokens cost_nanodollars", nullable=True),
        Index("task_performance_by_id", "repository", "id", unique=True),
        Index("task_performance_in_order", "repository", "number"),
    )
    Table(
        "latest_transfer",
        schema,
        Column("repository", Text, primary_key=True),
        *_columns(Text, "experiment"),
        *_columns(BigInteger, "time_us"),
        *_columns(JSON, "figures"),
    )
    schema.create_all(connection)


MIGRATIONS = (_performance,)
