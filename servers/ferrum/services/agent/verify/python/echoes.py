"""New constants in Python source that only the base's tests can have suggested."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence

from ferrum.services.agent.verify.python.cases import EDGES
from ferrum.services.agent.verify.python.examples import Atom, Example, atoms
from ferrum.services.agent.verify.python.modules import dotted

_MATCHING = {"replace", "startswith", "endswith", "sub"}
_DEFAULTING = {"get", "getattr", "pop"}
_ANY_ERROR = {"Exception", "BaseException"}
_SHORTEST_PHRASE = 8


def faults(
    tree: ast.Module, old: Collection[Atom], known: Sequence[tuple[str, Example]]
) -> Iterator[tuple[ast.AST, str]]:
    """`old` has the constants that the source had before."""
    for node in ast.walk(tree):
        for pattern in _patterns(node):
            if pattern not in old and " " in pattern and len(pattern) >= _SHORTEST_PHRASE:
                places = (p for p, e in known if pattern.lower() in map(_lowered, e.given))
                if place := next(places, None):
                    yield node, f"singles out the input of {place}"
        for result, condition in _fallbacks(node):
            if isinstance(result, ast.Constant) and result.value not in {*old, *EDGES}:
                for place, example in known:
                    if example.expected == {result.value} and _echoes(example, node, condition):
                        yield node, f"falls back on the answer of {place}"
                        break


def _echoes(example: Example, node: ast.AST, condition: frozenset[Atom]) -> bool:
    """Whether the answer tells more of the input than the code has looked at."""
    if isinstance(node, ast.ExceptHandler) and (not node.type or dotted(node.type) in _ANY_ERROR):
        return not any(isinstance(value, str) for value in example.expected) or _repeats(example)
    return _repeats(example, condition)


def _repeats(example: Example, condition: frozenset[Atom] = frozenset()) -> bool:
    return not (_words(example.expected) - _words(condition)).isdisjoint(_words(example.given))


def _patterns(node: ast.AST) -> list[str]:
    match node:
        case ast.Call(ast.Attribute(_, name), [ast.Constant(str(text)), *_]) if name in _MATCHING:
            return [text]
        case ast.Compare(left, [ast.Eq() | ast.In()], [right]):
            sides = (side.value for side in (left, right) if isinstance(side, ast.Constant))
            return [value for value in sides if isinstance(value, str)]
    return []


def _fallbacks(node: ast.AST) -> list[tuple[ast.expr | None, frozenset[Atom]]]:
    """What the node gives in some cases only, with the constants that choose those."""
    match node:
        case ast.If(test, [*_, ast.Return(result)]) | ast.IfExp(test, result):
            return [(result, atoms(test))]
        case ast.ExceptHandler(_, _, [*_, ast.Return(result)]):
            return [(result, frozenset())]
        case ast.Call(function, [*_, key, result]):
            if dotted(function).rpartition(".")[2] in _DEFAULTING:
                return [(result, atoms(key))]
    return []


def _words(values: frozenset[Atom]) -> set[str]:
    return {word for value in values for word in re.findall(r"[^\W_]{3,}", _lowered(value))}


def _lowered(value: Atom) -> str:
    return str(value).lower()
