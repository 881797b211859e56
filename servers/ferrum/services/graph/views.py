"""One named graph inside one transaction: all that queries and plans know of storage."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from ferrum.services.graph.elements import Direction, Edge, Node, Properties


class View(Protocol):
    """Its iterables are lazy, hold a bounded number of rows, and may be nested or abandoned."""

    def node(self, id: int) -> Node | None: ...

    def edge(self, id: int) -> Edge | None: ...

    def candidates(self, labels: Sequence[str], equal: Mapping[str, Any]) -> Iterable[Node]:
        """Every node with these labels and values, by the best index, and perhaps some others.

        The values are bools, numbers, strings or lists of those; 1 equals 1.0, but not true.
        """

    def hops(
        self, id: int, direction: Direction, types: Sequence[str] = ()
    ) -> Iterable[tuple[Edge, Node]]:
        """The node's edges of any of these types, each once, with the node at its other end."""


class Editor(View, Protocol):
    """Reads see the writes before them. Nobody writes while an iterable is being read."""

    def create_node(self, labels: Sequence[str], properties: Properties) -> Node: ...

    def create_edge(
        self, source: Node, type: str, target: Node, properties: Properties
    ) -> Edge: ...

    def update_node(self, node: Node, labels: Sequence[str], properties: Properties) -> None:
        """Replace its labels and properties, in storage and in `node`, which must be current."""

    def update_edge(self, edge: Edge, properties: Properties) -> None:
        """Replace its properties, in storage and in `edge`."""

    def delete_node(self, node: Node) -> None:
        """Its edges must have been deleted. No id is ever used again."""

    def delete_edge(self, edge: Edge) -> None: ...
