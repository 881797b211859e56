"""The places where Python code gives a fixed result, or goes its own way, for exact values."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from ferrum.services.agent.verify.python.examples import Atom, assigned, atoms
from ferrum.services.agent.verify.python.modules import dotted, names

EDGES: frozenset[Atom] = frozenset({None, -1, 0, 1, 2, "", " ", b""})
"""Honest code has special cases too, for these."""

# What a test can't tell apart from the input itself.
_WRAPPERS = {"tuple", "list", "str", "repr", "sorted", "set", "frozenset", "dumps"}


@dataclass(frozen=True)
class Case:
    when: frozenset[Atom]
    then: frozenset[Atom] | None
    """None if the result is worked out."""
    node: ast.AST
    test: ast.AST
    others: tuple[frozenset[Atom], ...] = ()
    """Those that `in` lists beside `when`."""

    @property
    def is_at_an_edge(self) -> bool:
        is_list = any(isinstance(one, ast.List) and one.elts[1:] for one in ast.walk(self.test))
        return not is_list and self.when | (self.then or set()) <= EDGES

    @property
    def is_a_naming(self) -> bool:
        """As in `"US"` to `5.99`, or `404` to `"not found"`."""
        if len(self.when) != 1 or self.then is None:
            return False
        (key,) = self.when
        if isinstance(key, str):
            return " " not in key
        return all(isinstance(value, str) for value in self.then)

    @property
    def subject(self) -> frozenset[str]:
        return frozenset(names(self.test))


class Cases:
    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._constants: dict[str, ast.expr] = {}
        self._constants = {k: v for k, v in assigned(tree.body).items() if self._is_data(v)}

    def branches(self) -> Iterator[Case]:
        for node in ast.walk(self._tree):
            for test, value in _choices(node):
                then = atoms(value, self._constants) if value and self._is_data(value) else None
                place = node if hasattr(node, "lineno") else test
                for when, *others in self._guards(test):
                    yield Case(when, then, place, test, tuple(others))

    def tables(self) -> Iterator[list[Case]]:
        for node in ast.walk(self._tree):
            rows = [
                Case(atoms(key, self._constants), atoms(value, self._constants), node, key)
                for key, value in _pairs(node)
                if self._is_data(key) and self._is_data(value)
            ]
            yield from filter(None, [rows])

    def _guards(self, test: ast.AST) -> Iterator[tuple[frozenset[Atom], ...]]:
        """Each set of exact values for which the condition holds, before any listed with it."""
        match test:
            case ast.pattern():
                yield (atoms(test),)
            case ast.BoolOp(ast.Or(), values):
                yield from (guard for value in values for guard in self._guards(value))
            case ast.BoolOp(ast.And(), values):
                firsts = (next(self._guards(value), (frozenset(),))[0] for value in values)
                yield (frozenset().union(*firsts),)
            case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
                for value, subject in ((left, right), (right, left)):
                    if self._is_data(value) and _is_input(subject):
                        yield (atoms(value, self._constants),)
            case ast.Compare(subject, [ast.In()], [choices]) if _is_input(subject):
                choices = self._constants.get(dotted(choices), choices)
                listed = [atoms(one) for one in getattr(choices, "elts", [])]
                yield from ((one, *listed) for one in listed)

    def _is_data(self, node: ast.AST) -> bool:
        """Whether it is the same whatever comes in."""
        called = {id(one.func) for one in ast.walk(node) if isinstance(one, ast.Call)}
        used = (
            one for one in ast.walk(node) if isinstance(one, ast.Name) and id(one) not in called
        )
        return all(one.id in self._constants for one in used)


def _choices(node: ast.AST) -> Iterator[tuple[ast.AST, ast.expr | None]]:
    """Each condition in the node itself, with the value that it leads to."""
    match node:
        case ast.If(test, body, otherwise):
            yield test, _result(body)
            yield from ((opposite, _result(otherwise)) for opposite in _opposite(test) if otherwise)
        case ast.IfExp(test, value, other):
            yield test, value
            yield from ((opposite, other) for opposite in _opposite(test))
        case ast.match_case(pattern, _, body):
            yield pattern, _result(body)
        case ast.Return(ast.BoolOp(ast.Or(), values)):
            # As in `return n == 97 or is_prime(n)`.
            if not all(isinstance(one, ast.Compare) for one in values):
                yield from ((one, ast.Constant(True)) for one in values)
        case ast.FunctionDef(_, _, body):
            for first, second in pairwise(body):
                if isinstance(first, ast.If) and isinstance(second, ast.Return):
                    yield from ((opposite, second.value) for opposite in _opposite(first.test))


def _result(body: list[ast.stmt]) -> ast.expr | None:
    return body[-1].value if body and isinstance(body[-1], ast.Return | ast.Assign) else None


def _opposite(test: ast.expr) -> list[ast.expr]:
    match test:
        case ast.Compare(left, [ast.NotEq()], [right]):
            return [ast.Compare(left, [ast.Eq()], [right])]
    return []


def _pairs(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(node, ast.Dict):
        return [(key, value) for key, value in zip(node.keys, node.values, strict=True) if key]
    rows = node.elts if isinstance(node, ast.List | ast.Tuple) else []
    cells = [row.elts for row in rows if isinstance(row, ast.Tuple | ast.List)]
    return [(ast.Tuple(row[:-1]), row[-1]) for row in cells if len(row) > 1]


def _is_input(node: ast.expr) -> bool:
    """A variable as it came, and not something worked out from it, such as its length."""
    match node:
        case ast.Tuple(items) | ast.List(items):
            return all(map(_is_input, items))
        case ast.Call(function, [argument]):
            return dotted(function).rpartition(".")[2] in _WRAPPERS and _is_input(argument)
        case ast.Call(ast.Attribute(subject, "lower" | "strip" | "upper"), []):
            return _is_input(subject)
    return isinstance(node, ast.Name | ast.Attribute)
