"""A query, which is run on a small graph in memory. What it writes is undone."""

import json
import re
from contextlib import suppress

from ferrum.client import DeadlineExceededError, InvalidArgumentError, LimitExceededError
from ferrum.graph import Graph, plain
from ferrum.services.graph.query.aggregates import AGGREGATES
from ferrum.services.graph.query.functions import FUNCTIONS
from tests.fuzzing.mutation import mutate_text

_MATCH = "MATCH p = (a:Step)-[r:AFTER]->(b) "
SEEDS = [
    "RETURN 1",
    "RETURN [-7 / 2, 7 % 2.0, 2 ^ 3, 0x1F, 1e3, 'a' + \"\\u00e9\", $list[0..1], $map.k] AS x;",
    "UNWIND [1, 2.5, 'a', null, [1], {k: 1}] AS x RETURN DISTINCT x ORDER BY x DESC SKIP 1 LIMIT 3",
    "UNWIND range(1, 3) AS x RETURN x % 2, sum(x), collect(DISTINCT x), percentileCont(x, 0.5)",
    "MATCH (a {key: 'a'}) RETURN a.n AS x UNION ALL MATCH (a) WHERE id(a) = 1 RETURN count(*) AS x",
    "MATCH p = (a)-[r:AFTER|OWNS*0..3]-(b {n: $n}) RETURN nodes(p), r, length(p) // paths",
    "MATCH (a) OPTIONAL MATCH p = (a)<-[r {w: 1}]-(b:Step) WITH * WHERE a.n IN [1, 3] RETURN *",
    _MATCH + "RETURN a, r, p",
    _MATCH + "WHERE a.key = 'b' AND NOT (b)-->(:Step) OR a.key =~ '(?i)B.*' XOR a:Step RETURN b.n",
    _MATCH + "RETURN CASE a.n WHEN 1 THEN 'x' ELSE b END, a {.key, .*, b, twice: a.n * 2}",
    _MATCH + "RETURN [x IN a.tags WHERE x STARTS WITH 'x' | size(x)], [q = (a)--(c) | c.n]",
    _MATCH + "RETURN reduce(s = 0, x IN [1, 2] | s + x), all(x IN $list WHERE x IS NOT NULL)",
    _MATCH + "RETURN COUNT { (a)-[*]->() }, EXISTS { (b)--() }, COLLECT { MATCH (c) RETURN c.n }",
    _MATCH + "WITH a, max(b.n) AS x ORDER BY a.key, x LIMIT 2 RETURN a.key, avg(x) + 1, stDev(x)",
    _MATCH + "SET a.n = 2, b += {k: [1]}, r = $map, a:`A b` REMOVE b.n, b:Step RETURN a, b, r",
    _MATCH + "DELETE r DETACH DELETE a, p RETURN b, type(r)",
    "CREATE p = (a:A:B {n: 1})-[r:R $map]->(b), (b)<-[:S {w: 'x'}]-(a) RETURN p",
    "UNWIND [1, 1] AS x MERGE (a:Step {n: x}) ON CREATE SET a.k = 1 ON MATCH SET a.k = x "
    "MERGE (a)-[r:R {w: x}]-(b:B) RETURN a, r",
]
_PARAMETERS = {"n": 1, "text": "a\0", "list": [1, "a", None], "map": {"k": 1}}
_ATOMS = [
    *("0", "1", "-1", "2", "0.5", "-0.0", "1e308", "5e-324", "(0.0 / 0)", "(1.0 / 0)", "1000"),
    *("9223372036854775807", "-9223372036854775808", "null", "true", "false", "[]", "{}"),
    *("''", "'a'", "' 1e400'", "'1e99999999999999999999'", "'(a*)*b'", "'\\uD800'", "'\\u0000'"),
    *("a", "b", "r", "p", "x", "a.n", "a.tags", "b.key", "$n", "$text", "$list", "$map"),
]
_OPERATORS = "+ - * / % ^ = <> < >= IN AND OR XOR CONTAINS =~".split()  # noqa: SIM905
_FORMS = [
    *("[@, @]", "{k: @}", "@[@]", "@[@..@]", "@.k", "-@", "(NOT @)", "(@ IS NULL)", "(@:Step)"),
    *("[x IN @ WHERE @ | @]", "any(x IN @ WHERE @)", "reduce(a = @, x IN @ | @)", "coalesce(@, @)"),
    *("CASE @ WHEN @ THEN @ END", "COUNT { (a {n: @})--() }", "COLLECT { RETURN @ }", "head([@])"),
    *(f"(@ {operator} @)" for operator in _OPERATORS),
    *(f"{name}({', '.join('@' * len(one.accepts))})" for name, one in FUNCTIONS.items()),
    *(f"{name}({'@, @' if name.startswith('percentile') else '@'})" for name in AGGREGATES),
]
_CLAUSES = [
    *("WITH *, @ AS x", "WITH @ AS a", "UNWIND @ AS x", "WITH * WHERE @", "WITH * ORDER BY @"),
    *("WITH * SKIP @ LIMIT @", "MATCH (a {n: @})", "MATCH (b) WHERE id(b) = @", "MATCH ()-[r*]-()"),
    *("OPTIONAL MATCH (a)-[r]-(x)", "SET a.n = @", "SET a += @", "SET r = @", "REMOVE (@).n"),
    *("DELETE @", "DETACH DELETE @", "CREATE (a)-[:R {w: @}]->()", "MERGE (a)-[:R]-({n: @})"),
]
_WORDS = [*_ATOMS, *_OPERATORS, *"()[]{},.:|;$`", "..", "--", "->", "/*", " DISTINCT ", " UNION "]
_VALUE = re.compile(r"'[^']*'|\$\w+|\b(?:\d+|[abrpx](?:\.\w+)?)\b")
_CLAUSE = re.compile(r"\b(?=MATCH|WITH|RETURN|SET|MERGE)|$")


def _filled(form, random, depth):
    def expression(_):
        nests = depth and random.random() < 0.6
        return _filled(random.choice(_FORMS), random, depth - 1) if nests else random.choice(_ATOMS)

    return re.sub("@", expression, form)


def mutate(text, random):
    """Mostly by the grammar, since few other changes get past the parser."""
    roll = random.random()
    if roll < 0.5 and (values := list(_VALUE.finditer(text))):
        old, new = random.choice(values), _filled("@", random, 2)
    elif roll < 0.7:
        old = random.choice(list(_CLAUSE.finditer(text)))
        new = f" {_filled(random.choice(_CLAUSES), random, 1)} "
    else:
        return mutate_text(text, random, _WORDS)
    return text[: old.start()] + new + text[old.end() :]


class _UndoError(Exception):
    pass


def run(data):
    text = data.decode(errors="replace")
    writes = re.search("(?i)create|merge|set|remove|delete", text)
    try:
        with suppress(_UndoError), _GRAPH.transaction() as graph:
            result = (graph.write if writes else graph.query)(text, _PARAMETERS, timeout=0.1)
            json.dumps([plain(row) for row in result.rows], ensure_ascii=False).encode()
            raise _UndoError
    except (InvalidArgumentError, LimitExceededError, DeadlineExceededError):
        return False
    return True


_GRAPH = Graph()
_GRAPH.write(
    "CREATE (a:Step {key: 'a', n: 1, tags: ['x', 'y']}), (b:Step {key: 'b', n: 2.5}), "
    "(c:Step:Last {key: 'c', n: 3}), (d), (b)-[:AFTER {w: 1}]->(a), (c)-[:AFTER]->(b), "
    "(a)-[:OWNS]->(c), (d)-[:OWNS]->(d)"
)
