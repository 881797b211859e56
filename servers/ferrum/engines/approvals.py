"""People's decisions, each bound to the digest of the exact thing decided on.

The table lives in the database of the service that acts on them, so a decision and its effect
commit together.
"""

import hashlib
import json

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Integer,
    MetaData,
    Table,
    Text,
    select,
)

from ferrum.api.common.v1.approval_pb2 import Approval
from ferrum.client import CallContext, PermissionDeniedError
from ferrum.client.context import OPERATOR
from ferrum.core import times
from ferrum.core.database import Transaction


def create_approvals(connection: Connection) -> None:
    """A migration, for the list of the service that asks for the decisions."""
    Table(
        "approvals",
        MetaData(),
        Column("id", Integer, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("digest", Text, nullable=False, index=True),
        Column("approved", Boolean, nullable=False),
        Column("decided_by", Text, nullable=False),
        Column("decided_at_us", BigInteger, nullable=False),
        Column("reason", Text, nullable=False),
    ).create(connection)


def digest_of(kind: str, *parts: str | int) -> str:
    """What a decision on a thing with these parts names. No two lists of parts read the same."""
    return hashlib.sha256(json.dumps([kind, *parts]).encode()).hexdigest()


def record(
    transaction: Transaction,
    context: CallContext,
    kind: str,
    digest: str,
    *,
    approved: bool,
    reason: str = "",
) -> None:
    """Add the caller's decision. Raises PermissionDeniedError unless the caller is a person."""
    if OPERATOR not in context.scopes:
        raise PermissionDeniedError(f"deciding on a {kind} needs the {OPERATOR} scope")
    transaction.sql.execute(
        transaction.tables["approvals"].insert(),
        {
            "kind": kind,
            "digest": digest,
            "approved": approved,
            "decided_by": context.principal,
            "decided_at_us": times.now(),
            "reason": reason,
        },
    )


def latest(transaction: Transaction, kind: str, digest: str) -> Approval | None:
    """The decision that holds, if there has been one."""
    approvals = transaction.tables["approvals"]
    query = select(approvals).filter_by(kind=kind, digest=digest).order_by(approvals.c.id.desc())
    if (row := transaction.sql.execute(query.limit(1)).first()) is None:
        return None
    approval = Approval(
        kind=kind,
        digest=digest,
        approved=row.approved,
        decided_by=row.decided_by,
        reason=row.reason,
    )
    approval.decided_at.FromMicroseconds(row.decided_at_us)
    return approval
