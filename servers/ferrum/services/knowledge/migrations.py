"""The knowledge server's schema. Only append."""

from sqlalchemy import BigInteger, Column, Connection, ForeignKey, Integer, MetaData, Table, Text

from ferrum.engines.retrieval import create_passages


def _documents(connection: Connection) -> None:
    """A `key` is the hash of a library and a path, which may be too long for an index."""
    schema = MetaData()
    Table(
        "sources",
        schema,
        Column("key", Text, primary_key=True),
        Column("library", Text, nullable=False),
        Column("path", Text, nullable=False),
        Column("kind", Text, nullable=False),
    )
    Table(
        "documents",
        schema,
        Column("id", Integer, primary_key=True),
        Column("key", Text, nullable=False, unique=True),
        Column("library", Text, nullable=False, index=True),
        Column("path", Text, nullable=False),
        Column("stamp", Text, nullable=False),
        Column("digest", Text, nullable=False),
        Column("problem", Text, nullable=False),
        Column("passages", Integer, nullable=False),
    )
    Table(
        "chunks",
        schema,
        Column("passage_id", BigInteger, primary_key=True, autoincrement=False),
        Column("document_id", ForeignKey("documents.id"), nullable=False, index=True),
        Column("heading", Text, nullable=False),
        Column("part", Text, nullable=False),
        Column("page", Integer),
        Column("first_line", Integer),
        Column("last_line", Integer),
    )
    schema.create_all(connection)


MIGRATIONS = (create_passages, _documents)
