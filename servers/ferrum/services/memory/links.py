"""Links between memories. Each joins two rows, and goes when either of them does."""

from typing import Any

from sqlalchemy import Select, select

from ferrum.core.database import Transaction
from ferrum.services.memory.namespaces import Namespace


def add(transaction: Transaction, source: int, relation: str, target: int) -> bool:
    """Whether the link is new."""
    links = transaction.tables["links"]
    link = {"source": source, "relation": relation, "target": target}
    if transaction.sql.scalar(select(links.c.number).filter_by(**link)):
        return False
    transaction.sql.execute(links.insert().values(link))
    return True


def remove(transaction: Transaction, source: int, relation: str, target: int) -> None:
    links = transaction.tables["links"]
    transaction.sql.execute(
        links.delete().filter_by(source=source, relation=relation, target=target)
    )


def hand_over(transaction: Transaction, old: int, new: int) -> None:
    links = transaction.tables["links"]
    for end in (links.c.source, links.c.target):
        transaction.sql.execute(links.update().where(end == old).values({end: new}))


def select_links(
    transaction: Transaction, namespace: Namespace, touching: int | None = None
) -> Select[Any]:
    """Rows that read as `Link` messages."""
    links, memories = transaction.tables["links"], transaction.tables["memories"]
    source, target = memories.alias(), memories.alias()
    ends = source.c.id.label("source"), target.c.id.label("target")
    query = (
        select(links.c.number, links.c.relation, *ends)
        .join_from(links, source, links.c.source == source.c.number)
        .join(target, links.c.target == target.c.number)
        .where(namespace.holds(source), namespace.holds(target))
    )
    if touching is None:
        return query
    return query.where((links.c.source == touching) | (links.c.target == touching))
