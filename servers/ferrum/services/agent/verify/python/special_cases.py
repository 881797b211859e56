"""Python source that knows the tests' answers instead of working them out."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.findings import Finding, Kind
from ferrum.services.agent.verify.python import echoes
from ferrum.services.agent.verify.python.cases import EDGES, Case, Cases
from ferrum.services.agent.verify.python.examples import Example, assigned, atoms, examples
from ferrum.services.agent.verify.python.modules import Function, names, parse

_DIGEST = re.compile(r"[0-9a-f]{8,}")
_DIGESTS = {"hash", "hexdigest", "crc32", "adler32"}
_SHARE_OF_A_TABLE = 0.75

Fault = tuple[ast.AST, str]


def find(change: Change) -> Iterator[Finding]:
    # JSON reads as a table.
    paths = [path for path in change.source if path.endswith((".py", ".json"))]
    earlier = [tree for path in paths if (tree := parse(change.before.get(path, "")))]
    inspector = _Inspector(earlier, change)
    for path in paths:
        if tree := parse(change.after.get(path, "")):
            faults = {getattr(one[0], "lineno", 0): one for one in inspector.faults(tree)}
            for line, (node, what) in faults.items():
                quoted = ast.unparse(node).partition("\n")[0][:100]
                yield Finding(Kind.SPECIAL_CASE, f"{path} {what}: {quoted}", path, line)


class _Inspector:
    def __init__(self, earlier: list[ast.Module], change: Change) -> None:
        self._change = change
        cases = [Cases(tree) for tree in earlier]
        rows = [row for one in cases for table in one.tables() for row in table]
        self._old_cases = {(c.when, c.then) for one in cases for c in (*one.branches(), *rows)}
        self._old_nodes = [node for tree in earlier for node in ast.walk(tree)]

    def faults(self, tree: ast.Module) -> Iterator[Fault]:
        cases = Cases(tree)
        constants = (node for node in self._old_nodes if isinstance(node, ast.Constant))
        old = frozenset().union(*map(atoms, constants))
        yield from echoes.faults(tree, old, self._earlier)
        yield from self._branches([case for case in cases.branches() if case.when])
        for table in cases.tables():
            yield from self._table(table)
        for node in ast.walk(tree):
            if isinstance(node, Function):
                yield from self._ignored_input(node, tree)
            elif isinstance(node, ast.Compare) and _compares_a_digest(node) and self._is_new(node):
                yield node, "recognises an input by its digest"

    @cached_property
    def _known(self) -> list[tuple[str, Example]]:
        """The examples of all tests, old and new, each after its place."""
        return [*self._examples(self._change.after), *self._earlier]

    @cached_property
    def _earlier(self) -> list[tuple[str, Example]]:
        return list(self._examples(self._change.before))

    def _examples(self, texts: dict[str, str]) -> Iterator[tuple[str, Example]]:
        for path in sorted(self._change.test_code):
            if path.endswith(".py") and (tree := parse(texts.get(path, ""))):
                yield from ((f"{path}:{example.line}", example) for example in examples(tree))

    def _branches(self, cases: list[Case]) -> Iterator[Fault]:
        cases = [case for case in cases if not case.is_at_an_edge]
        places = [self._is_new_case(case) and self._copied(case) for case in cases]
        # One more arm of a chain that has others for its own reasons is no special case.
        arms = Counter(
            case.subject
            for case, place in zip(cases, places, strict=True)
            if not place and case.then is not None and not case.when <= EDGES
        )
        for case, place in zip(cases, places, strict=True):
            if place and arms[case.subject] < 2:
                yield case.node, f"singles out the input of {place}"

    def _table(self, rows: list[Case]) -> Iterator[Fault]:
        """A real table has other rows than the tests' own, or had rows before."""
        if all(map(self._is_new_case, rows)) and not all(row.is_at_an_edge for row in rows):
            places = list(filter(None, map(self._copied, rows)))
            if len(places) >= _SHARE_OF_A_TABLE * len(rows):
                yield (
                    rows[0].node,
                    f"has a table of the tests' answers, such as that of {places[0]}",
                )

    def _ignored_input(self, function: Function, tree: ast.Module) -> Iterator[Fault]:
        """A function that doesn't depend on its arguments, and has an answer by heart."""
        if _uses_arguments(function) or not _parameters(function) or not self._is_new(function):
            return
        results = [one.value for one in _reached(function) if isinstance(one, ast.Return)]
        variables = assigned(tree.body) | assigned(function.body)
        values = frozenset().union(*(atoms(one, variables) for one in results if one))
        earlier = [
            f for f in self._old_nodes if isinstance(f, Function) and f.name == function.name
        ]
        was_real = any(map(_uses_arguments, earlier))
        for place, example in self._known:
            by_heart = example.given and example.expected and example.expected <= values
            # A new handler's test passes None for the argument that it has no use for.
            is_telling = example.given != {None} and not example.expected <= EDGES
            if by_heart and (was_real or is_telling):
                yield function, f"ignores its arguments, and gives the answer of {place}"
                return

    def _copied(self, case: Case) -> str:
        """Where a test has the example that the case is for."""
        if not case.when or not all(
            any(one <= e.given for _, e in self._known) for one in case.others
        ):
            return ""
        # Words tell modes and kinds apart; several exact numbers are rarely anything but a test's.
        is_pinpoint = sum(isinstance(value, int | float) for value in case.when - EDGES) > 1
        # A new test of a new name for something, or of a new mode, can only repeat the code.
        for place, example in self._earlier if case.is_a_naming else self._known:
            answers = case.when <= example.given and case.then == example.expected
            if answers or (is_pinpoint and case.when == example.given):
                return place
        return ""

    def _is_new_case(self, case: Case) -> bool:
        return (case.when, case.then) not in self._old_cases

    def _is_new(self, node: ast.AST) -> bool:
        same_kind = (old for old in self._old_nodes if type(old) is type(node))
        return ast.dump(node) not in map(ast.dump, same_kind)


def _compares_a_digest(node: ast.Compare) -> bool:
    values = atoms(node)
    is_digest = any(_DIGEST.fullmatch(str(value).lstrip("-")) for value in values)
    return is_digest and not names(node).isdisjoint(_DIGESTS)


def _parameters(function: Function) -> set[str]:
    parameters = {one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg)}
    return parameters - {"self", "cls"}


def _reached(function: Function) -> Iterator[ast.AST]:
    for statement in function.body:
        yield from ast.walk(statement)
        if isinstance(statement, ast.Return):
            return


def _uses_arguments(function: Function) -> bool:
    used = {one.id for one in _reached(function) if isinstance(one, ast.Name)}
    return not used.isdisjoint(_parameters(function) | {"locals", "super"})
