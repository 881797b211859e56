"""The rows by which plans are worked. Their nodes mirror them, and no query reads them.

Statements on these tables are constant text that both databases take: building one with
SQLAlchemy's expressions costs several times as much as running it, under the writers' lock.
"""

from typing import NamedTuple

from ferrum.services.graph.plans.records import StepStatus


class PlanRow(NamedTuple):
    id: str
    graph: str
    node: int
    goal: str
    created_at: float
    secret: str
    counts: str
    """As JSON."""


class StepRow(NamedTuple):
    node: int
    """Zero until it is stored."""
    key: str
    title: str
    position: int
    status: str = StepStatus.WAITING
    unmet: int = 0
    """How many of the steps that it depends on aren't done."""
    blocked_by: str = ""
    agent: str = ""
    attempts: int = 0
    """Also the fence of its latest claim."""
    expires_at: float | None = None
    """Set while it is claimed, and only then."""
    summary: str = ""
    tools: str = "[]"
    """As JSON."""

    def moved(self, status: StepStatus) -> "StepRow":
        """In another status, without what belonged to the last."""
        return self._replace(status=status, blocked_by="", expires_at=None)


def columns(row: type[NamedTuple]) -> str:
    return ", ".join(row._fields)


def insertion(table: str, *names: str) -> str:
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES (:{', :'.join(names)})"
