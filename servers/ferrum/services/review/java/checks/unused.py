"""Code that nothing in its file names, where nothing outside can."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import holds, text
from ferrum.services.review.java.syntax import (
    CLASSES,
    NOTHING,
    annotations,
    first,
    modifiers,
    name_of,
    parent,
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
            others = unit.mentions(name, scope)[1:]
            alone = not others or (len(others) < 4 and all(map(_is_overwritten, others)))
            if alone and not (_MEANT.fullmatch(name) or scope.has_error or unit.too_deep):
                message = f"`{name}` is never {'read' if others else 'used'}."
                # One without a value has lost nothing that was worked out.
                severity = None if others or variable.value is not NOTHING else Severity.INFO
                yield unit.hit("unused-variable", first(variable.declarator), message, severity)
        elif variable.is_field and _is_unused_member(unit, name, declaration):
            stated = modifiers(declaration)
            # A constant may be there to complete a table.
            doubtful = {"static", "final"} <= stated or _READ_BY_A_FRAMEWORK.search(unit.data)
            severity = Severity.INFO if doubtful else None
            yield unit.hit(
                "unused-field", first(variable.declarator), f"`{name}` is never used.", severity
            )


def _is_overwritten(mention: Node) -> bool:
    around = parent(mention)
    is_a_target = around.type == "assignment_expression" and part(around, "left") == mention
    return is_a_target and parent(around).type == "expression_statement"


def _members(unit: Unit) -> Iterator[Hit]:
    for member in unit.nodes("method_declaration", *CLASSES):
        name, is_a_method = name_of(member), member.type == "method_declaration"
        if not _is_unused_member(unit, name, member) or "native" in modifiers(member):
            continue
        if is_a_method:
            yield unit.hit("unused-method", part(member, "name"), f"`{name}` is never called.")
        elif unit.data.count(name.encode()) == (member.text or b"").count(name.encode()):
            yield unit.hit("unused-class", part(member, "name"), f"`{name}` is never used.")


def _is_unused_member(unit: Unit, name: str, declaration: Node) -> bool:
    mentions = unit.mentions(name)
    is_own = mentions and holds(declaration, mentions[0]) and holds(declaration, mentions[-1])
    if not is_own or "private" not in modifiers(declaration):
        return False
    by_reflection = f'"{name}"'.encode() in unit.data or name in _CALLED_BY_THE_PLATFORM
    return not (by_reflection or annotations(declaration) or unit.root.has_error or unit.too_deep)


CHECKS = (_imports, _variables, _members)
