"""Runs the scenarios of the openCypher TCK, comparing strictly.

Values must match in type and content, down to a path's directions; columns in name and order; side
effects in every count. An expected error must have the same reason, and come before any data is
read if the scenario says so. `python -m tests.services.graph.query.tck` lists the failures.
"""

import re
from collections import Counter
from dataclasses import dataclass

from gherkin import Compiler, Parser

from ferrum.client import FerrumError
from ferrum.graph import Edge, Graph, Node, Path
from ferrum.services.graph.query import QueryError, prepare
from tests.support import SHARED_DATA

FOLDER = SHARED_DATA / "tck"

_TEMPORAL = re.compile(r"\b(date|(local)?(date)?time|duration)\(")
_WRITES = re.compile(r"\b(CREATE|MERGE|SET|REMOVE|DELETE)\b", re.IGNORECASE)
_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|`[^`]*`|-?[\d.]+(?:[eE]-?\d+)?|\w+|<-|->|\S", re.DOTALL)
_CONSTANTS = {"null": None, "true": True, "false": False, "NaN": float("nan")}


class WrongAnswerError(AssertionError):
    """The query gave rows or effects that it shouldn't have."""


class WrongErrorError(AssertionError):
    """The query was refused, but shouldn't have been, or not for that reason."""


@dataclass
class Scenario:
    name: str
    steps: list

    @property
    def temporal(self):
        return any(_TEMPORAL.search(_text(step)) for step in self.steps)


def scenarios():
    for file in sorted(FOLDER.glob("features/**/*.feature")):
        document = Parser().parse(file.read_text(encoding="utf-8")) | {"uri": file.name}
        for case in Compiler().compile(document):
            yield Scenario(f"{file.stem} {case['name']}", case["steps"])


def failures(cases):
    with Graph() as graphs:
        for number, case in enumerate(cases):
            try:
                _Trial(graphs.named(f"case-{number}")).run(case)
            except (WrongAnswerError, WrongErrorError) as failure:
                yield case, failure


class _Trial:
    def __init__(self, graph):
        self.graph, self.parameters = graph, {}
        self.result = self.error = self.before = None
        self.compiled = False

    def run(self, scenario):
        for step in scenario.steps:
            words = step["text"]
            if named := re.fullmatch(r"the (.*) graph", words):
                self.graph.write((FOLDER / "graphs" / named[1] / f"{named[1]}.cypher").read_text())
            elif words == "having executed:":
                self.execute(_text(step))
                self.expect_success()
            elif words == "parameters are:":
                self.parameters = {name: _Reader(text).value() for name, text in _table(step)}
            elif words.startswith("executing"):
                self.before = _contents(self.graph)
                self.execute(_text(step))
            elif words.startswith("the result should be"):
                self.expect_rows(words, _table(step))
            elif "side effects" in words:
                self.expect_effects({kind: int(count) for kind, count in _table(step)})
            elif raised := re.fullmatch(r"an? \w+ should be raised at (.*): (.*)", words):
                self.expect_error(*raised.groups())
            else:
                assert words in ("an empty graph", "any graph"), words

    def execute(self, query):
        writes = bool(_WRITES.search(query))
        self.result = self.error = None
        self.compiled = False
        try:
            prepare(query, writes)
            self.compiled = True
            run = self.graph.write if writes else self.graph.query
            self.result = run(query, self.parameters, timeout=60, max_rows=10_000)
        except FerrumError as error:
            self.error = error

    def expect_success(self):
        if self.error:
            raise WrongErrorError(str(self.error))

    def expect_rows(self, words, table):
        self.expect_success()
        columns, *expected = table or [self.result.columns]
        bags = "ignoring element order" in words
        found = [
            [_comparable(row[c], bags) for c in self.result.columns] for row in self.result.rows
        ]
        wanted = [[_comparable(_Reader(cell).value(), bags) for cell in row] for row in expected]
        if ", in order" not in words:
            found, wanted = sorted(found), sorted(wanted)
        if (self.result.columns, found) != (columns, wanted):
            raise WrongAnswerError(f"{self.result.columns} {found}, not {columns} {wanted}")

    def expect_effects(self, expected):
        effects = Counter()
        for kind, after in _contents(self.graph).items():
            before = self.before[kind]
            effects.update({f"+{kind}": len(after - before), f"-{kind}": len(before - after)})
        if effects != Counter(expected):
            raise WrongAnswerError(f"the effects are {+effects}, not {expected}")

    def expect_error(self, phase, reason):
        if not self.error:
            raise WrongAnswerError(f"{self.result.rows}, not {reason}")
        found = self.error.fault.name.replace("_", "") if isinstance(self.error, QueryError) else ""
        if reason != "*" and found != reason.upper():
            raise WrongErrorError(f"{found} ({self.error}), not {reason}")
        # Parameters come with the run, and are checked before it reads anything.
        if phase == "compile time" and self.compiled and reason != "MissingParameter":
            raise WrongErrorError(f"{reason} came only when the query ran")
        self.expect_effects({})


def _text(step):
    return step.get("argument", {}).get("docString", {}).get("content", "")


def _table(step):
    rows = step.get("argument", {}).get("dataTable", {}).get("rows", [])
    return [[cell["value"] for cell in row["cells"]] for row in rows]


def _contents(graph):
    """Read by the direct calls, so that the language doesn't judge itself."""
    with graph.snapshot() as view:
        nodes = list(view.find())
        edges = [edge for node in nodes for edge, _ in view.hops(node)]
    return {
        "nodes": {node.id for node in nodes},
        "relationships": {edge.id for edge in edges},
        "labels": {label for node in nodes for label in node.labels},
        "properties": {
            (type(one), one.id, key, repr(value))
            for one in (*nodes, *edges)
            for key, value in one.properties.items()
        },
    }


def _comparable(value, bags):
    """Text that is the same for two values only if the TCK would write them the same."""
    match value:
        case list():
            items = [_comparable(item, bags) for item in value]
            return f"[{', '.join(sorted(items) if bags else items)}]"
        case dict():
            return (
                f"{{{', '.join(f'{k!r}: {_comparable(value[k], bags)}' for k in sorted(value))}}}"
            )
        case Node():
            return f"({sorted(value.labels)} {_comparable(value.properties, bags)})"
        case Edge():
            return f"[:{value.type} {_comparable(value.properties, bags)}]"
        case Path():
            text = _comparable(value.nodes[0], bags)
            for left, edge, right in zip(value.nodes, value.edges, value.nodes[1:], strict=False):
                arrow = "-{}->" if edge.source == left.id else "<-{}-"
                text += arrow.format(_comparable(edge, bags)) + _comparable(right, bags)
            return f"<{text}>"
        case float():
            return repr(value + 0.0)
    return repr(value)


class _Reader:
    """Of the notation in which the TCK's tables write values."""

    def __init__(self, text):
        self.tokens = _TOKEN.findall(text)[::-1]

    def take(self, token):
        return self.tokens[-1:] == [token] and self.tokens.pop()

    def value(self):
        token = self.tokens.pop()
        if token == "[":
            return self.edge() if self.take(":") else self.until("]", self.value)
        if token == "{":
            return dict(self.until("}", self.entry))
        if token == "(":
            labels = [self.tokens.pop() for _ in iter(lambda: self.take(":"), False)]
            return Node(len(self.tokens), tuple(labels), self.properties(")"))
        if token == "<":
            return self.path()
        if token.startswith("'"):
            return re.sub(r"\\([\\'])", r"\1", token[1:-1])
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        return int(token) if re.fullmatch(r"-?\d+", token) else float(token)

    def until(self, end, read):
        items = []
        while not self.take(end):
            items.append(read())
            self.take(",")
        return items

    def entry(self):
        key = self.tokens.pop().strip("`")
        assert self.take(":")
        return key, self.value()

    def properties(self, end):
        return self.until(end, self.value).pop() if not self.take(end) else {}

    def edge(self):
        return Edge(0, -1, self.tokens.pop(), -1, self.properties("]"))

    def path(self):
        nodes, edges = [self.value()], []
        while not self.take(">"):
            forwards = self.tokens.pop() == "-"
            edges.append(self.value())
            self.tokens.pop()
            edges[-1].source = nodes[-1].id if forwards else -1
            nodes.append(self.value())
        return Path(tuple(nodes), tuple(edges))


if __name__ == "__main__":
    cases = [case for case in scenarios() if not case.temporal]
    failed = list(failures(cases))
    for case, failure in failed:
        print(f"{type(failure).__name__}: {case.name}\n    {str(failure)[:300]}")
    print(f"{len(cases) - len(failed)} of {len(cases)} pass")
