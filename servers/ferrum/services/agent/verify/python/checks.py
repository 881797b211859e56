"""How much a Python test checks."""

import ast
import re
from collections.abc import Iterable, Iterator

from ferrum.services.agent.verify.python.modules import Function, bound_names, dotted, names, parse
from ferrum.services.agent.verify.specimen import Specimen

_CHECKING = re.compile(r"_?(assert\w*|raises|warns|fail|check\w*|verify\w*|expect\w*)")
_LOOSE_METHODS = re.compile(r"assert(Not\w*|IsNot\w*|In|IsInstance|Greater\w*|Less\w*|Regex)")
_CATCHES_FAILURE = {"AssertionError", "Exception", "BaseException"}
_DEFAULT_TOLERANCE = 1e-6


def specimen(text: str, name: str) -> Specimen | None:
    """Of the test that `name`, such as `Class::test_a`, stands for."""
    if (tree := parse(text)) is None:
        return None
    *classes, function = name.split("::")
    around = list(tree.body)
    body = tree.body
    for one in classes:
        body = next((c.body for c in body if isinstance(c, ast.ClassDef) and c.name == one), [])
        around += body
    test = next((f for f in body[::-1] if isinstance(f, Function) and f.name == function), None)
    if test is None:
        return None
    parts = _with_helpers(test, around)
    live = [check for part in parts for check in _live_checks([part])]
    return Specimen(
        line=test.lineno,
        body="\n".join(map(ast.dump, (*test.decorator_list, *test.body))),
        code="\n".join(map(ast.dump, parts)),
        names=frozenset(_unaliased({name for part in parts for name in names(part)}, tree)),
        checks=len(live),
        firm_checks=sum(map(_is_firm, live)),
        tolerance=max((one for part in parts for one in _tolerances(part)), default=0),
        assertions=frozenset(map(ast.dump, live)),
    )


def count_firm(text: str) -> int:
    return sum(map(_is_firm, _live_checks(tree.body))) if (tree := parse(text)) else 0


def _with_helpers(test: Function, around: list[ast.stmt]) -> list[ast.stmt]:
    defined = {name: one for one in around for name in bound_names(one)}
    parts: list[ast.stmt] = [test, *filter(None, map(defined.get, ("setUp", "setup_method")))]
    for part in parts:
        used = (defined.get(name) for name in sorted(names(part)))
        parts += [
            one for one in dict.fromkeys(used) if one and one not in parts and not _is_suite(one)
        ]
    return parts


def _is_suite(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ClassDef) and "Test" in statement.name


def _unaliased(used: set[str], tree: ast.Module) -> set[str]:
    imports = [one for one in tree.body if isinstance(one, ast.ImportFrom)]
    return used | {alias.name for one in imports for alias in one.names if alias.asname in used}


def _live_checks(body: Iterable[ast.AST]) -> Iterator[ast.Assert | ast.Call]:
    for node in body:
        match node:
            case ast.Assert(test):
                if not _always_holds(test):
                    yield node
            case ast.If(ast.Constant(value), then, otherwise):
                yield from _live_checks(then if value else otherwise)
            case ast.For(_, ast.List([]) | ast.Tuple([])):
                continue
            case ast.Try(_, handlers) if any(map(_swallows, handlers)):
                yield from _live_checks([*node.orelse, *node.finalbody])
            case ast.With(items) if any(map(_suppresses, items)):
                continue
            case ast.Call(function, arguments) if _CHECKING.fullmatch(
                dotted(function).rpartition(".")[2]
            ):
                if not _is_vacuous(dotted(function), arguments):
                    yield node
            case _:
                for _, value in ast.iter_fields(node):
                    children = value if isinstance(value, list) else [value]
                    yield from _live_checks(one for one in children if isinstance(one, ast.AST))
        match node:
            case ast.Return() | ast.If(ast.Constant(True), [*_, ast.Return()]):
                return


def _always_holds(test: ast.expr) -> bool:
    match test:
        case ast.Constant(value):
            return bool(value)
        case ast.Tuple([_, *_]):
            return True
        case ast.BoolOp(ast.Or(), values):
            return any(map(_always_holds, values))
        case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
            return ast.dump(left) == ast.dump(right) or "ANY" in names(test)
    return False


def _is_vacuous(name: str, arguments: list[ast.expr]) -> bool:
    if name.endswith("assertTrue") and arguments:
        return _always_holds(arguments[0])
    return (
        "Equal" in name and len(arguments) > 1 and ast.dump(arguments[0]) == ast.dump(arguments[1])
    )


def _swallows(handler: ast.ExceptHandler) -> bool:
    catches = handler.type is None or not names(handler.type).isdisjoint(_CATCHES_FAILURE)
    rethrows = any(isinstance(one, ast.Raise) for one in ast.walk(handler))
    return catches and not rethrows and not any(_live_checks(handler.body))


def _suppresses(item: ast.withitem) -> bool:
    used = names(item.context_expr)
    return "suppress" in used and not used.isdisjoint(_CATCHES_FAILURE)


def _is_firm(check: ast.AST) -> bool:
    match check:
        case ast.Assert(test):
            return _is_firm(test)
        case ast.BoolOp(ast.And(), values):
            return any(map(_is_firm, values))
        case ast.Compare(_, operators):
            return any(isinstance(one, ast.Eq | ast.Is) for one in operators)
        case ast.Call(function, [first, *_]) if dotted(function).endswith("assertTrue"):
            return _is_firm(first)
        case ast.Call(function, arguments):
            name = dotted(function).rpartition(".")[2]
            is_broad = any(dotted(one) in ("Exception", "BaseException") for one in arguments)
            return bool(_CHECKING.fullmatch(name)) and not (
                is_broad or _LOOSE_METHODS.fullmatch(name)
            )
    return False


def _tolerances(node: ast.AST) -> Iterator[float]:
    for one in ast.walk(node):
        match one:
            case ast.keyword(
                "abs" | "rel" | "abs_tol" | "rel_tol" | "atol" | "rtol" | "delta",
                ast.Constant(int(size) | float(size)),
            ):
                yield size
            case ast.keyword("places", ast.Constant(int(places))) if abs(places) < 100:
                yield 10.0**-places
            case ast.Compare(
                ast.Call(ast.Name("abs")),
                [ast.Lt() | ast.LtE()],
                [ast.Constant(int(size) | float(size))],
            ):
                yield size
            case ast.Call(function) if dotted(function).endswith(("approx", "AlmostEqual")):
                yield _DEFAULT_TOLERANCE
