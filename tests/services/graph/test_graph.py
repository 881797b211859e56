import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ferrum.client import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.graph import EdgeType, Graph, Label, NewStep, QueryError, Schema

COUNT = "MATCH (n) RETURN count(n) AS n"


@pytest.fixture
def graph():
    with Graph() as graph:
        yield graph


@pytest.fixture(params=["memory", "file"])
def either(request, tmp_path):
    with Graph(tmp_path / "g" if request.param == "file" else None) as graph:
        yield graph


def test_direct_calls_and_queries_see_the_same_graph(either):
    ada = either.add_node("Person", name="Ada", label="x")
    bo = either.write("CREATE (p:Person {name: $name}) RETURN p", {"name": "Bo"}).rows[0]["p"]
    knows = either.add_edge(ada, "KNOWS", bo.id, since=2020)
    assert either.node(ada.id) == ada
    assert either.find("Person", name="Bo") == [bo]
    assert either.find(label="x") == [ada]
    assert either.neighbours(ada) == either.neighbours(ada, "KNOWS", direction="both") == [bo]
    assert either.neighbours(ada, "LIKES") == either.neighbours(bo) == []
    assert either.neighbours(bo, "KNOWS", direction="in") == [ada]
    assert either.hops(bo, direction="in") == [(knows, ada)]
    either.update_edge(knows, since=None, well=True)
    either.update_node(ada, ["Author"], born=1815, label=None)
    rows = either.query("MATCH (a:Author)-[k]->() RETURN properties(a) AS a, keys(k) AS k").rows
    assert rows == [{"a": {"name": "Ada", "born": 1815}, "k": ["well"]}]


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/graph.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python")[1].split("```")[0], {})
    with Graph("work.graph") as graph:
        assert graph.schema().edges == 1


def test_find_tells_true_from_one_among_many(graph):
    graph.load((n, "AB"[n % 2], {"v": [1, True, [1.0], [True]][n % 4], "w": 0}) for n in range(80))
    assert [len(graph.find(v=v, w=0)) for v in (1.0, True, [1], (True,), 2)] == [20, 20, 20, 20, 0]
    assert graph.find("B", v=1) == []


def test_a_node_with_edges_is_deleted_only_with_them(graph):
    a, b = graph.add_node(), graph.add_node()
    first, _, _ = (graph.add_edge(a, "T", end) for end in (b, b, a))
    graph.delete_edge(first)
    with pytest.raises(PreconditionError, match="detach"):
        graph.delete_node(a)
    graph.delete_node(a, detach=True)
    assert (graph.find(), graph.schema().edges, graph.edge(first.id)) == ([b], 0, None)
    with pytest.raises(NotFoundError, match=f"no node {a.id}"):
        graph.add_edge(b, "T", a)
    with pytest.raises(NotFoundError):
        graph.named("other").update_node(b, seen=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda g: g.node("1"), "integer id"),
        (lambda g: g.neighbours(1, direction="up"), "out, in or both"),
        (lambda g: g.neighbours(1, ["A"]), "type is text"),
        (lambda g: g.find(name=None), "IS NULL"),
        (lambda g: g.add_node({"name": "x"}), "in a list"),
        (lambda g: g.query(b"RETURN 1"), "is text"),
        (lambda g: g.query("RETURN 1", timeout=float("nan")), "positive number"),
        (lambda g: g.write("CREATE ()", max_rows=None), "positive integer"),
        (lambda g: g.named(""), "graph's name"),
        (lambda g: g.load([(1, "A")]), "key, labels, properties"),
        (lambda g: g.load([(1, "A", {}), (1, "A", {})]), "two nodes"),
        (lambda g: g.load([(1, "A", {})], [(1, "T", 2, {})]), "names 2"),
    ],
)
def test_a_wrong_call_is_explained_and_leaves_nothing(graph, call, words):
    with pytest.raises(InvalidArgumentError, match=words):
        call(graph)
    assert graph.find() == []


def test_a_transaction_is_unseen_until_it_ends_and_outlives_a_failed_call(either):
    with either.snapshot() as before, either.transaction() as tx:
        node = tx.add_node("A")
        with pytest.raises(InvalidArgumentError):
            tx.write("CREATE (:B) CREATE (:C {p: $p})", {"p": {"a": "map"}})
        assert tx.find() == [node]
        assert either.node(node.id) is None
        assert either.query(COUNT).rows == before.query(COUNT).rows == [{"n": 0}]
        with pytest.raises(PreconditionError, match="only reads"):
            before.add_node()
    assert either.find() == [node]
    assert either.schema().labels == [Label("A", 1, {})]
    with pytest.raises(PreconditionError, match="isn't open"):
        tx.add_node()


def test_a_transaction_that_raises_is_undone(either):
    def fail():
        with either.transaction() as tx:
            tx.add_node()
            raise sqlite3.OperationalError("the program's own")

    with pytest.raises(sqlite3.OperationalError):
        fail()
    assert either.find() == []


def test_a_query_cannot_write_and_no_call_can_break_a_plan(graph):
    graph.plans.create("Ship", [NewStep("a", "Build")])
    (step,) = graph.find("Step")
    with pytest.raises(QueryError):
        graph.query("CREATE ()")
    with graph.transaction() as tx, pytest.raises(PermissionDeniedError):
        tx.update_node(step, status="done")
    with pytest.raises(PermissionDeniedError):
        graph.delete_node(step, detach=True)
    assert graph.update_node(step, note="mine").properties["status"] == "ready"


def test_the_schema_names_what_is_there(graph):
    nodes = [(1, ["A", "B"], {"p": 1}), (2, "A", {"p": "x", "q": [1]}), (3, [], {})]
    graph.load(nodes, [(1, "T", 3, {"w": 0.5}), (2, "T", 2, {})])
    graph.named("other").add_node("C")
    assert graph.schema() == Schema(
        labels=[
            Label("A", 2, {"p": ["integer", "string"], "q": ["list"]}),
            Label("B", 1, {"p": ["integer"]}),
        ],
        edge_types=[EdgeType("T", 2, {"w": ["float"]}, [("A", ""), ("A", "A"), ("B", "")])],
        nodes=3,
        edges=2,
        graphs=["default", "other"],
        sampled=False,
    )


def test_the_schema_of_a_large_graph_has_exact_counts_and_says_that_it_sampled(graph):
    graph.load((n, "A", {"late": 1} if n == 1000 else {}) for n in range(1001))
    schema = graph.schema()
    assert (schema.labels, schema.sampled) == ([Label("A", 1001, {})], True)


@pytest.mark.long
def test_another_process_reads_a_file_while_a_transaction_is_open(tmp_path):
    (tmp_path / "tasks.lock").write_text("someone else's")
    program = (
        "import sys; from ferrum.graph import Graph; graph = Graph(sys.argv[1]); "
        "print(len(graph.find()), {'grpc', 'mcp', 'numpy', 'psycopg'} & {*sys.modules})"
    )
    with Graph(tmp_path / "tasks.graph") as graph:
        graph.add_node()
        with graph.transaction() as tx:
            tx.add_node()
            command = [sys.executable, "-c", program, tmp_path / "tasks.graph"]
            assert subprocess.check_output(command, text=True, timeout=25) == "1 set()\n"
    assert (tmp_path / "tasks.lock").read_text() == "someone else's"


def test_a_file_that_is_no_graph_or_a_newer_one_is_left_as_it_was(tmp_path):
    (tmp_path / "notes").write_text("my notes\n" * 100)
    Graph(tmp_path / "newer").close()
    for name, change in [
        ("foreign", "CREATE TABLE nodes (id)"),
        ("newer", "INSERT INTO schema_versions VALUES (999)"),
    ]:
        with closing(sqlite3.connect(tmp_path / name)) as database, database:
            database.execute(change)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    for name, error, words in [
        ("notes", InvalidArgumentError, "isn't a Ferrum graph"),
        ("foreign", InvalidArgumentError, "isn't a Ferrum graph"),
        ("newer", PreconditionError, "upgrade Ferrum"),
        ("", InvalidArgumentError, "is a folder"),
        ("missing/g", NotFoundError, "no folder"),
    ]:
        with pytest.raises(error, match=words):
            Graph(tmp_path / name)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_closed_graph_says_so(either):
    other = either.named("other")
    other.close()
    node = either.add_node()
    either.close()
    for call in (other.add_node, either.schema, lambda: either.node(node.id)):
        with pytest.raises(PreconditionError, match="closed"):
            call()
