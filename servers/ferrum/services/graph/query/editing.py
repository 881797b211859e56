"""The graph as a writing query sees it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from ferrum.services.graph.elements import Direction, Edge, Node, Properties
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.values import is_storable
from ferrum.services.graph.views import Editor

E = TypeVar("E", Node, Edge)


class Editing:
    """Gives one object for each element, so that every variable sees a change; and counts them."""

    def __init__(self, editor: Editor) -> None:
        self.changes: Counter[str] = Counter()
        self.doomed: dict[int, tuple[Node, int]] = {}
        """By id, the deleted nodes that still have edges, each with the place of its DELETE.

        No read finds them, and a later clause has yet to delete those edges.
        """
        self._editor = editor
        self._known: WeakValueDictionary[tuple[type, int], Node | Edge] = WeakValueDictionary()

    def node(self, id: int) -> Node | None:
        node = None if id in self.doomed else self._editor.node(id)
        return node and self._one(node)

    def edge(self, id: int) -> Edge | None:
        return (edge := self._editor.edge(id)) and self._one(edge)

    def candidates(self, labels: Sequence[str], equal: Mapping[str, Any]) -> Iterable[Node]:
        found = self._editor.candidates(labels, equal)
        return (self._one(node) for node in found if node.id not in self.doomed)

    def hops(
        self, id: int, direction: Direction, types: Sequence[str] = ()
    ) -> Iterator[tuple[Edge, Node]]:
        for edge, node in self._editor.hops(id, direction, types):
            if node.id not in self.doomed:
                yield self._one(edge), self._one(node)

    def edges_of(self, node: Node, limit: int) -> list[Edge]:
        """Those that lead to a doomed node too."""
        return [edge for edge, _ in islice(self._editor.hops(node.id, Direction.BOTH), limit)]

    def create_node(self, labels: Sequence[str], properties: Properties) -> Node:
        node = self._editor.create_node(labels, _stored(properties))
        self.changes.update(
            nodes_created=1, labels_added=len(labels), properties_set=len(node.properties)
        )
        return self._one(node)

    def create_edge(self, source: Node, type: str, target: Node, properties: Properties) -> Edge:
        edge = self._editor.create_edge(source, type, target, _stored(properties))
        self.changes.update(edges_created=1, properties_set=len(edge.properties))
        return self._one(edge)

    def set_properties(self, element: Node | Edge, values: Properties) -> None:
        """None removes one."""
        properties = _stored(element.properties | values)
        self.changes["properties_set"] += len(values.keys() & {*element.properties, *properties})
        if isinstance(element, Node):
            self._editor.update_node(element, element.labels, properties)
        else:
            self._editor.update_edge(element, properties)

    def set_labels(self, node: Node, labels: Sequence[str]) -> None:
        before, after = set(node.labels), set(labels)
        self.changes.update(labels_added=len(after - before), labels_removed=len(before - after))
        self._editor.update_node(node, labels, node.properties)

    def delete(self, element: Node | Edge) -> None:
        if isinstance(element, Node):
            self._editor.delete_node(element)
        else:
            self._editor.delete_edge(element)
        self.changes[f"{type(element).__name__.lower()}s_deleted"] += 1

    def _one(self, element: E) -> E:
        return cast(E, self._known.setdefault((type(element), element.id), element))


def _stored(properties: Properties) -> Properties:
    for key, value in properties.items():
        if value is not None and not is_storable(value):
            raise QueryError(
                Reason.INVALID_PROPERTY_TYPE,
                f"the property `{key}` must be a boolean, a number, a string, or a list of those",
            )
    return {key: value for key, value in properties.items() if value is not None}
