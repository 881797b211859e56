"""Changing one named graph, with its index and its counts."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

from pydantic_core import from_json

from ferrum.services.graph.elements import Edge, Node, Properties
from ferrum.services.graph.storage.session import WritingSession
from ferrum.services.graph.storage.terms import node_terms
from ferrum.services.graph.storage.values import (
    checked_name,
    pack_labels,
    pack_properties,
    unpack_labels,
)
from ferrum.services.graph.storage.view import Counted, SqlView


class SqlEditor(SqlView):
    """Refuses what can't be stored before it writes anything, and knows nothing of plans."""

    __slots__ = ()
    _session: WritingSession

    def create_node(
        self, labels: Sequence[str], properties: Properties, *, managed: bool = False
    ) -> Node:
        session = self._session
        names, text = pack_labels(labels), pack_properties(properties)
        node = Node(session.new_id(), unpack_labels(names), from_json(text), managed)
        session.run(session.sql.add_node, [(node.id, self.name, names, managed, text)])
        session.run(session.sql.add_term, [(term, node.id) for term in self._terms(node)])
        self._count("nodes", [""], 1)
        self._count("label", node.labels, 1)
        return node

    def create_edge(
        self,
        source: Node,
        type: str,
        target: Node,
        properties: Properties,
        *,
        managed: bool = False,
    ) -> Edge:
        session = self._session
        type, text = checked_name(type, "an edge's type"), pack_properties(properties)
        edge = Edge(session.new_id(), source.id, type, target.id, from_json(text), managed)
        row = (source.id, type, edge.id, target.id, self.name, managed, text)
        session.run(session.sql.add_edge, [row])
        self._count("type", [type], 1)
        return edge

    def update_node(self, node: Node, labels: Sequence[str], properties: Properties) -> None:
        session = self._session
        names, text = pack_labels(labels), pack_properties(properties)
        # The index follows what is stored, whatever has been done to the caller's copy.
        if (stored := self.node(node.id)) is None:
            return
        node.labels, node.properties = unpack_labels(names), from_json(text)
        before, after = self._terms(stored), self._terms(node)
        session.run(session.sql.set_node, [(names, text, node.id)])
        session.run(session.sql.drop_term, [(term, node.id) for term in before - after])
        session.run(session.sql.add_term, [(term, node.id) for term in after - before])
        self._count("label", stored.labels, -1)
        self._count("label", node.labels, 1)

    def update_edge(self, edge: Edge, properties: Properties) -> None:
        text = pack_properties(properties)
        self._session.run(self._session.sql.set_edge, [(text, edge.id)])
        edge.properties = from_json(text)

    def delete_node(self, node: Node) -> None:
        session = self._session
        if stored := self.node(node.id):
            session.run(session.sql.drop_node, [(node.id,)])
            session.run(session.sql.drop_term, [(term, node.id) for term in self._terms(stored)])
            self._count("nodes", [""], -1)
            self._count("label", stored.labels, -1)

    def delete_edge(self, edge: Edge) -> None:
        if stored := self.edge(edge.id):
            self._session.run(self._session.sql.drop_edge, [(edge.id,)])
            self._count("type", [stored.type], -1)

    def savepoint(self) -> AbstractContextManager[None]:
        """A part of the transaction that is undone if it fails, while the rest goes on."""
        return self._session.savepoint()

    def counts(self, kind: Counted) -> dict[str, int]:
        self._session.write_counts()
        return super().counts(kind)

    def graphs(self) -> list[str]:
        self._session.write_counts()
        return super().graphs()

    def _terms(self, node: Node) -> set[int]:
        return node_terms(self.name, node.labels, node.properties)

    def _count(self, kind: Counted, names: Iterable[str], change: int) -> None:
        for name in names:
            self._session.counts[self.name, kind, name] += change
