"""The steps of a MATCH. Each reads rows, and gives them with one more thing found or tested."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ferrum.services.graph.elements import Direction, Edge, Node, Path
from ferrum.services.graph.query.run import Evaluate, Row, Run, Step
from ferrum.services.graph.query.shape import NamedPath
from ferrum.services.graph.query.values import Type, is_storable, order_key, wrong_type


@dataclass(frozen=True)
class Leg:
    """A link, in the direction in which it is followed. Its parts are names in the row."""

    start: str
    edge: str
    end: str
    direction: Direction
    types: tuple[str, ...]
    edge_known: bool
    end_known: bool
    taken: tuple[str, ...]
    """The edges found so far, which one MATCH may not use again."""

    def taken_ids(self, row: Row) -> set[int]:
        found = (row[name] for name in self.taken)
        return {edge.id for one in found for edge in (one if type(one) is list else (one,))}


def given(types: Mapping[str, Type]) -> Step:
    """Variables from earlier clauses: a null or a deleted element matches nothing."""
    checks = [(name, wanted, wanted.classes()) for name, wanted in types.items()]

    def usable(row: Row, run: Run) -> bool:
        for name, wanted, classes in checks:
            if type(value := row[name]) not in classes:
                raise wrong_type(f"the pattern's `{name}`", wanted, value)
            if value is None or (
                type(value) is not list and (type(value), value.id) in run.deleted
            ):
                return False
        return True

    return lambda rows, run: (row for row in rows if usable(row, run))


def where(conditions: Sequence[Evaluate]) -> Step:
    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            for holds in conditions:
                if not holds(row, run):
                    break
            else:
                yield row

    return step


def by_values(name: str, labels: Sequence[str], equal: Mapping[str, Evaluate]) -> Step:
    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            values = {key: value(row, run) for key, value in equal.items()}
            if all(map(is_storable, values.values())):
                for node in run.view.candidates(labels, values):
                    run.tick()
                    yield {**row, name: node}

    return step


def by_any_of(
    name: str, labels: Sequence[str], equal: Mapping[str, Evaluate], key: str, choices: Evaluate
) -> Step:
    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            for wanted, choice in _distinct(choices(row, run)).items():
                seek = by_values(name, labels, {**equal, key: _constant(choice)})
                # A node that is proposed for two of the values must be given once.
                for found in seek((row,), run):
                    if order_key(found[name].properties.get(key)) == wanted:
                        yield found
                run.tick()

    return step


def by_id(name: str, ids: Evaluate) -> Step:
    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            for id in _distinct(ids(row, run)).values():
                run.tick()
                is_id = type(id) in (int, float) and 0 <= id < 2**63 and id == int(id)
                if is_id and (node := run.view.node(int(id))):
                    yield {**row, name: node}

    return step


def ends(edge: str, name: str) -> Step:
    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            for id in dict.fromkeys((row[edge].source, row[edge].target)):
                if node := run.view.node(id):
                    yield {**row, name: node}

    return step


def hop(leg: Leg) -> Step:
    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            taken = leg.taken_ids(row) if leg.taken else ()
            for edge, node in run.view.hops(row[leg.start].id, leg.direction, leg.types):
                run.tick()
                if not (
                    edge.id in taken
                    or (leg.edge_known and row[leg.edge].id != edge.id)
                    or (leg.end_known and row[leg.end].id != node.id)
                ):
                    yield {**row, leg.edge: edge, leg.end: node}

    return step


def path(named: NamedPath) -> Step:
    def of(row: Row) -> Path:
        nodes: list[Node] = [row[named.start]]
        edges: list[Edge] = []
        for link in named.links:
            nodes += row[link.trail][1:] if link.trail else [row[link.right]]
            edges += row[link.name] if link.trail else [row[link.name]]
        return Path(tuple(nodes), tuple(edges))

    return lambda rows, run: ({**row, named.name: of(row)} for row in rows)


def _distinct(values: Any) -> dict[object, Any]:
    if values is not None and type(values) is not list:
        raise wrong_type("IN", Type.LIST, values)
    return {order_key(value): value for value in values or ()}


def _constant(value: Any) -> Evaluate:
    return lambda row, run: value
