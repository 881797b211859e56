"""Comparisons that don't compare what they seem to."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.source import text
from ferrum.services.review.java.syntax import (
    METHODS,
    arguments,
    bare,
    declared,
    enclosing,
    first,
    modifiers,
    name_of,
    operands,
    operator,
    parameters,
    parent,
    part,
    parts,
    tokens,
    type_name,
)
from ferrum.services.review.java.unit import Unit

_BOXES = ("Integer", "Long", "Short", "Double", "Float", "Character", "BigDecimal", "BigInteger")
_NEVER_OBJECTS = ("null_literal", "decimal_integer_literal", "character_literal", "this")
_IDLE_ON_EQUALS = frozenset({"==", "!=", "<", ">", "<=", ">=", "&&", "||"})
_REAL = ("equals", "equalsIgnoreCase", "compareTo", "charAt")
_MAY_BE_NAN = ("", "double", "float")
_WHOLE_NUMBERS = ("int", "long")


def _identities(unit: Unit) -> Iterator[Hit]:
    for node in unit.comparisons:
        left, right = operands(node)
        if right.type in _NEVER_OBJECTS or left.type in _NEVER_OBJECTS:
            continue
        if any(one.type == "field_access" and text(one).endswith(".NaN") for one in (left, right)):
            yield unit.hit("nan-comparison", node, "Nothing equals NaN, not even NaN.")
            continue
        type, sign = unit.type_of(left), operator(node)
        if type not in ("", "String", *_BOXES):
            continue
        types = type, unit.type_of(right)
        literal = "string_literal" in (left.type, right.type)
        # What is compared with a string, and comes from a getter, is one too.
        sure = (
            t == "String" or name_of(n).startswith("get")
            for t, n in zip(types, (left, right), strict=True)
        )
        if (literal or ("String" in types and all(sure))) and not _is_deliberate(unit, node):
            message = (
                f"`{sign}` asks whether these are one object, not whether their text is equal."
            )
            yield unit.hit("string-identity", node, message)
        elif type in _BOXES and types[1] == type and not _is_deliberate(unit, node):
            message = f"`{sign}` asks whether these are one `{type}`, not whether they are equal."
            yield unit.hit("boxed-identity", node, message)


def _is_deliberate(unit: Unit, comparison: Node) -> bool:
    """A short cut before a real comparison of the same two, or strings that are interned."""
    both = {tokens(one) for one in operands(comparison)}
    around = enclosing(comparison, *METHODS, "class_body")
    for name in _REAL:
        for call in map(parent, unit.mentions(name, around)[:20]):
            involved = {tokens(one) for one in (part(call, "object"), *arguments(call))}
            if both <= involved or (
                name == "charAt" and both & involved and '"' not in text(comparison)
            ):
                return True
    return bool(unit.mentions("intern"))


def _same_operands(unit: Unit) -> Iterator[Hit]:
    data = unit.data
    for node in unit.nodes("binary_expression"):
        left, right = node.child(0) or node, node.child(2) or node
        (a, b), (c, d) = left.byte_range, right.byte_range
        if b - a == d - c and data[a:b] == data[c:d] and operator(node) in _IDLE_ON_EQUALS:
            # `x != x` is the old test for NaN.
            for_nan = operator(node) in ("==", "!=") and unit.type_of(left) in _MAY_BE_NAN
            if not (for_nan or _has_effects(left)):
                message = f"Both sides of `{operator(node)}` are the same."
                yield unit.hit("self-comparison", node, message)
    for call in unit.calls("equals", "compareTo", "equalsIgnoreCase"):
        given, receiver = arguments(call), part(call, "object")
        if len(given) == 1 and given[0].text == receiver.text and not _has_effects(receiver):
            yield unit.hit("self-comparison", call, "This compares an object with itself.")


def _has_effects(node: Node) -> bool:
    return bool(re.search(r"\+\+|--|[^=!<>]=[^=]|\b(?!get|is|size|length)\w+\(", text(node)))


def _repeated_conditions(unit: Unit) -> Iterator[Hit]:
    chained: set[Node] = set()
    for node in unit.nodes("if_statement"):
        seen: set[bytes | None] = set()
        while node.type == "if_statement" and node not in chained:
            condition = part(node, "condition")
            if condition.text in seen and not _has_effects(condition):
                message = "An earlier branch has this same condition, so this one never runs."
                yield unit.hit("repeated-condition", condition, message)
            seen.add(condition.text)
            chained.add(node)
            node = part(node, "alternative")


def _equality(unit: Unit) -> Iterator[Hit]:
    for name in unit.mentions("equals"):
        method = parent(name)
        if method.type != "method_declaration" or len(given := parameters(method)) != 1:
            continue
        body = parent(method)
        if body.type != "class_body" or parent(body).type == "record_declaration":
            continue
        siblings = [one for one in parts(body) if one.type == "method_declaration"]
        taken, owner = type_name(declared(given[0])[1]), parent(body)
        is_alone = [*map(name_of, siblings)].count("equals") == 1
        if taken == "Object":
            # What it inherits may have one that fits.
            above = text(part(owner, "superclass"))
            inherits = above and (" Abstract" in above or "super.equals" in text(method))
            defined = "hashCode" in map(name_of, siblings) or b"EqualsAndHashCode" in unit.data
            if not (defined or inherits or "abstract" in modifiers(method)):
                message = "This class has `equals` but no `hashCode`, so hash tables will lose it."
                yield unit.hit("equals-without-hashcode", name, message)
        elif taken == name_of(owner) and is_alone and not owner.child_by_field_name("superclass"):
            message = f"`equals({taken})` doesn't override `equals(Object)`."
            yield unit.hit("equals-overload", name, message)


def _divisions(unit: Unit) -> Iterator[Hit]:
    for type in unit.nodes("floating_point_type"):
        holder = parent(type)
        values = [part(one, "value") for one in holder.children_by_field_name("declarator")]
        if holder.type == "method_declaration" and not unit.nodes(
            "lambda_expression", within=holder
        ):
            values = [first(one) for one in unit.nodes("return_statement", within=holder)]
        for value in (one for one in map(bare, values) if operator(one) == "/"):
            if all(unit.type_of(one) in _WHOLE_NUMBERS for one in operands(value)):
                message = f"The fraction is dropped before the result becomes a `{text(type)}`."
                yield unit.hit("integer-division", value, message)


def _self_assignments(unit: Unit) -> Iterator[Hit]:
    for node in unit.nodes("assignment_expression"):
        left, right = part(node, "left"), part(node, "right")
        if right.type not in ("identifier", "field_access") or operator(node) != "=":
            continue
        name = right.text or b""
        if left.text == name or (
            left.text == b"this." + name
            and (variable := unit.variable(right))
            and variable.is_field
            and not _is_captured(node)
        ):
            yield unit.hit("self-assignment", node, f"`{tokens(right)}` is assigned to itself.")


def _is_captured(node: Node) -> bool:
    """Whether a pattern around it may declare the name anew."""
    return b"instanceof" in (enclosing(node, "method_declaration").text or b"")


CHECKS = (
    _identities,
    _same_operands,
    _repeated_conditions,
    _equality,
    _divisions,
    _self_assignments,
)
