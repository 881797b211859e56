"""Every statement of the storage, compiled once, to be run on the driver itself.

That takes microseconds, where a run through SQLAlchemy takes a hundred. Parameters are positional,
in the order in which they appear here.
"""

from typing import Any

from sqlalchemy import (
    BindParameter,
    ClauseElement,
    Select,
    Table,
    bindparam,
    func,
    literal_column,
    select,
    tuple_,
)
from sqlalchemy.dialects.postgresql import psycopg

from ferrum.core.database.backend import Backend

PAGE = 64
"""The most rows that an iterable holds."""
FEW = 8


class Statements:
    def __init__(self, tables: dict[str, Table], backend: Backend) -> None:
        dialect = backend.engine.dialect
        if not dialect.positional:
            dialect = psycopg.dialect(paramstyle="format")  # type: ignore[no-untyped-call]
        self._dialect = dialect
        self._finding(tables["nodes"], tables["edges"], tables["node_terms"])
        self.hops_out = _Hops(self, tables["nodes"], tables["edges"], "source", "target")
        self.hops_in = _Hops(self, tables["nodes"], tables["edges"], "target", "source")
        self._editing(tables["nodes"], tables["edges"], tables["node_terms"])
        self._counting(tables["element_counts"], tables["last_element_id"], backend)
        self.version = self.text(select(func.max(tables["schema_versions"].c.version)))

    def text(self, statement: ClauseElement) -> str:
        return str(statement.compile(dialect=self._dialect))

    def _finding(self, nodes: Table, edges: Table, terms: Table) -> None:
        n, e, t = nodes.c, edges.c, terms.c
        node = select(n.id, n.labels, n.properties, n.managed)
        edge = select(e.id, e.source, e.type, e.target, e.properties, e.managed)
        self.node = self.text(node.where(n.id == _given(), n.graph == _given()))
        some = n.id.in_([_given() for _ in range(PAGE)])
        self.page_of_nodes = self.text(node.where(some, n.graph == _given()))
        # Given the graph too, both databases would read all of its edges by `edges_by_type`.
        self.edge_and_graph = self.text(edge.add_columns(e.graph).where(e.id == _given()))
        typed = edge.where(e.graph == _given(), e.type == _given(), e.id > _given())
        self.edges_of_type = self.text(_first(PAGE, typed.order_by(e.id)))
        after = (t.term == _given(), t.node > _given())
        found = node.join_from(terms, nodes, n.id == t.node).where(*after, n.graph == _given())
        self.few_of_term = self.text(_first(FEW, found.order_by(t.node)))
        self.page_of_term = self.text(_first(PAGE, found.order_by(t.node)))
        self.end_of_page = self.text(
            _first(1, select(t.node).where(*after).order_by(t.node), skip=PAGE - 1)
        )

    def _editing(self, nodes: Table, edges: Table, terms: Table) -> None:
        n, e, t = nodes.c, edges.c, terms.c
        self.add_node = self.text(nodes.insert())
        self.add_edge = self.text(edges.insert())
        self.add_term = self.text(terms.insert())
        self.set_node = self.text(
            nodes.update().values(labels=_given(), properties=_given()).where(n.id == _given())
        )
        self.set_edge = self.text(
            edges.update().values(properties=_given()).where(e.id == _given())
        )
        self.drop_node = self.text(nodes.delete().where(n.id == _given()))
        self.drop_edge = self.text(edges.delete().where(e.id == _given()))
        self.drop_term = self.text(terms.delete().where(t.term == _given(), t.node == _given()))

    def _counting(self, counts: Table, last_id: Table, backend: Backend) -> None:
        c, add = counts.c, backend.insert(counts)
        self.add_count = self.text(
            add.on_conflict_do_update(
                index_elements=[c.graph, c.kind, c.name],
                set_={"amount": c.amount + add.excluded.amount},
            )
        )
        some = c.amount > literal_column("0")
        self.counts = self.text(
            select(c.name, c.amount).where(c.graph == _given(), c.kind == _given(), some)
        )
        self.graphs = self.text(select(c.graph).where(c.kind == _given(), some))
        self.last_id = self.text(select(last_id.c.id))
        self.set_last_id = self.text(last_id.update().values(id=_given()))


class _Hops:
    """Pages of the edges on one side of a node with their far ends, or all those ends alone."""

    def __init__(self, sql: Statements, nodes: Table, edges: Table, near: str, far: str) -> None:
        n, e = nodes.c, edges.c
        hops = (
            select(e.id, e.type, e.properties, e.managed, n.id, n.labels, n.properties, n.managed)
            .join_from(edges, nodes, n.id == e[far])
            .where(e[near] == _given(), n.graph == _given())
        )
        after = tuple_(e.type, e.id) > tuple_(_given(), _given())
        self.of_any_type = sql.text(_first(PAGE, hops.where(after).order_by(e.type, e.id)))
        self.of_type = sql.text(
            _first(PAGE, hops.where(e.type == _given(), e.id > _given()).order_by(e.id))
        )
        ends = hops.with_only_columns(n.id, n.labels, n.properties, n.managed)
        self.ends_of_any_type = sql.text(ends.order_by(e.type, e.id))
        self.ends_of_type = sql.text(ends.where(e.type == _given()).order_by(e.id))


def _given() -> BindParameter[Any]:
    return bindparam(None)


def _first(rows: int, query: Select[*tuple[Any, ...]], skip: int = 0) -> ClauseElement:
    return query.limit(literal_column(str(rows))).offset(literal_column(str(skip)))
