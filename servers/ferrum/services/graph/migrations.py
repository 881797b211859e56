"""The graph server's schema. Only append."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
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
        # Unordered, or PostgreSQL would walk it for a node's edges in the order of their ids.
        Index("edges_by_id", "id", postgresql_using="hash"),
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


def _plans(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "plans",
        schema,
        Column("id", Text, primary_key=True),
        Column("graph", Text, nullable=False),
        Column("node", BigInteger, nullable=False),
        Column("goal", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("secret", Text, nullable=False),
        Column("counts", Text, nullable=False),
        Index("plans_by_age", "graph", "node"),
    )
    Table(
        "plan_steps",
        schema,
        Column("node", BigInteger, primary_key=True, autoincrement=False),
        Column("plan_id", Text, nullable=False),
        Column("key", Text, nullable=False),
        Column("title", Text, nullable=False),
        Column("position", Integer, nullable=False),
        Column("status", Text, nullable=False),
        Column("unmet", Integer, nullable=False),
        Column("blocked_by", Text, nullable=False),
        Column("agent", Text, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("expires_at", Double),
        Column("summary", Text, nullable=False),
        Column("tools", Text, nullable=False),
        Index("plan_steps_by_key", "plan_id", "key", unique=True),
        Index("plan_steps_by_status", "plan_id", "status", "position"),
        Index("plan_steps_by_lease", "plan_id", "expires_at"),
    )
    Table(
        "plan_dependencies",
        schema,
        Column("step", BigInteger, primary_key=True),
        Column("prerequisite", BigInteger, primary_key=True),
        Column("edge", BigInteger, nullable=False),
        Index("plan_dependants", "prerequisite", "step"),
        sqlite_with_rowid=False,
    )
    Table(
        "plan_claims",
        schema,
        Column("token", Text, primary_key=True),
        Column("plan_id", Text, nullable=False, index=True),
        Column("key", Text, nullable=False),
        Column("fence", Integer, nullable=False),
        Column("claimed_at", Double, nullable=False),
        Column("lease_seconds", Double, nullable=False),
        Column("finish_digest", Text, nullable=False),
        Column("finish_result", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    Table(
        "plan_requests",
        schema,
        Column("request", Text, primary_key=True),
        Column("plan_id", Text, nullable=False, index=True),
        Column("arguments", Text, nullable=False),
        Column("answer", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    Table(
        "plan_terms",
        schema,
        Column("graph", Text, primary_key=True),
        Column("term", Text, primary_key=True),
        Column("plan_id", Text, primary_key=True, index=True),
        Column("weight", Double, nullable=False),
        Column("goal_weight", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    schema.create_all(connection)


MIGRATIONS: list[Migration] = [_elements, _plans]
