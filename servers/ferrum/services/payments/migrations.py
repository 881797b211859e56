"""The payments server's schema. Only append."""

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


def _ledger(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "entries",
        schema,
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("purchase", Text, nullable=False, index=True),
        Column("state", Text, nullable=False),
        Column("family", Text, nullable=False),
        Column("amount", BigInteger, nullable=False),
        Column("currency", Text, nullable=False),
        Column("at_us", BigInteger, nullable=False),
        Column("chain", Text, nullable=False),
        Column("reference", Text, nullable=False, index=True),
        Column("spec_reference", Text, nullable=False, index=True),
        Column("receipt", Text, nullable=False),
    )
    Table(
        "uses",
        schema,
        Column("mandate", Text, primary_key=True),
        Column("entry", Text, primary_key=True),
    )
    for name in ("nonces", "revoked"):
        Table(name, schema, Column("id", Text, primary_key=True))
    schema.create_all(connection)


def _wallet(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "keys",
        schema,
        Column("number", Integer, primary_key=True),
        Column("kid", Text, nullable=False, unique=True),
        Column("thumbprint", Text, nullable=False),
        Column("role", Integer, nullable=False),
        Column("owner", Text, nullable=False),
        Column("jwk", Text, nullable=False),
        Column("secret", LargeBinary),
        Column("revoked", Boolean, nullable=False),
        Column("added_at_us", BigInteger, nullable=False),
    )
    Table(
        "mandates",
        schema,
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("principal", Text, nullable=False),
        Column("state", Integer, nullable=False),
        Column("proposal", LargeBinary, nullable=False),
        Column("holder_jwk", Text, nullable=False),
        Column("proposed_at_us", BigInteger, nullable=False),
        Column("expires_at", BigInteger),
        Column("checkout", Text, nullable=False),
        Column("payment", Text, nullable=False),
        Index("mandates_by_principal", "principal", "state"),
    )
    Table(
        "requests",
        schema,
        Column("id", Text, primary_key=True),
        Column("digest", Text, nullable=False),
        Column("response", LargeBinary, nullable=False),
    )
    schema.create_all(connection)


MIGRATIONS = (_ledger, _wallet, create_approvals)
