"""The steps for a run of edges, such as `-[*1..3]->`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count

from ferrum.services.graph.elements import Edge, Node
from ferrum.services.graph.query.matching import Leg
from ferrum.services.graph.query.run import Evaluate, Holding, Row, Run
from ferrum.services.graph.query.values import Type, wrong_type

Hops = Callable[[int], Iterable[tuple[Edge, Node]]]


@dataclass(frozen=True)
class Walk:
    leg: Leg
    least: int
    most: int | None
    each: str
    admits: Evaluate | None
    """A test of every edge, which it finds in the row under the name `each`."""
    backwards: bool
    trail: str | None

    def trails(self, rows: Iterable[Row], run: Run) -> Iterator[Row]:
        """A row for each way there that uses no edge twice."""
        for row in rows:
            with Holding(run) as held:
                yield from self._trails_from(row, run, held)

    def reach(self, rows: Iterable[Row], run: Run) -> Iterator[Row]:
        """A row for each node that can be reached. Only for a directed run of at least 0 or 1."""
        for row in rows:
            with Holding(run) as held:
                for node in self._reached_from(row, run, held):
                    if not self.leg.end_known:
                        yield {**row, self.leg.end: node}
                    elif row[self.leg.end].id == node.id:
                        yield row
                        break

    def _reached_from(self, row: Row, run: Run, held: Holding) -> Iterator[Node]:
        start = row[self.leg.start]
        seen, frontier = set(), [start.id]
        if self.least == 0:
            seen.add(start.id)
            yield start
        for _ in count() if self.most is None else range(self.most):
            sources, frontier = frontier, []
            if not sources:
                return
            for _, node in (hop for id in sources for hop in self._hops(id, row, run)):
                if node.id not in seen:
                    seen.add(held.keep(node.id))
                    frontier.append(node.id)
                    yield node

    def _trails_from(self, row: Row, run: Run, held: Holding) -> Iterator[Row]:
        hops: Hops = cache(lambda id: [held.keep(hop) for hop in self._hops(id, row, run)])
        wanted = self._wanted(row)
        used = self.leg.taken_ids(row)
        nodes: list[Node] = [row[self.leg.start]]
        edges: list[Edge] = []
        untried: list[Iterator[tuple[Edge, Node]]] = []

        def onward() -> Iterator[tuple[Edge, Node]]:
            depth = len(edges)
            if depth == self.most or (wanted is not None and depth == len(wanted)):
                return iter(())
            return (h for h in hops(nodes[-1].id) if wanted is None or h[0].id == wanted[depth])

        while True:
            complete = wanted is None or len(edges) == len(wanted)
            arrived = not self.leg.end_known or row[self.leg.end].id == nodes[-1].id
            if len(edges) >= self.least and complete and arrived:
                yield self._row(row, nodes, edges)
            untried.append(onward())
            while (hop := next((h for h in untried[-1] if h[0].id not in used), None)) is None:
                if not edges:
                    return
                used.remove(edges.pop().id)
                del nodes[-1], untried[-1]
            run.tick()
            used.add(hop[0].id)
            edges.append(hop[0])
            nodes.append(hop[1])

    def _hops(self, id: int, row: Row, run: Run) -> Iterator[tuple[Edge, Node]]:
        for edge, node in run.view.hops(id, self.leg.direction, self.leg.types):
            run.tick()
            if self.admits is None or self.admits({**row, self.each: edge}, run):
                yield edge, node

    def _wanted(self, row: Row) -> list[int] | None:
        """The edges to follow, if an earlier clause has listed them."""
        if not self.leg.edge_known:
            return None
        for edge in row[self.leg.edge]:
            if type(edge) is not Edge:
                raise wrong_type(f"the pattern's list `{self.leg.edge}`", Type.EDGE, edge)
        return [edge.id for edge in row[self.leg.edge][:: -1 if self.backwards else 1]]

    def _row(self, row: Row, nodes: list[Node], edges: list[Edge]) -> Row:
        order = -1 if self.backwards else 1
        found = {**row, self.leg.edge: edges[::order], self.leg.end: nodes[-1]}
        if self.trail:
            found[self.trail] = nodes[::order]
        return found
