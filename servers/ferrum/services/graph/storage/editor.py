"""Changing one named graph, with its index and its counts."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

from pydantic_core import from_json

from ferrum.services.graph.elements import Direction, Edge, Node, Properties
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
        # The index follows what is stored, whatever has been done to the caller's copy.
        if stored := self.node(node.id):
            updated = self._replace(stored, labels, properties)
            node.labels, node.properties = updated.labels, updated.properties

    def set_properties(self, changes: Mapping[int, Properties]) -> None:
        """Of many nodes, by their ids. None removes a property, and those not named stay."""
        with self.batch():
            for node in self.nodes(list(changes)):
                merged = node.properties | changes[node.id]
                self._replace(node, node.labels, {k: v for k, v in merged.items() if v is not None})

    def update_edge(self, edge: Edge, properties: Properties) -> None:
        text = pack_properties(properties)
        self._session.run(self._session.sql.set_edge, [(text, edge.id)])
        edge.properties = from_json(text)

    def delete_node(self, node: Node) -> None:
        if stored := self.node(node.id):
            self._drop_node(stored)

    def delete_edge(self, edge: Edge) -> None:
        if stored := self.edge(edge.id):
            self._drop_edge(stored)

    def delete_with_edges(self, ids: Sequence[int]) -> None:
        """Of many nodes, each named once."""
        edges = {edge.id: edge for id in ids for edge, _ in self.hops(id, Direction.BOTH)}
        with self.batch():
            for edge in edges.values():
                self._drop_edge(edge)
            for node in self.nodes(ids):
                self._drop_node(node)

    def batch(self) -> AbstractContextManager[None]:
        """Sends its writes together at its end, which spares PostgreSQL a round trip for each.

        Its reads don't see them, so it may write each element only once. Batches don't nest.
        """
        return self._session.batch()

    def savepoint(self) -> AbstractContextManager[None]:
        """A part of the transaction that is undone if it fails, while the rest goes on."""
        return self._session.savepoint()

    def counts(self, kind: Counted) -> dict[str, int]:
        self._session.write_counts()
        return super().counts(kind)

    def graphs(self) -> list[str]:
        self._session.write_counts()
        return super().graphs()

    def _replace(self, stored: Node, labels: Sequence[str], properties: Properties) -> Node:
        session = self._session
        names, text = pack_labels(labels), pack_properties(properties)
        node = Node(stored.id, unpack_labels(names), from_json(text), stored.managed)
        before, after = self._terms(stored), self._terms(node)
        session.run(session.sql.set_node, [(names, text, node.id)])
        session.run(session.sql.drop_term, [(term, node.id) for term in before - after])
        session.run(session.sql.add_term, [(term, node.id) for term in after - before])
        self._count("label", stored.labels, -1)
        self._count("label", node.labels, 1)
        return node

    def _drop_node(self, stored: Node) -> None:
        session = self._session
        session.run(session.sql.drop_node, [(stored.id,)])
        session.run(session.sql.drop_term, [(term, stored.id) for term in self._terms(stored)])
        self._count("nodes", [""], -1)
        self._count("label", stored.labels, -1)

    def _drop_edge(self, stored: Edge) -> None:
        self._session.run(self._session.sql.drop_edge, [(stored.id,)])
        self._count("type", [stored.type], -1)

    def _terms(self, node: Node) -> set[int]:
        return node_terms(self.name, node.labels, node.properties)

    def _count(self, kind: Counted, names: Iterable[str], change: int) -> None:
        for name in names:
            self._session.counts[self.name, kind, name] += change
