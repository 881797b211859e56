"""Code that nothing in its file names, where nothing outside can."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import text
from ferrum.services.review.java.syntax import (
    annotations,
    first,
    modifiers,
    name_of,
    part,
    parts,
)
from ferrum.services.review.java.unit import Unit

_CALLED_BY_THE_PLATFORM = {
    *("readObject", "writeObject", "readResolve", "writeReplace", "readObjectNoData"),
    *("serialVersionUID", "serialPersistentFields"),
}
_READ_BY_A_FRAMEWORK = re.compile(
    rb"lombok|@(Entity|Embeddable|Document|Json\w+|Xml\w+|Table)\b|Gson|Serializable|\bnative\b"
)
_MEANT = re.compile(r"(?i)(ignored?|unused|dummy|_+)\d*")


def _imports(unit: Unit) -> Iterator[Hit]:
    imports = unit.nodes("import_declaration")
    # Searched as text, since a doc comment's link needs its import too.
    rest = unit.data[imports[-1].end_byte :] if imports else b""
    for node in imports:
        name = text(first(node)).rpartition(".")[2]
        if len(parts(node)) == 1 and not _has_word(rest, name.encode()):
            yield unit.hit("unused-import", node, f"`{name}` is imported, but not used.")


def _has_word(data: bytes, word: bytes) -> bool:
    at = -1
    while (at := data.find(word, at + 1)) >= 0:
        edges = data[max(at - 1, 0) : at], data[at + len(word) : at + len(word) + 1]
        if not any(edge.isalnum() or edge == b"_" for edge in edges):
            return True
    return False


def _variables(unit: Unit) -> Iterator[Hit]:
    for variable in unit.variables:
        name, declaration = variable.name, variable.declaration
        if variable.is_local:
            scope = variable.scope
            alone = len(unit.mentions(name, scope)) == 1
            if alone and not (_MEANT.fullmatch(name) or scope.has_error or unit.too_deep):
                message = f"`{name}` is never used."
                yield unit.hit("unused-variable", first(variable.declarator), message)
        elif variable.is_field and _is_unused_member(unit, name, declaration):
            stated = modifiers(declaration)
            # A constant may be there to complete a table.
            doubtful = {"static", "final"} <= stated or _READ_BY_A_FRAMEWORK.search(unit.data)
            severity = Severity.INFO if doubtful else None
            yield unit.hit(
                "unused-field", first(variable.declarator), f"`{name}` is never used.", severity
            )


def _methods(unit: Unit) -> Iterator[Hit]:
    for method in unit.nodes("method_declaration"):
        if _is_unused_member(unit, name := name_of(method), method) and "native" not in modifiers(
            method
        ):
            yield unit.hit("unused-method", part(method, "name"), f"`{name}` is never called.")


def _is_unused_member(unit: Unit, name: str, declaration: Node) -> bool:
    if len(unit.mentions(name)) != 1 or "private" not in modifiers(declaration):
        return False
    by_reflection = f'"{name}"'.encode() in unit.data or name in _CALLED_BY_THE_PLATFORM
    return not (by_reflection or annotations(declaration) or unit.root.has_error or unit.too_deep)


CHECKS = (_imports, _variables, _methods)
