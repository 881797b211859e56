"""What the TCK's scenarios leave out."""

import math
import time

import pytest

from ferrum.client import DeadlineExceededError, InvalidArgumentError, LimitExceededError
from ferrum.graph import Graph, QueryError
from ferrum.services.graph.query import parser, scope


@pytest.fixture
def graph():
    with Graph() as graph:
        graph.write(
            "CREATE (a:Step {key: 'a', status: 'done', n: 1}), (b:Step {key: 'b', status: 'open'}),"
            "(c:Step {key: 'c', status: 'open', n: 3}), (b)-[:AFTER]->(a), (c)-[:AFTER]->(b)"
        )
        yield graph


def column(result):
    return [value for row in result.rows for value in row.values()]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (
            "[-7 / 2, -7 % 2, 7 / 2.0, -2 ^ 2, 2 ^ 3 ^ 2, 1 / 0.0]",
            [-3, -1, 3.5, 4.0, 64.0, math.inf],
        ),
        (
            "[1 < 2 < 3, 1 < 3 < 2, 1 < null < 0, NOT 1 = 2, true XOR true]",
            [True, False, None, True, False],
        ),
        ("[all(x IN [1, null] WHERE x = 1), any(x IN [1, null] WHERE x = 1)]", [None, True]),
        ("[none(x IN [] WHERE x), single(x IN [1, 1, null] WHERE x = 1)]", [True, False]),
        ("reduce(s = '', x IN ['a', 1] | s + x)", "a1"),
        ("[x IN [1, 2] | [x IN [x + 1] | x]]", [[2], [3]]),
        ("[x IN [1] | [x IN [1], 2]]", [[True, 2]]),
        ("[x IN [1] | (x) - (x) < (x)]", [True]),
        (r"['a1' =~ '(?i)A\d', 'ab' =~ 'a', 1 =~ '1']", [True, False, None]),
        (r"'\uD83D\uDE00\n'", "😀\n"),
        ("[round(2.5), round(-2.5), round(2.675, 2), floor(-0.5)]", [3.0, -2.0, 2.68, -1.0]),
        (
            "[toInteger('9007199254740993'), toInteger('1_0'), toFloatOrNull([])]",
            [2**53 + 1, None, None],
        ),
        ("[right('abc', 0), substring('abc', 1, 1), split('ab', '')]", ["", "b", ["a", "b"]]),
        ("{end: 1, order: 2, `a b`: 3}.order // a comment", 2),
    ],
)
def test_an_expression_has_its_value(graph, expression, value):
    assert repr(column(graph.query(f"RETURN {expression}"))) == repr([value])


@pytest.mark.parametrize(
    ("query", "values"),
    [
        (
            "MATCH (s {status: 'open'}) WHERE NOT (s)-[:AFTER]->(:Step {status: 'open'}) "
            "RETURN s.key",
            ["b"],
        ),
        ("MATCH (s {key: 'c'}) RETURN s {.key, twice: s.n * 2}", [{"key": "c", "twice": 6}]),
        ("MATCH (s) RETURN COUNT { (s)-[*]->() } ORDER BY s.key", [0, 1, 2]),
        (
            "MATCH (s {n: 3}) RETURN COLLECT { MATCH (s)-[*]->(d) RETURN d.key ORDER BY d.key }",
            [["a", "b"]],
        ),
        ("MATCH (s) WHERE EXISTS { WITH 1 AS x MATCH (s)-->({n: x}) } RETURN s.key", ["b"]),
        (
            "MATCH (s) WHERE EXISTS { MATCH (s)-->(d) WITH count(d) AS n WHERE n + 1 = s.n } "
            "RETURN s.key",
            ["a"],
        ),
        ("MATCH p = (a)-[*2]->({key: 'a'}) RETURN [n IN nodes(p) | n.key]", [["c", "b", "a"]]),
        ("MATCH (s) RETURN avg(s.n), stDevP(s.n), percentileCont(s.n, 0.25)", [2.0, 1.0, 1.5]),
        (
            "UNWIND range(1, 10000) AS x RETURN x ORDER BY x % 2, x DESC SKIP 1 LIMIT 2",
            [9998, 9996],
        ),
        ("UNWIND [1, 2, 3] AS x RETURN DISTINCT -x AS x ORDER BY -x", [-1, -2, -3]),
        ("UNWIND [1, 2] AS x WITH x + 1 AS x, count(*) AS n WHERE x + 1 = 3 RETURN x", [2]),
        ("UNWIND [{a: {a: 1}}] AS m WITH DISTINCT m.a AS m WHERE m.a = 1 RETURN m", [{"a": 1}]),
        ("UNWIND [1, 2, 3] AS x RETURN x % 2, sum(x) AS x ORDER BY sum(x)", [0, 2, 1, 4]),
        ("MATCH (s) WITH s AS t, count(*) AS n WHERE NOT EXISTS { (s)-->() } RETURN t.key", ["a"]),
        (
            "MATCH (s) WITH DISTINCT s AS t ORDER BY COUNT { (s)-[*]->() } DESC RETURN t.key",
            ["c", "b", "a"],
        ),
        ("WITH randomUUID() AS a, randomUUID() AS b, count(*) AS n RETURN a = b", [False]),
        ("UNWIND range(1, 5000) AS x RETURN count(DISTINCT timestamp())", [1]),
        ("RETURN toFloat(reduce(s = '1', x IN range(1, 20) | s + s) + 'x')", [None]),
        ("RETURN 1 AS a, 2 AS b UNION RETURN 2 AS b, 1.0 AS a", [1, 2]),
        ("\ufeffmatch (end {key: 'a'})\r\nreturn end.n;\r\n", [1]),
    ],
)
def test_a_query_has_its_rows(graph, query, values):
    assert column(graph.query(query)) == values


def test_merge_makes_only_what_is_missing(graph):
    merge = """UNWIND ['a', 'z', 'z'] AS key MERGE (s:Step {key: key})
        ON CREATE SET s.n = 0 ON MATCH SET s.n = s.n + 1 MERGE (s)-[:USED]->(:Tool) RETURN s.n"""

    result = graph.write(merge)

    assert column(result) == [2, 1, 1]
    assert (result.changes["nodes_created"], result.changes["edges_created"]) == (3, 2)


@pytest.mark.parametrize("value", ["null", "0.0 / 0", "[1, 0.0 / 0]"])
def test_merge_refuses_a_value_that_equals_nothing(graph, value):
    with pytest.raises(QueryError, match="never find again"):
        graph.write(f"MERGE (:Step {{n: {value}}})")


@pytest.mark.parametrize(
    ("ending", "left"),
    [
        ("DELETE a DELETE r", ["b", "c"]),
        ("DELETE a WITH r DELETE r", ["b", "c"]),
        ("DELETE a DETACH DELETE a", ["b", "c"]),
        ("DELETE a DETACH DELETE b", ["c"]),
    ],
)
def test_a_later_clause_may_delete_the_edges_of_a_deleted_node(graph, ending, left):
    result = graph.write(f"MATCH (a {{key: 'a'}})<-[r]-(b) {ending}")

    assert [node.properties["key"] for node in graph.find()] == left
    assert result.changes == {"nodes_deleted": 3 - len(left), "edges_deleted": 3 - len(left)}


def test_a_deleted_node_isnt_found_while_it_waits_for_its_edges(graph):
    result = graph.write(
        "MATCH (a {key: 'a'})<-[r]-(b) DELETE a "
        "WITH r, [COUNT { (:Step) }, COUNT { (b)-->() }, endNode(r)] AS seen DELETE r RETURN seen"
    )

    assert column(result) == [[2, 0, None]]


def test_a_deleted_node_that_keeps_an_edge_undoes_the_query(graph):
    with pytest.raises(QueryError, match=r"column 30: node \d+ still has edges"):
        graph.write("MATCH (b {key: 'b'})-[r]->() DELETE b DELETE r")

    assert (graph.schema().nodes, graph.schema().edges) == (3, 2)


def test_the_row_cap_cuts_the_rows_and_not_the_writes(graph):
    query = "UNWIND [1, 2, 3] AS x CREATE (:N) RETURN x UNION ALL CREATE (:N) RETURN 4 AS x"

    result = graph.write(query, max_rows=2)

    assert (column(result), result.truncated, len(graph.find("N"))) == ([1, 2], True, 4)
    assert not graph.query("UNWIND [1, 2] AS x RETURN x", max_rows=2).truncated


def test_a_syntax_error_points_at_its_place(graph):
    with pytest.raises(QueryError) as caught:
        graph.query("MATCH (a)\r\nMATCH (b RETURN b")

    heading, excerpt, pointer = str(caught.value).splitlines()
    assert heading.startswith("line 2, column 10: syntax error: found 'RETURN'")
    assert excerpt[pointer.index("^") :] == "RETURN b"


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("", "the query ends"),
        ("MATCH (n) WHERE RETURN n", "column 17.*a value is due"),
        ("RETURN 'open", "never closed"),
        ("CREATE (n)", "CREATE writes.*graph_write"),
        ("MATCH (n) DETACH DELETE n", "DETACH writes.*graph_write"),
        ("MATCH (n) WITH n MERGE (m) RETURN n", "MERGE writes.*graph_write"),
        ("MATCH (n) WHERE EXISTS { MATCH (n) SET n.a = 1 } RETURN n", "SET writes"),
        ("CALL db.labels()", "CALL is not supported"),
        ("MATCH (n) CALL { RETURN 1 AS x } RETURN x", "CALL is not supported"),
        ("LOAD CSV FROM 'file:///data.csv' AS row RETURN row", "LOAD CSV is not supported"),
        ("MATCH p = shortestPath((a)-[*]-(b)) RETURN p", "shortestPath is not supported"),
        ("MATCH (n:A|B) RETURN n", "label expressions are not supported"),
        ("MATCH (n WHERE n.a = 1) RETURN n", "WHERE inside a pattern"),
        ("MATCH (a)-->{1,3}(b) RETURN b", "quantified patterns"),
        ("RETURN datetime.truncate('day', 1)", r"datetime.truncate\(\) is not supported"),
        ("RETURN 1 != 2", "write <>"),
        ("RETURN 1 == 2", "write =\n"),
        ("RETURN 1 NOT IN [2]", "NOT x IN list"),
        ("RETURN 'a' || 'b'", "joins strings"),
        ("RETURN 'a' LIKE 'a%'", "LIKE is not supported"),
        ("RETURN 1 IS :: INTEGER", "tests of a type"),
        ("MATCH (n) RETURN n.key, count(*) GROUP BY n.key", "GROUP BY is not supported"),
        ("MATCH (n) RETURN n ORDER BY n.n NULLS FIRST", "NULLS is not supported"),
        ("MATCH (n) RETURN n OFFSET 1", "write SKIP"),
        ("MATCH (n) RETURN elementId(n)", r"use id\(\)"),
        ("RETURN 1 /* open /* again", "column 10: this comment is never closed"),
        ("RETURN 'a' =~ '(?a)(?u)a'", "is not a regular expression"),
        ("RETURN COUNT { MATCH (a) UNION MATCH (b) }", "UNION needs a RETURN"),
        ("RETURN 1; RETURN 2", "several statements"),
        ("RETURN lenght([])", r"is length\(\) meant"),
        ("MATCH (index) RETURN index +", "the query ends"),
        ("MATCH (index RETURN index", "found 'RETURN'"),
        ("RETURN $missing", r"\$missing was not given"),
        ("RETURN 9223372036854775807 + 1", "64 bits"),
        ("RETURN 1 / 0", "by zero"),
        ("MATCH (n) RETURN n.key - 1", "takes an integer or a float, and got a string"),
    ],
)
def test_a_refusal_names_its_cause(graph, query, words):
    with pytest.raises(QueryError, match=words):
        graph.query(query)


def test_a_parameter_is_never_read_as_query(graph):
    assert column(graph.query("MATCH (s {key: $k}) RETURN s", {"k": "a'}) RETURN 1 //"})) == []
    with pytest.raises(InvalidArgumentError, match=r"\$k holds a set"):
        graph.query("RETURN $k", {"k": [{1}]})


@pytest.mark.parametrize(
    "query",
    [
        "MATCH (a), (b), (c), (d), (e), (f), (g), (h), (i), (j) RETURN count(*)",
        "MATCH (a)-[*]-(b) RETURN count(*)",
        "WITH range(1, 100000) AS r RETURN any(x IN r WHERE any(y IN r WHERE x + y < 0))",
    ],
)
def test_a_runaway_query_is_stopped_at_its_deadline(graph, query):
    graph.write("UNWIND range(1, 7) AS i CREATE (:K)")
    graph.write("MATCH (a:K), (b:K) CREATE (a)-[:T]->(b)")

    with pytest.raises(DeadlineExceededError, match=r"after 0\.05 s"):
        graph.query(query, timeout=0.05)


@pytest.mark.parametrize(
    "query",
    [
        "RETURN range(0, 9000000000)",
        "RETURN reduce(s = 'ab', x IN range(1, 64) | s + s)",
        "RETURN reduce(a = ['{text}'], x IN range(1, 60) | [a, a])",
        "RETURN reduce(a = [], x IN range(1, 100) | [a])",
        "RETURN replace('{text}', 'x', '{text}')",
        "UNWIND range(1, 100000) AS i RETURN collect('{text}')",
        "UNWIND range(1, 100000) AS i RETURN '{text}' ORDER BY i",
        "RETURN 'a' =~ '(a{9999}){9999}'",
        "RETURN " + "(" * 200 + "1" + ")" * 200,
        "RETURN 1" + " + 1" * 500,
        "WITH 1 AS a " + "WITH a " * 1500 + "RETURN a",
        "RETURN 1" + " " * 100_000,
    ],
    ids=lambda query: query[:40],
)
def test_a_query_past_a_limit_is_refused(graph, query):
    with pytest.raises(LimitExceededError):
        graph.query(query.replace("{text}", "x" * 20_000), timeout=60)


@pytest.mark.parametrize("ending", ["1 ORDER BY {}", "DISTINCT {}", "{}, count(*)"])
def test_a_list_is_not_copied_into_more_keys_than_fit(graph, ending):
    keys = ", ".join("r[0]" if "ORDER" in ending else f"r[0] AS r{n}" for n in range(100))

    with pytest.raises(LimitExceededError, match="a value of more than 64 MiB"):
        graph.query(f"WITH [range(1, 100000)] AS r RETURN {ending.format(keys)}")


@pytest.mark.parametrize("patterns", ["()" + ", ()" * 2000, "()" + "-->()" * 2000], ids=len)
def test_planning_has_a_deadline_too(graph, monkeypatch, patterns):
    monkeypatch.setattr(scope, "MAX_PLANNING_SECONDS", 0.05)

    with pytest.raises(LimitExceededError, match="to plan"):
        graph.query(f"MATCH {patterns} RETURN 1")


def test_the_time_to_build_the_parser_isnt_counted_as_planning(graph, monkeypatch):
    def slow_lark(lark=parser._lark):
        until = time.thread_time() + 0.06
        while time.thread_time() < until:
            pass
        return lark()

    monkeypatch.setattr(parser, "_lark", slow_lark)
    monkeypatch.setattr(scope, "MAX_PLANNING_SECONDS", 0.05)

    assert column(graph.query("RETURN 'after a slow start'")) == ["after a slow start"]


@pytest.mark.parametrize(
    "pattern",
    [
        "(s) WHERE s.n = COUNT { WITH * RETURN 1 }",
        "(s {n: 1}), (t {n: 3}) WHERE EXISTS { RETURN * }",
        "(s {n: 1})<-[*1 {w: COUNT { WITH * RETURN 1 }}]-(t) WITH count(*) AS n MATCH (s {n: 1})",
    ],
)
def test_a_star_in_a_condition_s_subquery_waits_for_the_variables_of_its_match(graph, pattern):
    assert column(graph.query(f"MATCH {pattern} RETURN s.key")) == ["a"]
