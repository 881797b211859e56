"""A whole graph, or one plan, element by element."""

from collections.abc import Iterator

from ferrum.client import NotFoundError
from ferrum.services.graph.elements import Direction, Edge, Node
from ferrum.services.graph.storage import SqlView


def whole_graph(view: SqlView) -> Iterator[Node | Edge]:
    """Every node, then every edge."""
    yield from view.candidates([], {})
    for type in sorted(view.counts("type")):
        yield from view.edges(type)


def one_plan(view: SqlView, plan_id: str) -> Iterator[Node | Edge]:
    """The plan with its goal, steps, outcomes and tools, then every edge between two of those."""
    plans = [node for node in view.candidates(["Plan"], {"id": plan_id}) if node.managed]
    if not (plan := next((node for node in plans if node.labels == ("Plan",)), None)):
        raise NotFoundError(f"there is no plan {plan_id!r}", field="plan_id")
    ids = {plan.id: None}

    def members(id: int, direction: Direction, *types: str) -> Iterator[Node]:
        for edge, node in view.hops(id, direction, types):
            if edge.managed and node.id not in ids:
                ids[node.id] = None
                yield node

    yield from members(plan.id, Direction.IN, "HAS_PLAN")
    yield plan
    for step in members(plan.id, Direction.OUT, "HAS_STEP"):
        yield step
        yield from members(step.id, Direction.OUT, "RESULTED_IN", "USED")
    for id in ids:
        yield from (edge for edge, far in view.hops(id, Direction.OUT) if far.id in ids)
