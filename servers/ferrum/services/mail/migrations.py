"""The mail server's schema. Only append."""

from sqlalchemy import BigInteger, Column, Connection, Index, Integer, MetaData, Table, Text


def _mail(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "mailboxes",
        schema,
        Column("name", Text, primary_key=True),
        Column("last_place", BigInteger, nullable=False),
    )
    Table(
        "messages",
        schema,
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("thread", Text, nullable=False, index=True),
        Column("recipient", Text, nullable=False),
        Column("place", BigInteger, nullable=False),
        Column("sender", Text, nullable=False),
        Column("type", Integer, nullable=False),
        Column("in_reply_to", Text, nullable=False),
        Column("sent_at_us", BigInteger, nullable=False),
        Column("hidden_until_us", BigInteger, nullable=False),
        Column("acknowledged_at_us", BigInteger, index=True),
        Column("size", Integer, nullable=False),
        Column("body", Text, nullable=False),
        Index("waiting", "recipient", "acknowledged_at_us", "place"),
    )
    schema.create_all(connection)


MIGRATIONS = (_mail,)
