"""Python source as trees, and as definitions that can be compared."""

import ast
import operator
import warnings
from collections.abc import Iterator
from functools import lru_cache

Function = ast.FunctionDef | ast.AsyncFunctionDef

_SUMS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


@lru_cache(512)
def parse(text: str) -> ast.Module | None:
    """Without docstrings or annotations, and with sums of constants worked out. Don't change it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree: ast.Module = _Essentials().visit(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree


def definitions(text: str) -> dict[str, str]:
    """The code of each function, method and variable by its name; of all else, under ""."""
    if (tree := parse(text)) is None:
        return {"": text}
    found: dict[str, str] = {}
    for name, node in _definitions(tree.body, ""):
        found[name] = found.get(name, "") + ast.unparse(node) + "\n"
    return found


def names(node: ast.AST) -> set[str]:
    """Every variable, attribute and parameter that it mentions."""
    found = set()
    for one in ast.walk(node):
        match one:
            case ast.Name(name) | ast.Attribute(_, name) | ast.arg(name) | ast.alias(name):
                found.add(name)
    return found


def dotted(node: ast.AST) -> str:
    """`a.b.c`, for as much of the expression as is a chain of names."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(value, name):
            return f"{dotted(value)}.{name}"
        case ast.Call(value) | ast.Subscript(value):
            return dotted(value)
    return ""


def bound_names(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Assign(targets):
            return [
                one.id
                for target in targets
                for one in ast.walk(target)
                if isinstance(one, ast.Name)
            ]
    return []


def _definitions(body: list[ast.stmt], owner: str) -> Iterator[tuple[str, ast.AST]]:
    for statement in body:
        if isinstance(statement, ast.ClassDef):
            for part in (ast.Name("class"), *statement.bases, *statement.decorator_list):
                yield statement.name, part
            yield from _definitions(statement.body, statement.name)
        elif isinstance(statement, ast.Import | ast.ImportFrom) and not owner:
            continue
        else:
            for name in bound_names(statement) or [owner]:
                # Nobody calls such a method by its name.
                yield owner if owner and name.startswith("__") else name, statement


class _Essentials(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef  # noqa: N815

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return self.generic_visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        match self.generic_visit(node):
            case ast.BinOp(ast.Constant(str(left)), ast.Add(), ast.Constant(str(right))):
                return ast.copy_location(ast.Constant(left + right), node)
            case ast.BinOp(ast.Constant(int(a)), sign, ast.Constant(int(b))) if type(sign) in _SUMS:
                return ast.copy_location(ast.Constant(_SUMS[type(sign)](a, b)), node)
        return node
