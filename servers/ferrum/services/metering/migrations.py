"""The metering server's schema. Only append."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)


def _columns(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


def _ledger(connection: Connection) -> None:
    schema = MetaData()
    labels = "run task agent project token"
    group = f"{labels} provider model purpose"
    sums = (
        "calls failed_calls estimated_calls unpriced_calls input_tokens cache_read_tokens "
        "cache_write_tokens output_tokens cost_milli cost_rest"
    )
    unpriced, retriable = text("unpriced_calls = 1"), text("request_id IS NOT NULL")
    # A row of `ledger` has every column of `totals`, so that one query can sum either.
    Table(
        "ledger",
        schema,
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_columns(BigInteger, f"time_us day month {sums} cache_write_1h_tokens web_searches"),
        *_columns(Text, f"{group} speed service_tier price_source"),
        Column("audio", Boolean, nullable=False),
        Column("rates", JSON(none_as_null=True)),
        Column("request_id", Text),
        Column("digest", Text),
        Index("ledger_by_time", "time_us"),
        Index("ledger_unpriced", "id", sqlite_where=unpriced, postgresql_where=unpriced),
        Index(
            "ledger_by_request",
            "request_id",
            "token",
            unique=True,
            sqlite_where=retriable,
            postgresql_where=retriable,
        ),
    )
    Table(
        "totals",
        schema,
        Column("key", Text, primary_key=True),
        *_columns(BigInteger, f"day month {sums}"),
        *_columns(Text, group),
        Index("totals_by_day", "day"),
        Index("totals_by_run", "run"),
    )
    # Amounts that SQL never sums are text, which has room for any number of picodollars.
    Table(
        "budgets",
        schema,
        Column("key", Text, primary_key=True),
        *_columns(Text, f"{labels} allowed spent"),
        *_columns(BigInteger, "period unit unpriced_calls set_at_us"),
        Column("counted_from", BigInteger),
        Index("budgets_by_run", "run", "task"),
    )
    Table(
        "reservations",
        schema,
        Column("id", Text, primary_key=True),
        *_columns(Text, f"{labels} provider model cost request_id digest"),
        *_columns(BigInteger, "tokens expires_at_us"),
        Index("reservations_by_expiry", "expires_at_us"),
    )
    Table(
        "prices",
        schema,
        Column("provider", Text, primary_key=True),
        Column("model", Text, primary_key=True),
        Column("above_tokens", BigInteger, primary_key=True),
        Column("rates", JSON, nullable=False),
    )
    Table(
        "projects",
        schema,
        Column("key", Text, primary_key=True),
        Column("name", Text, nullable=False),
    )
    schema.create_all(connection)


MIGRATIONS = (_ledger,)
