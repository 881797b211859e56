"""Reading one named graph. Iterables read a page at a time, and keep no cursor between pages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from math import inf
from typing import Any, Literal, Self

from pydantic_core import from_json

from ferrum.core.database import Transaction
from ferrum.services.graph.elements import Direction, Edge, Node
from ferrum.services.graph.storage.session import Row, Session
from ferrum.services.graph.storage.statements import FEW, PAGE
from ferrum.services.graph.storage.terms import graph_term, label_term, value_term
from ferrum.services.graph.storage.values import checked_name, is_name, unpack_labels

Counted = Literal["nodes", "label", "type"]

_OUT, _IN = Direction.OUT, Direction.IN  # an enum's attributes are slow to look up


class SqlView:
    __slots__ = ("_session", "name")

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    def __enter__(self) -> Self:
        self._session.begin()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._session.end(error)

    @property
    def transaction(self) -> Transaction:
        """The same SQL transaction, for other tables."""
        return self._session.transaction

    def on(self, name: str) -> Self:
        """The same transaction, on another named graph."""
        return type(self)(self._session, checked_name(name, "a graph's name"))

    def node(self, id: int) -> Node | None:
        session = self._session
        rows = session.rows(session.sql.node, (id, self.name)) if 0 < id < 1 << 63 else None
        return _to_node(rows[0]) if rows else None

    def edge(self, id: int) -> Edge | None:
        session = self._session
        rows = session.rows(session.sql.edge_and_graph, (id,)) if 0 < id < 1 << 63 else None
        return _to_edge(rows[0][:-1]) if rows and rows[0][-1] == self.name else None

    def nodes(self, ids: Sequence[int]) -> Iterator[Node]:
        """Those that exist, in any order."""
        session = self._session
        if len(ids) < FEW:
            yield from filter(None, map(self.node, ids))
            return
        for start in range(0, len(ids), PAGE):
            page = list(ids[start : start + PAGE])
            page += [0] * (PAGE - len(page))  # the statement takes a whole page, and no id is 0
            yield from map(_to_node, session.rows(session.sql.page_of_nodes, (*page, self.name)))

    def candidates(self, labels: Sequence[str], equal: Mapping[str, Any]) -> Iterable[Node]:
        session, name = self._session, self.name
        terms = []
        for key, value in equal.items():
            terms.append(term := value_term(name, key, value))
            rows = session.rows(session.sql.few_of_term, (term, 0, name))
            if len(rows) < FEW:
                return list(map(_to_node, rows))
        terms += [label_term(name, label) for label in labels]
        return self._by_sparsest(terms or [graph_term(name)])

    def hops(
        self, id: int, direction: Direction, types: Sequence[str] = ()
    ) -> Iterable[tuple[Edge, Node]]:
        if len(types) > 1:
            return chain.from_iterable(self.hops(id, direction, [t]) for t in dict.fromkeys(types))
        type = types[0] if types else None
        if type is not None and not is_name(type):
            return ()
        if direction is _OUT or direction is _IN:
            return self._hops(id, direction is _OUT, type)
        inward = (hop for hop in self._hops(id, False, type) if hop[0].source != id)
        return chain(self._hops(id, True, type), inward)

    def neighbours(self, id: int, out: bool, type: str | None) -> list[Node]:
        """The far end of each edge that leaves the node, or enters it, in one statement."""
        session = self._session
        side = session.sql.hops_out if out else session.sql.hops_in
        if type is None:
            rows = session.rows(side.ends_of_any_type, (id, self.name))
        else:
            rows = session.rows(side.ends_of_type, (id, self.name, type)) if is_name(type) else []
        return list(map(_to_node, rows))

    def edges(self, type: str) -> Iterator[Edge]:
        """Every edge of a type, oldest first."""
        session, after = self._session, 0
        while rows := session.rows(session.sql.edges_of_type, (self.name, type, after)):
            yield from map(_to_edge, rows)
            after = rows[-1][0]

    def counts(self, kind: Counted) -> dict[str, int]:
        """How many there are of each label or edge type; for "nodes", of all, under no name."""
        return dict(self._session.rows(self._session.sql.counts, (self.name, kind)))

    def graphs(self) -> list[str]:
        """The names of the graphs that hold something."""
        return sorted(name for (name,) in self._session.rows(self._session.sql.graphs, ("nodes",)))

    def _by_sparsest(self, terms: list[int]) -> Iterator[Node]:
        """A node with all the terms is under each, so any may supply the next page.

        The term whose page reaches furthest does, which takes no statistics.
        """
        session, after = self._session, 0

        def reach(term: int) -> float:
            rows = session.rows(session.sql.end_of_page, (term, after))
            return rows[0][0] if rows else inf

        while True:
            term = max(terms, key=reach) if len(terms) > 1 else terms[0]
            rows = session.rows(session.sql.page_of_term, (term, after, self.name))
            yield from map(_to_node, rows)
            if len(rows) < PAGE:
                return
            after = rows[-1][0]

    def _hops(self, id: int, out: bool, only: str | None) -> Iterator[tuple[Edge, Node]]:
        session = self._session
        side = session.sql.hops_out if out else session.sql.hops_in
        statement = side.of_any_type if only is None else side.of_type
        type, edge = only or "", 0
        while True:
            rows = session.rows(statement, (id, self.name, type, edge))
            for edge, type, text, managed, far, labels, far_text, far_managed in rows:
                source, target = (id, far) if out else (far, id)
                properties = {} if text == "{}" else from_json(text)
                yield (
                    Edge(edge, source, type, target, properties, managed == 1),
                    Node(far, unpack_labels(labels), from_json(far_text), far_managed == 1),
                )
            if len(rows) < PAGE:
                return


def _to_node(row: Row) -> Node:
    id, labels, properties, managed = row
    return Node(id, unpack_labels(labels), from_json(properties), managed == 1)


def _to_edge(row: Row) -> Edge:
    id, source, type, target, properties, managed = row
    return Edge(id, source, type, target, from_json(properties), managed == 1)
