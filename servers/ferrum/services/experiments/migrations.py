"""The experiments server's schema. Only append."""

from sqlalchemy import BigInteger, Column, Connection, LargeBinary, MetaData, Table, Text


def _experiments(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "experiments",
        schema,
        Column("id", Text, primary_key=True),
        Column("repository", Text, nullable=False, index=True),
        Column("principal", Text, nullable=False),
        Column("time_us", BigInteger, nullable=False),
        Column("plan", LargeBinary, nullable=False),
        Column("state", LargeBinary, nullable=False),
    )
    Table(
        "trials",
        schema,
        Column("experiment", Text, primary_key=True),
        Column("place", BigInteger, primary_key=True),
        Column("trial", LargeBinary, nullable=False),
    )
    schema.create_all(connection)


MIGRATIONS = (_experiments,)
