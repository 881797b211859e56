"""Puts the definitions in a model's reply in the place of the old ones.

A small model can't write a sound patch, but it can write one function. Where it isn't plain which
definition a new one replaces, nothing is guessed.
"""

import ast
import copy
import re
from collections.abc import Collection, Sequence

from ferrum.services.agent.executors.steps.python_source import (
    Definition,
    Function,
    Source,
    Splice,
    code_of,
    end_of,
    members,
    name_of,
    names_used,
    start_of,
)

_Scope = ast.Module | ast.ClassDef
_Import = ast.Import | ast.ImportFrom


class AmbiguousError(Exception):
    """A definition could stand in more than one place."""


def contributions(reply: Source, existing: Collection[str]) -> list[ast.stmt]:
    """What a reply means to define. Its tests, examples and stubs are no part of that."""
    definitions = [
        node
        for node in reply.tree.body
        if isinstance(node, Definition) and not _is_stub(node)
        if node.name in existing or not node.name.lower().startswith("test")
    ]
    wanted = {*existing, *names_used(definitions), "__all__"}
    return [
        node
        for node in reply.tree.body
        if node in definitions
        or (
            not isinstance(node, Definition)
            and (name_of(node) in wanted or name_of(node).isupper())
        )
    ]


class Merge:
    def __init__(self, old: Source, reply: Source, hints: Sequence[Collection[str]]) -> None:
        """`hints` are names that may tell which class is meant, the surest first."""
        self._old = old
        self._reply = reply
        self._hints = hints
        self._splices: list[Splice] = []
        # By the old definition, or the new one's name: of two versions, the later is the last word.
        self._placed: dict[object, list[Splice]] = {}

    def text(self) -> str:
        placed = [splice for splices in self._placed.values() for splice in splices]
        return self._old.spliced([*self._splices, *placed])

    def add_imports(self, nodes: list[ast.stmt], *, unused_too: bool) -> None:
        """Add the reply's imports that the file, with `nodes` in it, uses and lacks."""
        imports = [node for node in ast.walk(self._old.tree) if isinstance(node, _Import)]
        known = self._old.names() | {_bound(alias) for node in imports for alias in node.names}
        used = names_used([*nodes, *self._old.tree.body])
        lines = []
        for node in self._reply.tree.body:
            if isinstance(node, _Import):
                needed = copy.copy(node)
                needed.names = [a for a in node.names if _bound(a) not in known]
                needed.names = [a for a in needed.names if unused_too or _bound(a) in used]
                lines += [ast.unparse(needed)] if needed.names else []
        at = self._header_end()
        crowded = lines and at < len(self._old.lines) and self._old.lines[at].strip()
        self._splices.append(Splice(at, at, [*lines, "", ""] if crowded else lines))

    def place(self, node: ast.stmt, scope: _Scope | None = None) -> None:
        scope = scope or self._scope_of(node)
        old = _counterpart(scope, node)
        if old is None:
            self._placed[scope, name_of(node), _role(node)] = [self._appended(scope, node)]
        elif isinstance(old, ast.ClassDef) and isinstance(node, ast.ClassDef):
            self._placed[old] = self._new_header(old, node)
            # A reply may show only the part of a class that changes.
            for member in node.body:
                if name_of(member) and not _is_stub(member):
                    self.place(member, old)
        elif not _same(old, node):  # a reply may also quote the old code
            self._placed[old] = [self._replacement(old, node)]

    def _scope_of(self, node: ast.stmt) -> _Scope:
        """The module, or the class of a method that came without one."""
        module = self._old.tree
        if not isinstance(node, Function) or node.name in map(name_of, members(module)):
            return module
        classes = [old for old in members(module) if isinstance(old, ast.ClassDef)]
        owners = [old for old in classes if node.name in map(name_of, members(old))]
        takes_self = any(argument.arg in ("self", "cls") for argument in node.args.args[:1])
        if not takes_self and not any(_is_static(owner, node.name) for owner in owners):
            return module
        candidates = owners or classes
        for hinted in (candidates, *([c for c in candidates if c.name in h] for h in self._hints)):
            if len(hinted) == 1:
                return hinted[0]
        raise AmbiguousError(f"It isn't plain whose `{node.name}` that is; put it in its class.")

    def _replacement(self, old: ast.stmt, node: ast.stmt) -> Splice:
        lines = self._indented(node, self._old.indent_of(old))
        if not (isinstance(old, Function) and isinstance(node, Function)):
            return Splice(start_of(old), end_of(old), lines)
        # The model is asked for neither docstring nor decorators, and may not alter a doctest.
        kept, offered = ast.get_docstring(old), ast.get_docstring(node)
        first, code = node.body[0], code_of(node)[0]
        on_own_lines = first.lineno > node.lineno and old.body[0].lineno > old.lineno
        if kept and on_own_lines and (not offered or ">>>" in kept):
            at, end = start_of(first), end_of(first) if first is not code else start_of(first)
            opening, *rest = self._old.lines_of(old.body[0])
            line = lines[at - start_of(node)]
            opening = line[: len(line) - len(line.lstrip())] + opening.lstrip()
            lines[at - start_of(node) : end - start_of(node)] = [opening, *rest]
        return Splice(start_of(old) if node.decorator_list else old.lineno - 1, end_of(old), lines)

    def _new_header(self, old: ast.ClassDef, node: ast.ClassDef) -> list[Splice]:
        """Decorators and bases that a reply leaves out stay as they are."""
        header = copy.copy(node)
        header.body = [ast.Pass()]
        header.decorator_list = node.decorator_list or old.decorator_list
        if not (node.bases or node.keywords):
            header.bases, header.keywords = old.bases, old.keywords
        former = copy.copy(old)
        former.body = header.body
        if _same(former, header) or old.body[0].lineno == old.lineno:
            return []
        end = old.body[0].lineno - 1
        while not self._old.lines[end - 1].partition("#")[0].rstrip().endswith(":"):
            end -= 1
        *lines, _ = ast.unparse(header).split("\n")
        return [Splice(start_of(old), end, [self._old.indent_of(old) + line for line in lines])]

    def _appended(self, scope: _Scope, node: ast.stmt) -> Splice:
        if isinstance(scope, ast.ClassDef):
            lines = self._indented(node, self._old.indent_of(scope.body[0]))
            return Splice(end_of(scope), end_of(scope), ["", *lines])
        # A definition goes after the last one, before any code that runs it; a constant, first.
        needs = names_used([node]) & (self._old.names() | self._reply.names())
        if isinstance(node, Definition) or needs:
            ends = [end_of(old) for old in scope.body if isinstance(old, Definition)]
            at, gap = max(ends, default=len(self._old.lines)), ["", ""]
        else:
            at, gap = self._header_end(), [""]
        return Splice(at, at, [*gap, *self._indented(node, "")])

    def _header_end(self) -> int:
        """The line after the module's opening comments, docstring and imports."""
        lines, module = self._old.lines, self._old.tree
        end = next((n for n, line in enumerate(lines) if not line.startswith("#")), len(lines))
        for index, node in enumerate(module.body):
            if not (isinstance(node, _Import) or (index == 0 and ast.get_docstring(module))):
                break
            end = end_of(node)
        return end

    def _indented(self, node: ast.stmt, indent: str) -> list[str]:
        own = self._reply.indent_of(node)
        lines = [line.removeprefix(own) for line in self._reply.lines_of(node)]
        if any(line.startswith("\t") for line in self._old.lines):
            lines = [re.sub("^(    )+", lambda run: "\t" * (len(run[0]) // 4), x) for x in lines]
        return [indent + line if line.strip() else line for line in lines]


def _counterpart(scope: _Scope, node: ast.stmt) -> ast.stmt | None:
    """The definition that `node` replaces. A property's parts and overloads share their name."""
    same = [old for old in members(scope) if name_of(old) == name_of(node)]
    if isinstance(node, Function) and node.decorator_list:
        same = [old for old in same if _role(old) == _role(node)]
    elif isinstance(node, Function) and len(same) > 1:
        count = len(node.args.args)
        same = [
            old
            for old in same
            if isinstance(old, Function) and len(old.args.args) == count and not _is_stub(old)
        ] or same
    if len(same) > 1:
        raise AmbiguousError(f"`{name_of(node)}` is defined more than once; send a unified diff.")
    return same[0] if same else None


def _role(node: ast.stmt) -> str:
    decorators = node.decorator_list if isinstance(node, Function) else []
    names = (ast.unparse(decorator).rpartition(".")[2] for decorator in decorators)
    return next((name for name in names if name in ("setter", "deleter", "overload")), "")


def _is_static(owner: ast.ClassDef, name: str) -> bool:
    methods = [node for node in members(owner) if isinstance(node, Function) and node.name == name]
    return any("staticmethod" in map(ast.unparse, method.decorator_list) for method in methods)


def _same(old: ast.stmt, new: ast.stmt) -> bool:
    if isinstance(old, Function) and isinstance(new, Function):
        # As they would be once the old docstring and decorators are kept.
        old, new = copy.copy(old), copy.copy(new)
        old.body, new.body = code_of(old), code_of(new)
        new.decorator_list = new.decorator_list or old.decorator_list
    return ast.dump(old) == ast.dump(new)


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_stub(node: ast.stmt) -> bool:
    return isinstance(node, Function) and all(ast.unparse(s) == "..." for s in code_of(node))
