"""A project's classes, found by name without parsing more files than are asked for."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from tree_sitter import Node

from ferrum.services.review.engine.language import Files
from ferrum.services.review.engine.source import text
from ferrum.services.review.java.syntax import (
    CLASSES,
    METHODS,
    NOTHING,
    enclosing,
    first,
    name_of,
    parameters,
    part,
    parts,
    supertypes,
)
from ferrum.services.review.java.unit import Unit, Variable, as_unit

CONSTRUCTOR = "new"
CLASS_NAME = re.compile(rb"\b[A-Z][\w$]*")

_DECLARATION = re.compile(rb"(?:class|interface|enum|record)\s+([A-Z][\w$]*)([^{;]{0,400})\{")
_PACKAGE = re.compile(rb"^\s*package\s+([\w.]+)", re.MULTILINE)
_PLATFORM = ("java.", "javax.", "jakarta.")
"""What their classes do is known, so their source is never followed."""
_SMALL_BYTES = 8000
_OF_CONSTANTS = re.compile(rb"Const|Config|Settings|Defaults|Properties")
_MAX_ANCESTORS, _MAX_HEIRS = 12, 6


@dataclass(frozen=True)
class Class:
    unit: Unit
    node: Node

    @cached_property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def key(self) -> tuple[str, int]:
        return self.unit.path, self.node.start_byte

    @cached_property
    def members(self) -> list[Node]:
        listed = parts(part(self.node, "body"))
        if listed and listed[-1].type == "enum_body_declarations":
            listed += parts(listed.pop())
        return listed

    @cached_property
    def methods(self) -> dict[str, list["Method"]]:
        found = defaultdict(list)
        for node in (one for one in self.members if one.type in METHODS):
            name = name_of(node) if node.type == "method_declaration" else CONSTRUCTOR
            found[name].append(Method(self, node))
        return dict(found)

    @cached_property
    def fields(self) -> dict[str, Variable]:
        """A record's components and an enum's constants among them."""
        found = [Variable(name_of(one), one, one) for one in parameters(self.node)]
        for member in self.members:
            if member.type == "enum_constant":
                found.append(Variable(name_of(member), member, member))
            for declarator in member.children_by_field_name("declarator"):
                found.append(Variable(name_of(declarator), member, declarator))
        return {variable.name: variable for variable in found}

    @cached_property
    def outer(self) -> "Class | None":
        around = enclosing(self.node, *CLASSES)
        return None if around is NOTHING else Class(self.unit, around)


@dataclass(frozen=True)
class Method:
    owner: Class
    node: Node

    @cached_property
    def parameters(self) -> list[Node]:
        compact = self.node.type == "compact_constructor_declaration"
        return parameters(self.owner.node if compact else self.node)

    @property
    def body(self) -> Node:
        return part(self.node, "body")

    def takes(self, count: int) -> bool:
        if self.parameters and self.parameters[-1].type == "spread_parameter":
            return count >= len(self.parameters) - 1
        return count == len(self.parameters)


class Classes:
    def __init__(self, files: Files, helping: Callable[[bytes], object]) -> None:
        self._files, self._helping = files, helping
        self.helpers: set[str] = set()
        """The names of the files for which `helping` holds."""
        self._cheap: set[str] = set()
        self._packages: dict[str, str] = {}
        self._declared_in: dict[str, list[str]] = defaultdict(list)
        self._heirs: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._in_units: dict[str, tuple[dict[str, Class], dict[str, str]]] = {}
        self._found: dict[tuple[str, str], Class | None] = {}
        for path in files.paths:
            self._index(path, files.read(path))

    def forget(self) -> None:
        """Lets go of the trees."""
        self._in_units.clear()
        self._found.clear()

    def helps(self, unit: Unit) -> bool:
        return PurePosixPath(unit.path).stem in self.helpers

    def is_cheap(self, name: str, unit: Unit) -> bool:
        """Whether a class is at hand or small, or is likely to matter whatever it costs."""
        return name in self._cheap or name in self._contents(unit)[0]

    def of(self, unit: Unit, node: Node) -> Class:
        known = self._contents(unit)[0].get(name_of(node))
        return known if known and known.node == node else Class(unit, node)

    def named(self, name: str, unit: Unit | None) -> Class | None:
        """The class that a simple name means in a file, if it is the project's."""
        if unit is None or name not in self._declared_in:
            return None
        if (key := (name, unit.path)) not in self._found:
            self._found[key] = self._find(name, unit)
        return self._found[key]

    def imported(self, member: str, unit: Unit) -> str:
        """The class from which a static member is imported by name."""
        return self._contents(unit)[1].get(member, "").rpartition(".")[2]

    def lineage(self, heir: Class) -> list[Class]:
        """Itself, then what it inherits from."""
        found = [heir]
        for one in found:
            above = (self.named(name, one.unit) for name in supertypes(one.node))
            found += [c for c in above if c and c not in found][: _MAX_ANCESTORS - len(found)]
        return found

    def heirs(self, ancestor: Class) -> list[Class]:
        found = [ancestor]
        for one in found:
            near = sorted(self._heirs.get(one.name, ()), key=lambda h: _distance(h[0], one.unit))
            for path, name in near[: _MAX_HEIRS + 1 - len(found)]:
                heir = self._contents(self._parse(path))[0].get(name)
                if heir and heir not in found and self.named(one.name, heir.unit) == one:
                    found.append(heir)
        return found[1:]

    def methods(self, owner: Class, name: str, count: int) -> list[Method]:
        """The overloads that the nearest class with any has."""
        for one in [owner] if name == CONSTRUCTOR else self.lineage(owner):
            if found := [method for method in one.methods.get(name, ()) if method.takes(count)]:
                return found
        return []

    def field(self, owner: Class, name: str) -> tuple[Class, Variable] | None:
        return next(((c, c.fields[name]) for c in self.lineage(owner) if name in c.fields), None)

    def _index(self, path: str, data: bytes) -> None:
        package = _PACKAGE.search(data)
        self._packages[path] = package[1].decode() if package else ""
        if not self._packages[path].startswith(_PLATFORM):
            if helps := self._helping(data):
                self.helpers.add(PurePosixPath(path).stem)
            for name, clauses in _DECLARATION.findall(data):
                self._declared_in[name.decode()].append(path)
                if helps or len(data) < _SMALL_BYTES or _OF_CONSTANTS.search(name):
                    self._cheap.add(name.decode())
                for above in CLASS_NAME.findall(clauses):
                    self._heirs[above.decode()].append((path, name.decode()))

    def _find(self, name: str, unit: Unit) -> Class | None:
        own, imports = self._contents(unit)
        if name in own:
            return own[name]
        paths = self._declared_in[name]
        if name in imports:
            packages = {imports[name], imports[name].rpartition(".")[0]}
            paths = [path for path in paths if self._packages[path] in packages]
        else:
            visible = {self._packages[unit.path], *(p for n, p in imports.items() if n[0] == "*")}
            qualified = f".{name}".encode() in unit.data
            near = [path for path in paths if self._packages[path] in visible]
            if near or not qualified:
                paths = near
        for path in sorted(paths, key=lambda path: _distance(path, unit))[:3]:
            if found := self._contents(self._parse(path))[0].get(name):
                return found
        return None

    def _contents(self, unit: Unit) -> tuple[dict[str, Class], dict[str, str]]:
        """Its classes, and where each name that it imports is from."""
        if unit.path not in self._in_units:
            classes = {name_of(node): Class(unit, node) for node in reversed(unit.nodes(*CLASSES))}
            self._in_units[unit.path] = classes, dict(_imports(unit))
        return self._in_units[unit.path]

    def _parse(self, path: str) -> Unit:
        return as_unit(self._files.parse(path))


def _imports(unit: Unit) -> Iterator[tuple[str, str]]:
    for node in unit.nodes("import_declaration"):
        written = text(first(node))
        package, _, name = written.rpartition(".")
        yield (f"*{written}", written) if len(parts(node)) > 1 else (name, package)


def _distance(path: str, unit: Unit) -> int:
    """Modules of one repository may each have a class of the same name."""
    return -len(posixpath.commonpath([path, unit.path]))
