"""A Python file as named definitions, of which a model can be shown some and not others."""

import ast
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


def parse(text: str) -> "Source | None":
    try:
        return Source(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


@dataclass(frozen=True)
class Splice:
    """New lines for the lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    lines: list[str]


class Source:
    """Valid Python with LF line ends."""

    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text)
        self.lines = text.rstrip("\n").split("\n") if text.strip() else []

    def functions(self) -> Iterator[Function]:
        """The module's functions and its classes' methods."""
        for node in members(self.tree):
            inner = members(node) if isinstance(node, ast.ClassDef) else [node]
            yield from (member for member in inner if isinstance(member, Function))

    def function(self, name: str) -> Function | None:
        return next((node for node in self.functions() if node.name == name), None)

    def names(self) -> set[str]:
        return {name_of(node) for node in (*members(self.tree), *self.functions())} - {""}

    def meaning(self) -> str:
        """The same for two sources that differ only in layout and comments."""
        return ast.dump(self.tree)

    def lines_of(self, node: ast.stmt) -> list[str]:
        return self.lines[start_of(node) : end_of(node)]

    def indent_of(self, node: ast.stmt) -> str:
        line = self.lines[start_of(node)]
        return line[: len(line) - len(line.lstrip())]

    def excerpt(self, names: Collection[str]) -> str:
        """The source of the named functions alone."""
        found = [self.lines_of(node) for node in self.functions() if node.name in names]
        return "\n\n".join(textwrap.dedent("\n".join(lines)) for lines in found)

    def outline(self, keep: Collection[str]) -> str:
        """The file with only the signature of every function that isn't in `keep`."""
        folded = [node for node in self.functions() if node.name not in keep]
        return self.spliced([self._stub(node, node.body[0]) for node in folded])

    def without_body(self, name: str) -> str:
        """The file with nothing left of a function but its signature and docstring."""
        named = [node for node in self.functions() if node.name == name and code_of(node)]
        return self.spliced([self._stub(node, code_of(node)[0]) for node in named])

    def spliced(self, splices: Sequence[Splice]) -> str:
        """Splices at one place keep their order."""
        lines = list(self.lines)
        for splice in sorted(splices, key=lambda splice: (splice.start, splice.end))[::-1]:
            lines[splice.start : splice.end] = splice.lines
        return "\n".join(lines).lstrip("\n") + "\n"

    def _stub(self, node: Function, first_hidden: ast.stmt) -> Splice:
        line = start_of(first_hidden)
        before = self.lines[line].encode()[: first_hidden.col_offset].decode()
        return Splice(line, end_of(node), [f"{before}..."])


def members(scope: ast.Module | ast.ClassDef) -> list[ast.stmt]:
    """A scope's statements, and the definitions under its `if` and `try` statements."""

    def conditional(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
        for node in nodes:
            if isinstance(node, Definition):
                yield node
            elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
                yield from conditional(ast.iter_child_nodes(node))

    return [member for node in scope.body for member in list(conditional([node])) or [node]]


def name_of(node: ast.stmt) -> str:
    """What a definition or a plain assignment binds."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            return name
    return ""


def names_used(nodes: Iterable[ast.stmt]) -> set[str]:
    names = (child for node in nodes for child in ast.walk(node) if isinstance(child, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def code_of(node: Definition) -> list[ast.stmt]:
    """A body without its docstring."""
    return node.body[1:] if ast.get_docstring(node) is not None else node.body


def start_of(node: ast.stmt) -> int:
    decorators = node.decorator_list if isinstance(node, Definition) else []
    return min([node.lineno, *(decorator.lineno for decorator in decorators)]) - 1


def end_of(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno
