"""What a graph holds, found with a bounded amount of work."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

from ferrum.services.graph.elements import Edge, Node
from ferrum.services.graph.storage import SqlView

Element = TypeVar("Element", Node, Edge)

_MAX_NAMES = 500
"""Of labels, of edge types, and of the keys and the connections of each."""
_SAMPLE = 10_000
"""Nodes or edges, which the labels or the types share among them."""
_SAMPLE_OF_ONE = 1000
_TYPES = {bool: "boolean", int: "integer", float: "float", str: "string", list: "list"}


@dataclass(frozen=True)
class Label:
    name: str
    count: int
    properties: dict[str, list[str]]
    """The types of the values that each key has."""


@dataclass(frozen=True)
class EdgeType:
    name: str
    count: int
    properties: dict[str, list[str]]
    connects: list[tuple[str, str]]
    """Labels of sources and targets; an empty one stands for a node that has none."""


@dataclass(frozen=True)
class Schema:
    labels: list[Label]
    edge_types: list[EdgeType]
    nodes: int
    edges: int
    graphs: list[str]
    """The names of all the graphs in the same database that hold something."""
    sampled: bool
    """The lists may be incomplete: only the oldest elements of the commonest kinds were read.

    Counts are exact in any case.
    """


def describe(view: SqlView) -> Schema:
    survey = _Survey(view)
    types = view.counts("type")
    labels = [survey.label(*share) for share in survey.shares(view.counts("label"))]
    edge_types = [survey.edge_type(*share) for share in survey.shares(types)]
    nodes, edges = sum(view.counts("nodes").values()), sum(types.values())
    return Schema(labels, edge_types, nodes, edges, view.graphs(), survey.sampled)


class _Survey:
    def __init__(self, view: SqlView) -> None:
        self._view = view
        self._labels: dict[int, tuple[str, ...]] = {}
        self.sampled = False

    def shares(self, counts: dict[str, int]) -> Iterator[tuple[str, int, int]]:
        """Each name with its count, and how many of those may be read."""
        names = self._first(sorted(counts, key=lambda name: (-counts[name], name)))
        for name in sorted(names):
            yield name, counts[name], min(_SAMPLE_OF_ONE, _SAMPLE // len(names))

    def label(self, name: str, count: int, share: int) -> Label:
        nodes = self._sample(self._view.candidates([name], {}), share)
        return Label(name, count, self._properties(nodes))

    def edge_type(self, name: str, count: int, share: int) -> EdgeType:
        ends = set()

        def edges() -> Iterator[Edge]:
            for edge in self._sample(self._view.edges(name), share):
                ends.add((self._labels_of(edge.source), self._labels_of(edge.target)))
                yield edge

        properties = self._properties(edges())
        connects = {pair for sources, targets in ends for pair in product(sources, targets)}
        return EdgeType(name, count, properties, self._first(sorted(connects)))

    def _properties(self, elements: Iterable[Element]) -> dict[str, list[str]]:
        types: dict[str, set[str]] = {}
        for element in elements:
            for key, value in element.properties.items():
                if key in types or len(types) < _MAX_NAMES:
                    types.setdefault(key, set()).add(_TYPES[type(value)])
                else:
                    self.sampled = True
        return {key: sorted(types[key]) for key in sorted(types)}

    def _labels_of(self, id: int) -> tuple[str, ...]:
        if id not in self._labels:
            node = self._view.node(id)
            self._labels[id] = node.labels if node and node.labels else ("",)
        return self._labels[id]

    def _sample(self, elements: Iterable[Element], share: int) -> Iterator[Element]:
        for number, element in enumerate(elements):
            if number == share:
                self.sampled = True
                return
            yield element

    def _first(self, items: list[Any]) -> list[Any]:
        self.sampled |= len(items) > _MAX_NAMES
        return items[:_MAX_NAMES]
