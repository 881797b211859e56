"""Python files as named definitions: to show a model some, and to put its new ones in place."""

import ast
import copy
import textwrap
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_Import = ast.Import | ast.ImportFrom


def parse(text: str) -> "Source | None":
    try:
        return Source(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


@dataclass(frozen=True, order=True)
class _Splice:
    """New lines for the lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    order: int
    lines: list[str]


class Source:
    """Valid Python with LF line ends."""

    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text)
        self.lines = text.rstrip("\n").split("\n") if text.strip() else []

    def functions(self) -> Iterator[_Function]:
        """The module's functions and its classes' methods."""
        for node in self.tree.body:
            members = node.body if isinstance(node, ast.ClassDef) else [node]
            yield from (member for member in members if isinstance(member, _Function))

    def names(self) -> set[str]:
        defined = {_name(node) for node in (*self.tree.body, *self.functions())}
        return defined - {""}

    def meaning(self) -> str:
        """The same for two sources that differ only in layout and comments."""
        return ast.dump(self.tree)

    def function(self, name: str) -> _Function | None:
        return next((node for node in self.functions() if node.name == name), None)

    def lines_of(self, node: ast.stmt) -> list[str]:
        return self.lines[_start(node) : _end(node)]

    def excerpt(self, names: Collection[str]) -> str:
        """The source of the named functions alone."""
        found = [self.lines_of(node) for node in self.functions() if node.name in names]
        return "\n\n".join(textwrap.dedent("\n".join(lines)) for lines in found)

    def outline(self, keep: Collection[str]) -> str:
        """The file with only the first line or lines of every function that isn't in `keep`."""
        folded = [node for node in self.functions() if node.name not in keep]
        return self._spliced([self._stub(node, node.body) for node in folded])

    def without_body(self, name: str) -> str:
        """The file with nothing left of a function but its signature and docstring."""
        named = [node for node in self.functions() if node.name == name]
        return self._spliced([self._stub(node, _code(node)) for node in named if _code(node)])

    def merged(self, new: "Source", wanted: Collection[str]) -> str:
        """The file with the `wanted` definitions of `new`, and the imports that they need."""
        nodes = [node for node in new.tree.body if _name(node) in wanted]
        merge = _Merge(self, new)
        merge.imports({name for node in (*nodes, *self.tree.body) for name in _used(node)})
        merge.members(self.tree, nodes)
        return self._spliced(merge.splices)

    def contributions(self, existing: Collection[str]) -> set[str]:
        """The names that this code, a model's reply, means to define.

        Its tests, examples and stubs are no part of the answer.
        """
        definitions = [
            node
            for node in self.tree.body
            if isinstance(node, _Definition) and not _is_stub(node)
            if node.name in existing or not node.name.lower().startswith("test")
        ]
        used = {name for node in definitions for name in _used(node)}
        assigned = {_name(node) for node in self.tree.body if not isinstance(node, _Definition)}
        constants = {n for n in assigned if n in existing or n in used or n.isupper()}
        return {node.name for node in definitions} | constants

    def _stub(self, node: _Function, hidden: list[ast.stmt]) -> _Splice:
        first = hidden[0]
        before = self.lines[_start(first)].encode()[: first.col_offset].decode()
        return _Splice(_start(first), _end(node), 0, [f"{before}..."])

    def _spliced(self, splices: list[_Splice]) -> str:
        lines = list(self.lines)
        for splice in sorted(splices, reverse=True):
            lines[splice.start : splice.end] = splice.lines
        return "\n".join(lines).lstrip("\n") + "\n"


class _Merge:
    def __init__(self, old: Source, new: Source) -> None:
        self._old = old
        self._new = new
        self.splices: list[_Splice] = []

    def imports(self, used: set[str]) -> None:
        known = self._old.names() | {
            _bound(alias) for node in self._old.tree.body if isinstance(node, _Import)
            for alias in node.names
        }  # fmt: skip
        header = self._header_end()
        lines = []
        for node in self._new.tree.body:
            if isinstance(node, _Import):
                needed = copy.copy(node)
                needed.names = [alias for alias in node.names if _bound(alias) in used - known]
                lines += [ast.unparse(needed)] if needed.names else []
        if lines and header < len(self._old.lines) and self._old.lines[header].strip():
            lines += ["", ""]
        self._add(header, header, lines)

    def members(self, parent: ast.Module | ast.ClassDef, nodes: list[ast.stmt]) -> None:
        # Of two versions in one reply, the later is the model's last word.
        for node in {_name(node): node for node in nodes}.values():
            old = self._counterpart(parent, node)
            if isinstance(old, ast.ClassDef) and isinstance(node, ast.ClassDef):
                # A reply may show only the part of a class that changes.
                self.members(old, [m for m in node.body if _name(m) and not _is_stub(m)])
            elif old:
                self._replace(old, node)
            else:
                self._append(parent, node)

    def _counterpart(self, parent: ast.Module | ast.ClassDef, node: ast.stmt) -> ast.stmt | None:
        same = [old for old in parent.body if _name(old) == _name(node)]
        if not same and isinstance(parent, ast.Module) and _is_method(node):
            same = [old for old in self._old.functions() if old.name == _name(node)]
        return same[-1] if same else None

    def _replace(self, old: ast.stmt, node: ast.stmt) -> None:
        lines = self._indented(node, _indent(self._old, old))
        start = _start(old)
        if isinstance(old, _Function) and isinstance(node, _Function):
            # The model is asked for neither the docstring nor the decorators, so they stay.
            if not node.decorator_list:
                start = old.lineno - 1
            has_own_line = node.body[0].lineno > node.lineno and old.body[0].lineno > old.lineno
            if ast.get_docstring(old) and not ast.get_docstring(node) and has_own_line:
                at = _start(node.body[0]) - _start(node)
                docstring = self._old.lines_of(old.body[0])
                lines[at:at] = [_leading(lines[at]) + docstring[0].lstrip(), *docstring[1:]]
        self._add(start, _end(old), lines)

    def _append(self, parent: ast.Module | ast.ClassDef, node: ast.stmt) -> None:
        if isinstance(parent, ast.ClassDef):
            lines = self._indented(node, _indent(self._old, parent.body[0]))
            self._add(_end(parent), _end(parent), ["", *lines])
            return
        # A definition goes after the last one, before any code that runs it; a constant, first.
        last = [_end(old) for old in parent.body if isinstance(old, _Definition)][-1:]
        if isinstance(node, _Definition) or _used(node) & (self._old.names() | self._new.names()):
            at, gap = (last[0] if last else len(self._old.lines)), ["", ""]
        else:
            at, gap = self._header_end(), [""]
        self._add(at, at, [*gap, *self._new.lines_of(node)])

    def _header_end(self) -> int:
        """The line after the module's opening comments, docstring and imports."""
        lines, body = self._old.lines, self._old.tree.body
        end = next((n for n, line in enumerate(lines) if not line.startswith("#")), len(lines))
        for index, node in enumerate(body):
            if not (
                isinstance(node, _Import) or (index == 0 and ast.get_docstring(self._old.tree))
            ):
                break
            end = _end(node)
        return end

    def _indented(self, node: ast.stmt, indent: str) -> list[str]:
        own = _indent(self._new, node)
        lines = self._new.lines_of(node)
        return [indent + line.removeprefix(own) if line.strip() else line for line in lines]

    def _add(self, start: int, end: int, lines: list[str]) -> None:
        self.splices.append(_Splice(start, end, len(self.splices), lines))


def _name(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            return name
    return ""


def _used(node: ast.stmt) -> set[str]:
    names = (child for child in ast.walk(node) if isinstance(child, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _code(node: _Definition) -> list[ast.stmt]:
    return node.body[1:] if ast.get_docstring(node) is not None else node.body


def _is_stub(node: ast.stmt) -> bool:
    return isinstance(node, _Function) and all(ast.unparse(s) == "..." for s in _code(node))


def _is_method(node: ast.stmt) -> bool:
    return isinstance(node, _Function) and any(a.arg in ("self", "cls") for a in node.args.args[:1])


def _start(node: ast.stmt) -> int:
    decorators = node.decorator_list if isinstance(node, _Definition) else []
    return min([node.lineno, *(decorator.lineno for decorator in decorators)]) - 1


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _indent(source: Source, node: ast.stmt) -> str:
    return _leading(source.lines[_start(node)])


def _leading(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
