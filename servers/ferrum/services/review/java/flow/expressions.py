"""Expressions, but for calls."""

from tree_sitter import Node

from ferrum.services.review.engine.source import text
from ferrum.services.review.java.flow import containers, operators, variables
from ferrum.services.review.java.flow.machine import Evaluator, Machine
from ferrum.services.review.java.flow.state import SIZE, joined
from ferrum.services.review.java.flow.values import (
    BOOLEAN,
    NULL,
    UNKNOWN,
    Value,
    combined,
    common,
    constant,
    either,
)
from ferrum.services.review.java.syntax import (
    NOTHING,
    first,
    name_of,
    operator,
    part,
    parts,
    string_value,
    type_name,
)

_MAX_ITEMS = 200


def _text(machine: Machine, node: Node) -> Value:
    value = constant(string_value(node), "char" if node.type == "character_literal" else "")
    return value._replace(literal=(machine.step(node, "is written here"),)) if value.lead else value


def _number(machine: Machine, node: Node) -> Value:
    written = text(node).replace("_", "").rstrip("lL")
    try:
        if node.type == "decimal_floating_point_literal":
            return constant(float(written.rstrip("fFdD")), "double")
        return constant(int(written, 8 if node.type == "octal_integer_literal" else 0), "int")
    except ValueError:
        return UNKNOWN


def _binary(machine: Machine, node: Node) -> Value:
    left, sign = machine.run(part(node, "left")), operator(node)
    if sign in ("&&", "||"):
        return _short_circuit(machine, left, part(node, "right"), sign == "&&")
    right = machine.run(part(node, "right"))
    if sign == "+":
        left, right = machine.state.whole(left), machine.state.whole(right)
    return operators.apply(sign, left, right)


def _short_circuit(machine: Machine, left: Value, rest: Node, is_and: bool) -> Value:
    """`a || b` is worked out as `!(!a && !b)`."""
    before = machine.state
    machine.state = before.given(left, is_and)
    right = machine.run(rest)
    learned = machine.state.facts
    machine.state = joined([machine.state, before.given(left, not is_and)])
    a, b = (left, right) if is_and else (operators.negated(left), operators.negated(right))
    if not (a.may_be(True) and b.may_be(True)):
        both = constant(False)
    elif not a.may_be(False):
        both = b
    else:
        if_false = common(a.if_false, combined(learned, b.if_false))
        both = BOOLEAN._replace(if_true=combined(learned, b.if_true), if_false=if_false)
    return both if is_and else operators.negated(both)


def _unary(machine: Machine, node: Node) -> Value:
    value, sign = machine.run(part(node, "operand")), operator(node)
    if sign == "!":
        return operators.negated(value)
    return operators.apply(sign, constant(0, "int"), value)


def _assignment(machine: Machine, node: Node) -> Value:
    target, value = part(node, "left"), machine.run(part(node, "right"))
    if sign := operator(node).removesuffix("="):
        value = operators.apply(sign, machine.run(target), machine.state.whole(value))
    variables.assign(machine, target, value)
    return value


def _update(machine: Machine, node: Node) -> Value:
    target = first(node)
    old = machine.run(target)
    new = operators.apply("+" if b"++" in (node.text or b"") else "-", old, constant(1, "int"))
    variables.assign(machine, target, new)
    return old if target.start_byte == node.start_byte else new


def _cast(machine: Machine, node: Node) -> Value:
    return machine.typed(machine.run(part(node, "value")), part(node, "type"))


def _instance_of(machine: Machine, node: Node) -> Value:
    value = machine.run(part(node, "left"))
    if name := name_of(node):
        variables.declare(machine, name, part(node, "right"), value, node)
    return BOOLEAN


def _array(machine: Machine, node: Node) -> Value:
    """One that is filled with constants counts as written out, as a key may be."""
    items = [machine.run(item) for item in parts(node)[:_MAX_ITEMS]]
    array = containers.sequence(machine, "[]", items)
    if items and all(item.is_constant and item.type != "String" for item in items):
        return array._replace(literal=(machine.step(node, "is written here"),))
    return array


def _new_array(machine: Machine, node: Node) -> Value:
    element = type_name(part(node, "type"))
    listed = part(node, "value")
    array = machine.new("", {SIZE: UNKNOWN}) if listed is NOTHING else _array(machine, listed)
    return array._replace(type=f"{element}[]", element=element)


def _item(machine: Machine, node: Node) -> Value:
    array, index = machine.run(part(node, "array")), machine.run(part(node, "index"))
    item = containers.item(machine, array, index)
    return either(item, index.as_text()) if index.taints else item


EXPRESSIONS: dict[str, Evaluator] = {
    **dict.fromkeys(("string_literal", "character_literal"), _text),
    **dict.fromkeys(("decimal_integer_literal", "hex_integer_literal"), _number),
    **dict.fromkeys(("octal_integer_literal", "decimal_floating_point_literal"), _number),
    **dict.fromkeys(("true", "false"), lambda _, node: constant(node.type == "true", "boolean")),
    **dict.fromkeys(("this", "super"), lambda machine, _: machine.frame.this),
    **dict.fromkeys(("array_initializer", "element_value_array_initializer"), _array),
    "null_literal": lambda *_: NULL,
    "identifier": variables.read_name,
    "field_access": variables.read_member,
    "binary_expression": _binary,
    "unary_expression": _unary,
    "assignment_expression": _assignment,
    "update_expression": _update,
    "cast_expression": _cast,
    "instanceof_expression": _instance_of,
    "array_creation_expression": _new_array,
    "array_access": _item,
}
