"""The calls that a graph, a transaction and a snapshot have in common."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, TypeVar

from ferrum.client import InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.services.graph.elements import Direction, Edge, Node, Properties
from ferrum.services.graph.plans import guarded
from ferrum.services.graph.query import Result, prepare
from ferrum.services.graph.schema import Schema, describe
from ferrum.services.graph.storage import SqlEditor, SqlView
from ferrum.services.graph.storage.values import pack_properties
from ferrum.services.graph.views import Editor, View

Key = TypeVar("Key", bound=Hashable)
Labels = str | Sequence[str]
Way = Literal["out", "in", "both"]

TIMEOUT_SECONDS = 10.0
MAX_ROWS = 1000

_DIRECTIONS = {direction.value: direction for direction in Direction}


class Calls(ABC):
    """What they return is a copy: changing it changes nothing stored.

    A node or an edge may be given by its id. A call that fails has changed nothing.
    """

    _direct: SqlView
    """For reads of one statement, which need no transaction around them."""

    @abstractmethod
    def _reading(self) -> AbstractContextManager[SqlView]: ...

    @abstractmethod
    def _writing(self) -> AbstractContextManager[SqlEditor]: ...

    def query(
        self,
        text: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        max_rows: int = MAX_ROWS,
    ) -> Result:
        """Raises QueryError, LimitExceededError, or past `timeout` DeadlineExceededError."""
        _check_query(text, timeout, max_rows)
        query = prepare(text, False)
        with self._reading() as view:
            return query.run(view, parameters or {}, timeout, max_rows)

    def write(
        self,
        text: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        max_rows: int = MAX_ROWS,
    ) -> Result:
        """A query that may write. Raises PermissionDeniedError if it would alter a plan."""
        _check_query(text, timeout, max_rows)
        query = prepare(text, True)
        with self._editing() as editor:
            return query.run(editor, parameters or {}, timeout, max_rows)

    def schema(self) -> Schema:
        with self._reading() as view:
            return describe(view)

    def node(self, id: int) -> Node | None:
        return self._direct.node(id if type(id) is int else _id(id))

    def edge(self, id: int) -> Edge | None:
        return self._direct.edge(_id(id, Edge))

    def find(self, label: str | None = None, /, **values: Any) -> list[Node]:
        """The nodes with this label and these values, oldest first."""
        if None in values.values():
            raise InvalidArgumentError("no property is None; to find absent ones, query IS NULL")
        pack_properties(values)  # refuses what no property can be
        with self._reading() as view:
            return [
                node
                for node in view.candidates([] if label is None else [label], values)
                if (label is None or label in node.labels)
                and all(_equal(node.properties.get(key), values[key]) for key in values)
            ]

    def neighbours(
        self, node: Node | int, type: str | None = None, *, direction: Way = "out"
    ) -> list[Node]:
        """The node at the other end of each of the node's edges, or of those of one type."""
        if direction in ("out", "in") and (type is None or isinstance(type, str)):
            return self._direct.neighbours(_id(node), direction == "out", type)
        return [far for _, far in self.hops(node, type, direction=direction)]

    def hops(
        self, node: Node | int, type: str | None = None, *, direction: Way = "out"
    ) -> list[tuple[Edge, Node]]:
        """The neighbours, each after the edge that leads to it."""
        if direction not in _DIRECTIONS:
            raise InvalidArgumentError(
                f"`direction` is out, in or both, not {direction!r}", field="direction"
            )
        if not (type is None or isinstance(type, str)):
            raise InvalidArgumentError(f"an edge's type is text, not {type!r}", field="type")
        with self._reading() as view:
            types = () if type is None else (type,)
            return list(view.hops(_id(node), _DIRECTIONS[direction], types))

    def add_node(self, labels: Labels = (), /, **properties: Any) -> Node:
        with self._editing() as editor:
            return editor.create_node(_labels(labels), properties)

    def add_edge(
        self, source: Node | int, type: str, target: Node | int, /, **properties: Any
    ) -> Edge:
        with self._editing() as editor:
            return editor.create_edge(
                _node(editor, source), type, _node(editor, target), properties
            )

    def update_node(
        self, node: Node | int, labels: Labels | None = None, /, **properties: Any
    ) -> Node:
        """Set these properties, removing those given as None, and any labels replace the old."""
        with self._editing() as editor:
            stored = _node(editor, node)
            names = stored.labels if labels is None else _labels(labels)
            editor.update_node(stored, names, stored.properties | properties)
            return stored

    def update_edge(self, edge: Edge | int, /, **properties: Any) -> Edge:
        """Set these properties, removing those given as None."""
        with self._editing() as editor:
            stored = _edge(editor, edge)
            editor.update_edge(stored, stored.properties | properties)
            return stored

    def delete_node(self, node: Node | int, *, detach: bool = False) -> None:
        """Raises PreconditionError if it has edges, unless `detach` deletes those too."""
        with self._editing() as editor:
            stored = _node(editor, node)
            edges = []
            for edge, _ in editor.hops(stored.id, Direction.BOTH):
                if not detach:
                    raise PreconditionError(f"node {stored.id} has edges; pass `detach=True`")
                edges.append(edge)
            for edge in edges:
                editor.delete_edge(edge)
            editor.delete_node(stored)

    def delete_edge(self, edge: Edge | int) -> None:
        with self._editing() as editor:
            editor.delete_edge(_edge(editor, edge))

    def load(
        self,
        nodes: Iterable[tuple[Key, Labels, Properties]],
        edges: Iterable[tuple[Key, str, Key, Properties]] = (),
    ) -> dict[Key, int]:
        """Add many nodes, and edges among them, at once. Returns the id of each node by its key.

        A node is `(key, labels, properties)`, and an edge `(source key, type, target key,
        properties)`. Keys aren't stored.
        """
        ids: dict[Key, int] = {}
        with self._editing() as editor:
            for key, labels, properties in _rows(nodes, "key", "labels", "properties"):
                if key in ids:
                    raise InvalidArgumentError(
                        f"two nodes have the key {key!r}; rename one", field="nodes"
                    )
                ids[key] = editor.create_node(_labels(labels), properties).id
            for start, type, end, values in _rows(edges, "source", "type", "target", "properties"):
                if start not in ids or end not in ids:
                    unknown = end if start in ids else start
                    raise InvalidArgumentError(
                        f"an edge names {unknown!r}, which is no node's key", field="edges"
                    )
                editor.create_edge(Node(ids[start], (), {}), type, Node(ids[end], (), {}), values)
        return ids

    @contextmanager
    def _editing(self) -> Iterator[Editor]:
        with self._writing() as editor:
            yield guarded(editor)


def _check_query(text: str, timeout: float, max_rows: int) -> None:
    if not isinstance(text, str):
        raise InvalidArgumentError(f"a query is text, not {text!r:.80}", field="text")
    if not (isinstance(timeout, (int, float)) and timeout > 0):
        raise InvalidArgumentError(
            f"`timeout` is a positive number of seconds, not {timeout!r}", field="timeout"
        )
    if not (isinstance(max_rows, int) and max_rows > 0):
        raise InvalidArgumentError(
            f"`max_rows` is a positive integer, not {max_rows!r}", field="max_rows"
        )


def _id(element: Node | Edge | int, kind: type[Node | Edge] = Node) -> int:
    id = element.id if isinstance(element, kind) else element
    if type(id) is not int:
        raise InvalidArgumentError(f"expected the {kind.__name__} or its integer id, not {id!r}")
    return id if 0 < id < 1 << 63 else 0  # no element has 0, and no database takes a wider id


def _node(view: View, node: Node | int) -> Node:
    if found := view.node(_id(node)):
        return found
    raise NotFoundError(f"this graph has no node {getattr(node, 'id', node)}")


def _edge(view: View, edge: Edge | int) -> Edge:
    if found := view.edge(_id(edge, Edge)):
        return found
    raise NotFoundError(f"this graph has no edge {getattr(edge, 'id', edge)}")


def _labels(labels: Labels) -> Sequence[str]:
    return [labels] if isinstance(labels, str) else labels


def _rows(rows: Iterable[tuple[Any, ...]], *fields: str) -> Iterator[tuple[Any, ...]]:
    for row in rows:
        if not isinstance(row, tuple | list) or len(row) != len(fields):
            raise InvalidArgumentError(f"expected ({', '.join(fields)}), not {row!r:.80}")
        yield row


def _equal(stored: Any, wanted: Any) -> bool:
    if isinstance(stored, list) and isinstance(wanted, list | tuple):
        return len(stored) == len(wanted) and all(map(_equal, stored, wanted))
    return bool(stored == wanted) and isinstance(stored, bool) == isinstance(wanted, bool)
