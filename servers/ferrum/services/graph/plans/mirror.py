"""A plan as queries see it: managed nodes and edges, which only this module writes."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from ferrum.services.graph.elements import Direction, Node, Properties
from ferrum.services.graph.plans.records import PlanStatus
from ferrum.services.graph.plans.tables import StepRow
from ferrum.services.graph.storage import SqlEditor

EDGE_TYPES = frozenset({"HAS_PLAN", "HAS_STEP", "DEPENDS_ON", "USED", "RESULTED_IN"})
OWNED = {
    "Goal": ("text",),
    "Plan": ("id", "status", "created_at"),
    "Step": ("plan_id", "key", "title", "status", "attempts", "agent", "blocked_by", "expires_at"),
    "Tool": ("name",),
    "Outcome": ("success", "summary", "agent", "attempt", "tools", "seconds", "finished_at"),
}
"""The properties that plans keep, by label. Any other is a user's."""


class Mirror:
    def __init__(self, editor: SqlEditor) -> None:
        self._editor = editor

    def add_plan(self, id: str, goal: str, now: float) -> int:
        plan = self._create("Plan", id=id, status=PlanStatus.OPEN.value, created_at=_time(now))
        self._join(self._shared("Goal", text=goal), "HAS_PLAN", plan)
        return plan

    def update_plan(self, node: int, status: PlanStatus) -> None:
        self._editor.set_properties({node: {"status": status.value}})

    def add_steps(self, plan: int, plan_id: str, steps: Iterable[StepRow]) -> list[StepRow]:
        """Gives them back with their nodes."""
        added = []
        with self._editor.batch():
            for step in steps:
                shown = {key: value for key, value in _shown(step).items() if value is not None}
                added.append(step._replace(node=self._create("Step", plan_id=plan_id, **shown)))
                self._join(plan, "HAS_STEP", added[-1].node)
        return added

    def update_steps(self, changes: Iterable[tuple[StepRow, StepRow]]) -> None:
        self._editor.set_properties(
            {new.node: shown for old, new in changes if (shown := _shown(new)) != _shown(old)}
        )

    def add_dependencies(self, links: Iterable[tuple[int, int]]) -> list[int]:
        """Gives the edge of each step and its prerequisite."""
        with self._editor.batch():
            return [self._join(step, "DEPENDS_ON", prerequisite) for step, prerequisite in links]

    def remove_dependency(self, id: int) -> None:
        if edge := self._editor.edge(id):
            self._editor.delete_edge(edge)

    def add_outcome(
        self, step: StepRow, success: bool, tools: Sequence[str], began: float, now: float
    ) -> None:
        outcome = self._create(
            "Outcome",
            success=success,
            summary=step.summary,
            agent=step.agent,
            attempt=step.attempts,
            tools=list(tools),
            seconds=round(now - began, 3),
            finished_at=_time(now),
        )
        self._join(step.node, "RESULTED_IN", outcome)
        if tools:
            used = {tool.properties["name"] for tool in self._linked(step.node, "USED")}
            for name in tools:
                if name not in used:
                    self._join(step.node, "USED", self._shared("Tool", name=name))

    def remove_steps(self, steps: Sequence[StepRow]) -> None:
        worked = (step.node for step in steps if step.attempts)
        outcomes = [one.id for node in worked for one in self._linked(node, "RESULTED_IN")]
        self._editor.delete_with_edges([*outcomes, *(step.node for step in steps)])

    def remove_plan(self, node: int) -> None:
        """Its steps must have been removed. Its goal goes too, unless that has another plan."""
        (goal,) = self._linked(node, "HAS_PLAN", Direction.IN)
        self._editor.delete_with_edges([node])
        if not any(self._editor.hops(goal.id, Direction.OUT, ["HAS_PLAN"])):
            self._editor.delete_with_edges([goal.id])

    def _linked(self, id: int, type: str, direction: Direction = Direction.OUT) -> list[Node]:
        return [node for _, node in self._editor.hops(id, direction, [type])]

    def _shared(self, label: str, **identity: str) -> int:
        """The graph's one managed node of this kind, made on first use."""
        for node in self._editor.candidates([label], identity):
            if (
                node.managed
                and label in node.labels
                and identity.items() <= node.properties.items()
            ):
                return node.id
        return self._create(label, **identity)

    def _create(self, label: str, **properties: object) -> int:
        return self._editor.create_node([label], properties, managed=True).id

    def _join(self, source: int, type: str, target: int) -> int:
        start, end = Node(source, (), {}), Node(target, (), {})
        return self._editor.create_edge(start, type, end, {}, managed=True).id


def _shown(step: StepRow) -> Properties:
    return {
        "key": step.key,
        "title": step.title,
        "status": str(step.status),
        "attempts": step.attempts,
        "agent": step.agent or None,
        "blocked_by": step.blocked_by or None,
        "expires_at": step.expires_at and _time(step.expires_at),
    }


def _time(seconds: float) -> str:
    """RFC 3339 of one width, so that times compare as text."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
