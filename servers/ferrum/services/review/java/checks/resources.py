"""Files, sockets and database handles that a method opens, keeps to itself, and doesn't close."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import text
from ferrum.services.review.java.syntax import (
    NOTHING,
    arguments,
    bare,
    enclosing,
    name_of,
    parent,
    part,
    type_name,
)
from ferrum.services.review.java.unit import Unit, Variable

RULE = "resource-leak"

# Apart, since a search is quick only for a pattern that begins with plain text.
_CUES = (b"Files.", b"Connection", b"openStream")
_CREATION_CUE = re.compile(rb"new [\w.]*(File|Socket|Scanner|PrintWriter)")
_OPENERS = re.compile(
    r"File(In|Out)putStream|File(Reader|Writer)|(RandomAccess|Zip|Jar)File|(Server)?Socket"
)
_WRAPPERS = re.compile(r"\w+(Stream|Reader|Writer)|Scanner")
_OF_FILES = re.compile(r"new(\w+(Stream|Reader|Writer)|ByteChannel)|lines|list|walk|find")
_ENDS_A_USE = re.compile(r"(read|write|print|next|forEach|find|to[A-Z])\w*|count|collect|\w+Match")
_OPEN_NOTHING = ("identifier", "decimal_integer_literal")
_STATEMENTS = ("createStatement", "prepareStatement", "prepareCall")
_ONLY_USE = re.compile(
    r"load\w*|store\w*|read\w*|parse|copy|transferTo|toString|toByteArray|write\w*"
)


def _leaks(unit: Unit) -> Iterator[Hit]:
    if not (any(cue in unit.data for cue in _CUES) or _CREATION_CUE.search(unit.data)):
        return
    for variable in unit.variables:
        if not variable.is_local or variable.value.type in _OPEN_NOTHING:
            continue
        if (opening := _opening(unit, variable)) is NOTHING:
            continue
        uses = [
            use
            for use in unit.mentions(variable.name, variable.scope)
            if use.start_byte > opening.end_byte
        ]
        fates = [_fate(unit, use) for use in uses]
        if "handed on" in fates:
            continue
        closings = [use for use, fate in zip(uses, fates, strict=True) if fate == "closed"]
        if not closings:
            yield unit.hit(RULE, opening, f"`{variable.name}` is never closed.")
        elif len(uses) > len(closings) and all(_is_skipped_by_a_throw(use) for use in closings):
            message = f"`{variable.name}` stays open if anything throws before its `close`."
            yield unit.hit(RULE, opening, message, Severity.LOW)


def _never_held(unit: Unit) -> Iterator[Hit]:
    """Opened in passing, so that there is no name by which to close it."""
    made = (node for type, node in unit.creations if _WRAPPERS.fullmatch(type))
    for node in (
        *made,
        *unit.calls("lines", "list", "walk", "newInputStream", "newBufferedReader"),
    ):
        if not _opens(unit, node):
            continue
        around = parent(node)
        if around.type == "argument_list":
            is_lost = bool(_ONLY_USE.fullmatch(name_of(parent(around))))
        else:
            is_lost = part(around, "object") == node and bool(
                _ENDS_A_USE.fullmatch(_last_call(around))
            )
        if is_lost and enclosing(node, "resource") is NOTHING:
            yield unit.hit(RULE, node, "This is opened, used once, and never closed.")


def _last_call(call: Node) -> str:
    while part(parent(call), "object") == call:
        call = parent(call)
    return name_of(call)


def _opening(unit: Unit, variable: Variable) -> Node:
    """The expression that gives the variable an open resource."""
    value = bare(variable.value)
    if value is NOTHING or value.type == "null_literal":
        if not re.search("Stream|Reader|Writer|Connection|Statement|Socket|Scanner", variable.type):
            return NOTHING
        around = (parent(use) for use in unit.mentions(variable.name, variable.scope)[:3])
        assigned = (one for one in around if one.type == "assignment_expression")
        value = bare(part(next(assigned, NOTHING), "right"))
    return value if _opens(unit, value, variable.type) else NOTHING


def _opens(unit: Unit, value: Node, declared: str = "") -> bool:
    if value.type == "object_creation_expression":
        type, inner = type_name(part(value, "type")), next(iter(arguments(value)), NOTHING)
        if _OPENERS.fullmatch(type):
            return not re.search(r"FileDescriptor|\bfd", text(inner))
        names = ("File", "Path") if type == "Scanner" else ("File", "Path", "String")
        if type in ("Scanner", "PrintWriter", "PrintStream") and unit.type_of(inner) in names:
            return True
        return bool(_WRAPPERS.fullmatch(type)) and _opens(unit, inner)
    if value.type != "method_invocation":
        return False
    name, receiver = name_of(value), part(value, "object")
    if name in _STATEMENTS:
        # A statement is closed with its connection, if this method closes that.
        connection = unit.variable(receiver)
        return connection is not None and not (
            connection.is_local or connection.declaration.type == "resource"
        )
    if name == "getConnection":
        from_a_pool = text(receiver).endswith("DriverManager") or "Source" in unit.type_of(receiver)
        return from_a_pool or (receiver is NOTHING and declared == "Connection")
    if name == "accept":
        return declared == "Socket"
    return name == "openStream" or bool(text(receiver) == "Files" and _OF_FILES.fullmatch(name))


def _fate(unit: Unit, use: Node) -> str:
    around = parent(use)
    if around.type == "resource":
        return "handed on"
    if around.type == "method_invocation":
        if name_of(around) == "getChannel":
            return "handed on"
        return "closed" if name_of(around) == "close" else "used"
    if around.type == "binary_expression":
        return "used"
    taker = parent(around) if around.type == "argument_list" else NOTHING
    if taker.type == "object_creation_expression" and parent(taker).type == "variable_declarator":
        wrapper = parent(taker)
        others = unit.mentions(name_of(wrapper), enclosing(wrapper, "block"))[1:]
        is_a_wrapper = _WRAPPERS.fullmatch(type_name(part(taker, "type")))
        if is_a_wrapper and all(_fate(unit, other) == "used" for other in others):
            return "used"
    return "used" if _ONLY_USE.fullmatch(name_of(taker)) else "handed on"


def _is_skipped_by_a_throw(closing: Node) -> bool:
    return enclosing(closing, "finally_clause", "catch_clause", "lambda_expression") is NOTHING


CHECKS = (_leaks, _never_held)
