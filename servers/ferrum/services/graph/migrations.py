"""The graph server's schema. Only append."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
)

from ferrum.core.database import Migration

# Only a key of type INTEGER is the row's own address in SQLite, where it has 64 bits.
_NUMBER = BigInteger().with_variant(Integer, "sqlite")


def _elements(connection: Connection) -> None:
    schema = MetaData()
    # Labels and properties are JSON in text columns: PostgreSQL's own types refuse NUL and NaN.
    Table(
        "nodes",
        schema,
        Column("id", _NUMBER, primary_key=True, autoincrement=False),
        Column("graph", Text, nullable=False),
        Column("labels", Text, nullable=False),
        Column("managed", Boolean, nullable=False),
        Column("properties", Text, nullable=False),
    )
    # In SQLite, the edges that leave a node lie together.
    Table(
        "edges",
        schema,
        Column("source", _NUMBER, nullable=False),
        Column("type", Text, nullable=False),
        Column("id", _NUMBER, nullable=False),
        Column("target", _NUMBER, nullable=False),
        Column("graph", Text, nullable=False),
        Column("managed", Boolean, nullable=False),
        Column("properties", Text, nullable=False),
        PrimaryKeyConstraint("source", "type", "id"),
        Index("edges_by_id", "id", unique=True),
        Index("edges_by_target", "target", "type", "id"),
        Index("edges_by_type", "graph", "type", "id"),
        sqlite_with_rowid=False,
    )
    Table(
        "node_terms",
        schema,
        Column("term", _NUMBER, primary_key=True),
        Column("node", _NUMBER, primary_key=True),
        sqlite_with_rowid=False,
    )
    Table(
        "element_counts",
        schema,
        Column("graph", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("amount", _NUMBER, nullable=False),
        sqlite_with_rowid=False,
    )
    last_id = Table("last_element_id", schema, Column("id", _NUMBER, nullable=False))
    schema.create_all(connection)
    connection.execute(last_id.insert().values(id=0))


MIGRATIONS: list[Migration] = [_elements]
