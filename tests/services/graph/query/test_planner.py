"""The planner, beside a matcher that tries every node and edge from left to right."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrum.graph import Edge, Graph, Node
from ferrum.services.graph.query import prepare

CONSTANTS = (1, 1.0, 2, True, "1")
VALUES = st.sampled_from(CONSTANTS)
NAMES = ("a", "b", "c")


@dataclass(frozen=True)
class Spot:
    name: str | None
    label: str | None
    value: object

    def __str__(self):
        return f"({self.name or ''}{':' + self.label if self.label else ''}{inline(self.value)})"


@dataclass(frozen=True)
class Arrow:
    way: str
    types: tuple
    length: tuple | None
    value: object

    def __str__(self):
        types = ":" + "|".join(self.types) if self.types else ""
        length = "*{}..{}".format(self.length[0], self.length[1] or "") if self.length else ""
        return self.way.format(f"[{types}{length}{inline(self.value)}]")


def inline(value):
    return "" if value is None else f" {{k: {value!r}}}"


def rarely(values):
    return st.sampled_from([None] * 3 * len(values) + list(values))


@cache  # a new strategy costs far more than a draw from one
def chains(names, least=0):
    spots = st.builds(Spot, st.none() | st.sampled_from(names), rarely("AB"), rarely(CONSTANTS))
    arrows = st.builds(
        Arrow,
        st.sampled_from(["-{}->", "<-{}-", "-{}-"]),
        st.sampled_from([(), (), ("S",), ("S", "T")]),
        st.none() | st.sampled_from([(0, 1), (0, None), (1, None), (1, 2), (2, 3)]),
        rarely(CONSTANTS),
    )
    rest = st.lists(st.tuples(arrows, spots), min_size=least, max_size=2)
    return st.builds(lambda first, rest: [first, *(x for pair in rest for x in pair)], spots, rest)


def written(chain):
    return "".join(map(str, chain))


def same(a, b):
    return None if a is None or b is None else a == b and (a is True) == (b is True)


class Naive:
    def __init__(self, nodes, edges):
        self.nodes, self.edges = {node.id: node for node in nodes}, edges

    def match(self, chains, row, used=()):
        """Rows, each with the edges that it took, in order."""
        if not chains:
            yield row, used
            return
        for node in self.nodes.values():
            for found, taken in self.follow(chains[0], node, row, used):
                yield from self.match(chains[1:], found, taken)

    def follow(self, chain, node, row, used):
        spot, *rest = chain
        if spot.label not in (None, *node.labels) or row.get(spot.name, node) != node:
            return
        if spot.value is None or same(node.properties.get("k"), spot.value):
            row = row | {spot.name: node} if spot.name else row
            if not rest:
                yield row, used
            for end, taken in self.run(rest[0], node, used, 0) if rest else ():
                yield from self.follow(rest[1:], end, row, taken)

    def run(self, arrow, node, used, depth):
        least, most = arrow.length or (1, 1)
        if depth >= least:
            yield node, used
        for edge in self.edges if depth != most else ():
            fits = arrow.value is None or same(edge.properties.get("k"), arrow.value)
            if fits and edge.id not in used and edge.type in (arrow.types or "ST"):
                ends = {edge.target} if edge.source == node.id and arrow.way[0] != "<" else set()
                ends |= {edge.source} if edge.target == node.id and arrow.way[-1] != ">" else set()
                for end in ends:
                    yield from self.run(arrow, self.nodes[end], (*used, edge.id), depth + 1)


@cache
def conditions(known):
    """Each as its text, and as a test of a row."""
    names = st.sampled_from(known)

    def k(row, name):
        return row[name] and row[name].properties.get("k")

    def pattern(chain):
        text = f"NOT {written(chain)}"
        return text, lambda row, naive: not any(naive.match([chain], row))

    return st.one_of(
        st.builds(lambda n, v: (f"{v!r} = {n}.k", lambda r, _: same(k(r, n), v)), names, VALUES),
        st.builds(
            lambda a, b: (f"{a}.k = {b}.k", lambda r, _: same(k(r, a), k(r, b))), names, names
        ),
        st.builds(
            lambda n, vs: (f"{n}.k IN {vs}", lambda r, _: any(same(k(r, n), v) for v in vs)),
            names,
            st.lists(VALUES, max_size=3),
        ),
        st.builds(
            lambda a, b: (f"id({a}) = id({b})", lambda r, _: r[a] and r[a] == r[b]), names, names
        ),
        chains(known, least=1).map(pattern),
    )


@pytest.fixture(scope="module")
def new_graph():
    numbers = count()
    with Graph() as graphs:
        yield lambda: graphs.named(f"g{next(numbers)}")


@settings(max_examples=150)
@given(data=st.data())
def test_a_planned_match_gives_the_rows_of_a_naive_one(new_graph, data):
    graph, values = new_graph(), st.none() | VALUES
    with graph.transaction() as tx:
        kinds = st.lists(st.tuples(st.sets(st.sampled_from("AB")), values), min_size=2, max_size=4)
        nodes = [tx.add_node(sorted(labels), k=k) for labels, k in data.draw(kinds)]
        ends = st.sampled_from(nodes)
        links = st.lists(
            st.tuples(ends, st.sampled_from("ST"), ends, values), min_size=2, max_size=5
        )
        edges = [tx.add_edge(*link, k=k) for *link, k in data.draw(links)]
    naive, rows, names, text = Naive(nodes, edges), [{}], set(), ""
    for _ in range(data.draw(st.integers(1, 2))):
        patterns = data.draw(st.lists(chains(NAMES), min_size=1, max_size=2))
        names |= {spot.name for chain in patterns for spot in chain[::2]} - {None}
        where = data.draw(st.lists(conditions(tuple(sorted(names))), max_size=2)) if names else []
        optional = data.draw(st.booleans())
        text += f"{'OPTIONAL' * optional} MATCH {', '.join(map(written, patterns))} "
        text += f"WHERE {' AND '.join(words for words, _ in where)} " if where else ""
        rows = [
            one
            for row in rows
            for one in [
                r for r, _ in naive.match(patterns, row) if all(t(r, naive) for _, t in where)
            ]
            or [dict.fromkeys(names) | row] * optional
        ]
    distinct = data.draw(st.booleans())
    text += f"RETURN {'DISTINCT' * distinct} {', '.join(['0', *sorted(names)])}"

    found = graph.query(text, max_rows=10**6).rows

    expected = Counter(tuple(row[n] and row[n].id for n in sorted(names)) for row in rows)
    assert Counter(tuple(row[n] and row[n].id for n in sorted(names)) for row in found) == (
        Counter(set(expected)) if distinct else expected
    ), text


class Counted:
    """A view that counts the nodes that it hands out."""

    def __init__(self, view):
        self.view, self.read = view, 0

    def __getattr__(self, name):
        def call(*arguments):
            found = getattr(self.view, name)(*arguments)
            found = found if isinstance(found, Node | Edge) else list(found)
            self.read += len(found) if isinstance(found, list) else 1
            return found

        return call


@pytest.mark.parametrize(
    "query",
    [
        "MATCH (a:N {i: $i})-->(b) RETURN b.i AS i",
        "MATCH (b)<--(a) WHERE $i = a.i RETURN b.i AS i",
        "MATCH (b:N)<--(a:N) WHERE a.i IN [$i, $i, -1] RETURN b.i AS i",
        "MATCH (a {i: $i}), (b) WHERE b.i = a.i + 1 RETURN b.i AS i",
        "MATCH (a {i: $i})-->(c) WITH id(c) AS id MATCH (b) WHERE id(b) = id RETURN b.i AS i",
        "MATCH ({i: $i})-[r]->() WITH r MATCH ()-[r]->(b) RETURN b.i AS i",
    ],
)
def test_equalities_use_indexes(new_graph, query):
    graph = new_graph()
    graph.write("UNWIND range(0, 50) AS i CREATE (:N {i: i})")
    graph.write("MATCH (a:N), (b:N {i: a.i + 1}) CREATE (a)-[:NEXT]->(b)")
    with graph.snapshot() as snapshot:
        view = Counted(snapshot._direct)

        assert prepare(query, False).run(view, {"i": 7}, 10, 10).rows == [{"i": 8}]
        assert view.read < 8


def test_what_can_be_reached_is_found_without_walking_every_way_there(new_graph):
    graph = new_graph()
    graph.write("UNWIND range(0, 79) AS i CREATE (:N {layer: i / 2})")
    graph.write("MATCH (a:N), (b:N {layer: a.layer + 1}) CREATE (a)-[:AFTER]->(b)")

    reached = graph.query("MATCH (:N {layer: 0})-[:AFTER*]->(b) RETURN count(DISTINCT b) AS n")
    looped = graph.query("MATCH (a:N) WHERE (a)-[:AFTER*]->(a) RETURN a")

    assert (reached.rows, looped.rows) == ([{"n": 78}], [])
