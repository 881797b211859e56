"""A plan as queries see it: managed nodes and edges, which only this module writes."""

from collections.abc import Sequence
from datetime import UTC, datetime

from ferrum.client import InternalError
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
        self._nodes: dict[int, Node] = {}

    def add_plan(self, id: str, goal: str, now: float) -> int:
        plan = self._create("Plan", id=id, status=PlanStatus.OPEN.value, created_at=_time(now))
        self._join(self._shared("Goal", text=goal), "HAS_PLAN", plan)
        return plan.id

    def update_plan(self, node: int, status: PlanStatus) -> None:
        self._update(node, {"status": status.value})

    def add_step(self, plan: int, plan_id: str, step: StepRow) -> int:
        shown = {key: value for key, value in _shown(step).items() if value is not None}
        node = self._create("Step", plan_id=plan_id, **shown)
        self._join(self._node(plan), "HAS_STEP", node)
        return node.id

    def update_step(self, old: StepRow, new: StepRow) -> None:
        if (shown := _shown(new)) != _shown(old):
            self._update(new.node, shown)

    def add_dependency(self, step: int, prerequisite: int) -> int:
        return self._join(self._node(step), "DEPENDS_ON", self._node(prerequisite))

    def remove_dependency(self, id: int) -> None:
        if edge := self._editor.edge(id):
            self._editor.delete_edge(edge)

    def add_outcome(
        self, step: StepRow, success: bool, tools: Sequence[str], began: float, now: float
    ) -> None:
        node = self._node(step.node)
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
        self._join(node, "RESULTED_IN", outcome)
        if tools:
            used = {tool.properties["name"] for tool in self._linked(node.id, "USED")}
            for name in tools:
                if name not in used:
                    self._join(node, "USED", self._shared("Tool", name=name))

    def remove_step(self, node: int) -> None:
        for outcome in self._linked(node, "RESULTED_IN"):
            self._delete(outcome)
        self._delete(self._node(node))

    def remove_plan(self, node: int) -> None:
        """Its steps must have been removed. Its goal goes too, unless that has another plan."""
        (goal,) = self._linked(node, "HAS_PLAN", Direction.IN)
        self._delete(self._node(node))
        if not any(self._editor.hops(goal.id, Direction.OUT, ["HAS_PLAN"])):
            self._delete(goal)

    def _node(self, id: int) -> Node:
        if id not in self._nodes:
            if (node := self._editor.node(id)) is None:
                raise InternalError(f"node {id} of a plan is missing from its graph")
            self._nodes[id] = node
        return self._nodes[id]

    def _linked(self, id: int, type: str, direction: Direction = Direction.OUT) -> list[Node]:
        return [node for _, node in self._editor.hops(id, direction, [type])]

    def _shared(self, label: str, **identity: str) -> Node:
        """The graph's one managed node of this kind, made on first use."""
        for node in self._editor.candidates([label], identity):
            if (
                node.managed
                and label in node.labels
                and identity.items() <= node.properties.items()
            ):
                return node
        return self._create(label, **identity)

    def _create(self, label: str, **properties: object) -> Node:
        node = self._editor.create_node([label], properties, managed=True)
        self._nodes[node.id] = node
        return node

    def _join(self, source: Node, type: str, target: Node) -> int:
        return self._editor.create_edge(source, type, target, {}, managed=True).id

    def _update(self, id: int, changes: Properties) -> None:
        node = self._node(id)
        properties = {k: v for k, v in (node.properties | changes).items() if v is not None}
        self._editor.update_node(node, node.labels, properties)

    def _delete(self, node: Node) -> None:
        for edge, _ in list(self._editor.hops(node.id, Direction.BOTH)):
            self._editor.delete_edge(edge)
        self._editor.delete_node(node)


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
