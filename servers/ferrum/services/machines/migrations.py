"""The machines server's schema. Only append."""

from sqlalchemy import BigInteger, Boolean, Column, Connection, Integer, MetaData, Table, Text


def _machines(connection: Connection) -> None:
    def number() -> Column[int]:
        return Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)

    def texts(names: str) -> list[Column[str]]:
        return [Column(name, Text, nullable=False) for name in names.split()]

    schema = MetaData()
    Table(
        "machines",
        schema,
        number(),
        Column("id", Text, nullable=False, unique=True),
        Column("owner", Text, nullable=False, index=True),
        *texts("name driver node size image checkout state task fault"),
        Column("idle_seconds", Integer, nullable=False),
        Column("delete_when_idle", Boolean, nullable=False),
        Column("version", BigInteger, nullable=False),
        Column("created_at_us", BigInteger, nullable=False),
        Column("used_at_us", BigInteger, nullable=False),
    )
    Table(
        "snapshots",
        schema,
        number(),
        Column("id", Text, nullable=False, unique=True),
        *texts("name owner driver node machine_id size image"),
        Column("created_at_us", BigInteger, nullable=False),
    )
    Table(
        "actions",
        schema,
        number(),
        Column("machine_id", Text, nullable=False, index=True),
        *texts("action principal state_before state_after note"),
        Column("started_at_us", BigInteger, nullable=False),
        Column("ended_at_us", BigInteger),
    )
    schema.create_all(connection)


MIGRATIONS = (_machines,)
