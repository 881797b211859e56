"""The persona server's schema. Only append."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)
from sqlalchemy.schema import SchemaItem

from ferrum.engines.approvals import create_approvals
from ferrum.engines.retrieval import create_passages


def _persona(connection: Connection) -> None:
    def source() -> list[SchemaItem]:
        return [
            Column("author", Integer, nullable=False),
            Column("principal", Text, nullable=False),
            Column("said_by", Text, nullable=False),
            Column("created_at_us", BigInteger, nullable=False),
        ]

    schema = MetaData()
    Table(
        "assets",
        schema,
        Column("id", Integer, primary_key=True),
        Column("namespace", Text, nullable=False),
        Column("kind", Integer, nullable=False),
        Column("name", Text, nullable=False),
        Column("in_force", Integer, nullable=False, server_default="0"),
        # Only the version in force is ever indexed, so no search can find a proposal.
        Column("passage", BigInteger),
        Column("failure_threshold", Double),
        Column("min_attempts", Integer),
        UniqueConstraint("namespace", "kind", "name"),
    )
    Table(
        "versions",
        schema,
        Column("asset", ForeignKey("assets.id", ondelete="CASCADE"), primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("state", Integer, nullable=False, index=True),
        Column("digest", Text, nullable=False, unique=True),
        Column("text", Text, nullable=False),
        Column("description", Text, nullable=False),
        Column("reason", Text, nullable=False),
        *source(),
        # What was in force when it was written, and when it was first approved.
        Column("based_on", Integer, nullable=False),
        Column("replaced", Integer),
        *(
            Column(count, Integer, nullable=False, server_default="0")
            for count in ("calls", "successes", "failures")
        ),
        Column("last_used_at_us", BigInteger),
        # The number of the latest revision that was drafted from its failures.
        Column("revision", Integer),
    )
    Table(
        "feedback",
        schema,
        Column("id", Integer, primary_key=True),
        Column("asset", ForeignKey("assets.id", ondelete="CASCADE"), nullable=False),
        Column("version", Integer, nullable=False),
        Column("success", Boolean, nullable=False),
        Column("comment", Text, nullable=False),
        Column("request_id", Text),
        *source(),
        UniqueConstraint("asset", "request_id"),
    )
    Table(
        "interactions",
        schema,
        Column("id", Text, primary_key=True),
        Column("namespace", Text, nullable=False),
        Column("passage", BigInteger, unique=True),
        Column("session_id", Text, nullable=False),
        Column("request_id", Text),
        *source(),
        UniqueConstraint("namespace", "request_id"),
        Index("interactions_in_order", "namespace", "passage"),
    )
    schema.create_all(connection)


MIGRATIONS = (create_passages, create_approvals, _persona)
