"""The access server's schema. Only append."""

from sqlalchemy import JSON, BigInteger, Column, Connection, MetaData, Table, Text


def _tokens(connection: Connection) -> None:
    Table(
        "tokens",
        MetaData(),
        Column("name", Text, primary_key=True),
        Column("digest", Text, nullable=False, unique=True),
        Column("grant", JSON, nullable=False),
        Column("created_at_us", BigInteger, nullable=False),
        Column("expires_at_us", BigInteger),
    ).create(connection)


MIGRATIONS = (_tokens,)
