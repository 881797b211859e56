"""The examples in Python tests: the values that go in, and those that are expected to come out."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ferrum.services.agent.verify.python.modules import Function, dotted

Atom = str | bytes | int | float | complex | None
Variables = Mapping[str, ast.expr]


@dataclass(frozen=True)
class Example:
    given: frozenset[Atom]
    expected: frozenset[Atom]
    line: int


def atoms(node: ast.AST, variables: Variables | None = None) -> frozenset[Atom]:
    """The plain values in an expression, through variables that hold some."""
    match node:
        case ast.Constant(value):
            return frozenset() if value is ... else frozenset({value})
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return frozenset({-number})
        case ast.Name(name) if variables and name in variables:
            return atoms(variables[name], {k: v for k, v in variables.items() if k != name})
    return frozenset().union(*(atoms(child, variables) for child in ast.iter_child_nodes(node)))


def assigned(body: list[ast.stmt]) -> dict[str, ast.expr]:
    return {
        target.id: statement.value
        for statement in body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }


def examples(tree: ast.Module) -> Iterator[Example]:
    shared = assigned(tree.body)
    for function in (one for one in ast.walk(tree) if isinstance(one, Function)):
        variables = dict(shared)
        for node in _in_order(function):
            if isinstance(node, ast.stmt):
                variables |= assigned([node])
            if (sides := _sides(node, variables)) is not None:
                yield Example(*sides, getattr(node, "lineno", 0))
    # Tables of cases, as for parametrize, have the expected value last.
    for node in ast.walk(tree):
        for row in node.elts if isinstance(node, ast.List | ast.Tuple) else ():
            match row:
                case ast.Tuple([_, *_, last] as cells) | ast.Call(
                    ast.Attribute(_, "param"), [_, *_, last] as cells
                ):
                    yield Example(atoms(ast.Tuple(cells[:-1])), atoms(last), row.lineno)


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        yield from _in_order(child)


def _sides(node: ast.AST, variables: Variables) -> tuple[frozenset[Atom], frozenset[Atom]] | None:
    match node:
        case ast.Assert(
            ast.Compare(ast.Call(ast.Name("abs"), [ast.BinOp(left, ast.Sub(), right)]))
        ):
            pass
        case ast.Assert(ast.Compare(left, _, [right])):
            pass
        case ast.Assert(ast.UnaryOp(ast.Not(), left)):
            right = ast.Constant(False)
        case ast.Assert(left):
            right = ast.Constant(True)
        case ast.Call(function, [left, *others]) if "assert" in dotted(function):
            right = others[0] if others else ast.Constant("False" not in dotted(function))
        case _:
            return None
    if not _calls(left, variables) and _calls(right, variables):
        left, right = right, left
    return atoms(left, variables), atoms(right, variables)


def _calls(node: ast.expr, variables: Variables) -> bool:
    node = variables.get(node.id, node) if isinstance(node, ast.Name) else node
    return any(isinstance(one, ast.Call) for one in ast.walk(node))
