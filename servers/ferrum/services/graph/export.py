"""A whole graph, or one plan, element by element."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

from ferrum.api.graph.v1.graph_pb2 import ExportResponse
from ferrum.client import NotFoundError
from ferrum.services.graph.elements import Direction, Edge, Node
from ferrum.services.graph.messages import message
from ferrum.services.graph.query import plain
from ferrum.services.graph.storage import SqlView, Store

_BATCH_BYTES = 256 << 10


async def exported(store: Store, name: str, plan_id: str) -> AsyncGenerator[ExportResponse, None]:
    """At least one batch. The snapshot lasts until the last is taken, or this is closed."""
    batches, loop = _batches(store, name, plan_id), asyncio.get_running_loop()
    # One thread, so that the close comes after a read that a cancelled call left running.
    thread = ThreadPoolExecutor(1)
    try:
        while (batch := await loop.run_in_executor(thread, next, batches, None)) is not None:
            yield batch
    finally:
        closed = thread.submit(batches.close)
        thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))


def _batches(store: Store, name: str, plan_id: str) -> Generator[ExportResponse, None, None]:
    batch, size = ExportResponse(), 0
    with store.reading(name) as view:
        for element in _one_plan(view, plan_id) if plan_id else _whole_graph(view):
            kind = "nodes" if isinstance(element, Node) else "edges"
            batch.MergeFrom(one := message(ExportResponse, **{kind: [plain(element)]}))
            if (size := size + one.ByteSize()) > _BATCH_BYTES:
                yield batch
                batch, size = ExportResponse(), 0
    yield batch


def _whole_graph(view: SqlView) -> Iterator[Node | Edge]:
    """Every node, then every edge."""
    yield from view.candidates([], {})
    for type in sorted(view.counts("type")):
        yield from view.edges(type)


def _one_plan(view: SqlView, plan_id: str) -> Iterator[Node | Edge]:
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
