"""Reading Java's syntax trees. A part that is missing, as after a syntax error, is NOTHING."""

import re
from collections.abc import Iterator
from functools import lru_cache

import tree_sitter_java
from tree_sitter import Language, Node, Parser

from ferrum.services.review.engine.source import ancestors, text

GRAMMAR = Language(tree_sitter_java.language())
NOTHING = Parser(GRAMMAR).parse(b"").root_node

COMMENTS = ("line_comment", "block_comment")
CLASSES = ("class_declaration", "interface_declaration", "enum_declaration", "record_declaration")
METHODS = ("method_declaration", "constructor_declaration", "compact_constructor_declaration")
LOOPS = ("for_statement", "enhanced_for_statement", "while_statement", "do_statement")
TRIES = ("try_statement", "try_with_resources_statement")
JUMPS = ("return_statement", "throw_statement", "break_statement", "continue_statement")

# Given a field's name, tree-sitter searches the grammar's list of them at every call.
_FIELD_IDS = {GRAMMAR.field_name_for_id(id): id for id in range(1, GRAMMAR.field_count + 1)}
_ESCAPE = re.compile(r"\\(?:u+([0-9a-fA-F]{4})|([0-3]?[0-7]{1,2})|(.))", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "s": " ", "\n": ""}


def part(node: Node, name: str) -> Node:
    return node.child_by_field_id(_FIELD_IDS[name]) or NOTHING


def parts(node: Node) -> list[Node]:
    """Its children, less comments."""
    return [child for child in node.named_children if not child.is_extra]


def first(node: Node) -> Node:
    return next((child for child in node.named_children if not child.is_extra), NOTHING)


def parent(node: Node) -> Node:
    return node.parent or NOTHING


def enclosing(node: Node, *kinds: str) -> Node:
    return next((one for one in ancestors(node) if one.type in kinds), NOTHING)


def bare(node: Node) -> Node:
    """Without its parentheses."""
    while node.type == "parenthesized_expression":
        node = first(node)
    return node


def name_of(node: Node) -> str:
    return text(part(node, "name"))


def operator(node: Node) -> str:
    return part(node, "operator").type


def operands(node: Node) -> tuple[Node, Node]:
    return bare(part(node, "left")), bare(part(node, "right"))


def arguments(call: Node) -> list[Node]:
    return parts(part(call, "arguments"))


def parameters(method: Node) -> list[Node]:
    listed = part(method, "parameters")
    if listed.type == "identifier":
        return [listed]
    return [one for one in parts(listed) if one.type != "receiver_parameter"]


def declared(parameter: Node) -> tuple[str, Node]:
    """Its name and its type."""
    if parameter.type == "spread_parameter":
        *_, type, declarator = NOTHING, NOTHING, *parts(parameter)
        return name_of(declarator), type
    return name_of(parameter) or text(parameter), part(parameter, "type")


def statements(node: Node) -> list[Node]:
    """Those of a block, or the one that stands in for a block."""
    return parts(node) if node.type in ("block", "constructor_body") else [node]


def tokens(node: Node) -> str:
    """Its text without layout, to compare code with. Strings keep their spaces."""
    return re.sub(r"""("(?>\\.|[^"\\])*+"|'(?>\\.|[^'\\])*+')|\s+""", r"\1", text(node))


def modifiers(declaration: Node) -> set[str]:
    found = declaration.child(0) if declaration.child_count else None
    return {one.type for one in found.children} if found and found.type == "modifiers" else set()


def annotations(declaration: Node) -> dict[str, Node]:
    """By simple name."""
    found = first(declaration)
    listed = found.named_children if found.type == "modifiers" else ()
    return {name_of(one).rpartition(".")[2]: one for one in listed if not one.is_extra}


def element(annotation: Node, key: str) -> Node:
    """The value that an annotation gives to one of its elements."""
    for given in arguments(annotation):
        if given.type != "element_value_pair":
            return given if key == "value" else NOTHING
        if text(part(given, "key")) == key:
            return part(given, "value")
    return NOTHING


def supertypes(declaration: Node) -> Iterator[str]:
    for clause in declaration.named_children:
        if clause.type == "superclass":
            yield type_name(first(clause))
        elif clause.type in ("super_interfaces", "extends_interfaces"):
            yield from map(type_name, parts(first(clause)))


def type_name(type: Node) -> str:
    """`List` for `java.util.List<String>`, and `byte[]` for an array."""
    return _names(type.text or b"")[0]


def element_name(type: Node) -> str:
    """`String` for `String[]`, `List<String>` and `Map<Long, String>`."""
    return _names(type.text or b"")[1]


@lru_cache(maxsize=4096)
def _names(written: bytes) -> tuple[str, str]:
    plain = re.sub(r"@[\w.]+(\([^)]*\))?|\?\s*(extends|super)\b|\s", "", written.decode())
    name, _, generic = plain.partition("<")
    name = name.rstrip("[]").rpartition(".")[2]
    if plain.endswith("]"):
        return f"{name}[]", name
    if "<" in generic:
        return name, ""
    return name, generic.rstrip(">").rpartition(",")[2].rpartition(".")[2]


def string_value(literal: Node) -> str:
    """Of a string, a text block or a character."""
    written = text(literal)
    inner = written[3:-3].strip() if written.startswith('"""') else written[1:-1]
    return _ESCAPE.sub(_unescaped, inner) if "\\" in inner else inner


def _unescaped(found: re.Match[str]) -> str:
    if found[3]:
        return _ESCAPED.get(found[3], found[3])
    return chr(int(found[1], 16) if found[1] else int(found[2], 8))


def words(name: str) -> list[str]:
    """`db`, `password` for DB_PASSWORD and for dbPassword."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
