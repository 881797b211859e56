"""Reading and writing locals and fields. A field's first value is worked out when it is read."""

import re

from tree_sitter import Node

from ferrum.services.review.engine.findings import Step, place_of
from ferrum.services.review.engine.source import holds, text
from ferrum.services.review.java.flow import containers, inputs, randomness
from ferrum.services.review.java.flow.classes import CONSTRUCTOR, Class
from ferrum.services.review.java.flow.machine import Frame, Machine
from ferrum.services.review.java.flow.state import joined
from ferrum.services.review.java.flow.values import (
    BUILT,
    CLASS,
    UNKNOWN,
    Value,
    constant,
)
from ferrum.services.review.java.syntax import (
    NOTHING,
    annotations,
    arguments,
    bare,
    declared,
    element,
    modifiers,
    parent,
    part,
    parts,
)
from ferrum.services.review.java.unit import Unit, Variable

_INJECTED = {"Value", "Autowired", "Inject", "Resource", "ConfigProperty"}
_SET_UP = ("static_initializer", "block")


def declare(machine: Machine, name: str, type: Node, value: Value, at: Node) -> None:
    machine.frame.types[name] = type
    randomness.check_name(machine, name, value, at)
    value = machine.typed(value, type)
    machine.state.locals[name] = machine.passed(value, at, f"is assigned to `{name}`")


def assign(machine: Machine, target: Node, value: Value) -> None:
    target = bare(target)
    if target.type == "array_access":
        array, index = machine.run(part(target, "array")), machine.run(part(target, "index"))
        randomness.check_name(machine, text(part(target, "array")), value, target)
        containers.put(machine, array, index, machine.passed(value, target, "is put in an array"))
    elif target.type == "field_access":
        holder = machine.run(part(target, "object"))
        write_field(machine, holder, text(part(target, "field")), value, target)
    elif (name := text(target)) in machine.state.locals:
        declare(machine, name, machine.frame.types.get(name, NOTHING), value, target)
    else:
        write_field(machine, _holder(machine, name) or machine.frame.this, name, value, target)


def read_name(machine: Machine, node: Node) -> Value:
    name = text(node)
    if found := machine.state.locals.get(name):
        return found
    if holder := _holder(machine, name):
        return read_field(machine, holder, name)
    if own := machine.classes.named(name, machine.unit) if name.isupper() else None:
        return name_of_class(own)
    return _unseen(name, machine.unit)


def read_member(machine: Machine, node: Node) -> Value:
    holder, name = machine.run(part(node, "object")), text(part(node, "field"))
    if name in ("this", "super"):
        return machine.frame.this
    if name == "length":
        items = containers.in_order(machine, holder)
        return Value("int") if items is None else constant(len(items), "int")
    return read_field(machine, holder, name)


def read_field(machine: Machine, holder: Value, name: str) -> Value:
    owner = machine.class_of(holder)
    if not (found := machine.classes.field(owner, name) if owner else None):
        if holder.taints or holder.refs:
            return machine.state.load(holder, name) or holder.part(name)
        return _unseen(name, holder.home if owner else machine.unit)
    owner, field = found
    holder = _statics(owner) if _is_static(field) else holder
    if not (value := machine.state.load(holder, name)):
        value = _first_value(machine, holder, owner, field)
    return value


def write_field(machine: Machine, holder: Value, name: str, value: Value, at: Node) -> None:
    randomness.check_name(machine, name, value, at)
    owner = machine.class_of(holder)
    if owner and (found := machine.classes.field(owner, name)):
        owner, field = found
        value = machine.typed(value, part(field.declaration, "type"), owner.unit)
        holder = _statics(owner) if _is_static(field) else holder
    machine.state.store(holder, name, machine.passed(value, at, f"is stored in `{name}`"))


def name_of_class(owner: Class) -> Value:
    return Value(owner.name, owner.unit, marks=frozenset({CLASS}))


def _holder(machine: Machine, name: str) -> Value | None:
    """The object or the class whose field a bare name means."""
    frame, classes = machine.frame, machine.classes
    owner: Class | None = frame.owner
    while owner:
        if classes.field(owner, name):
            if owner is frame.owner and frame.this.type:
                return frame.this
            return _statics(owner)
        owner = owner.outer
    imported = classes.named(classes.imported(name, machine.unit), machine.unit)
    return name_of_class(imported) if imported else None


def _unseen(name: str, unit: Unit | None) -> Value:
    """A class, or a library's field. The name of a constant tells something of its value."""
    if name in ("TRUE", "FALSE"):
        return constant(name == "TRUE", "boolean")
    if not name[:1].isupper():
        return Value(name[:1].upper() + name[1:])
    if name.isupper() and name not in ("URI", "URL", "UUID", "ESAPI", "JAXB"):
        return Value(options=(name,))
    return Value(name, unit, marks=frozenset({CLASS}))


def _statics(owner: Class) -> Value:
    return Value(owner.name, owner.unit, refs=(hash(owner.key),))


def _is_static(field: Variable) -> bool:
    implied = field.declaration.type in ("constant_declaration", "enum_constant")
    return implied or "static" in modifiers(field.declaration)


def _first_value(machine: Machine, holder: Value, owner: Class, field: Variable) -> Value:
    state, type = machine.state, part(field.declaration, "type")
    if field.declaration.type == "enum_constant":
        return _enum_constant(machine, owner, field)
    given = inputs.given_to_field(machine, holder, owner, field)
    if given or _INJECTED & annotations(field.declaration).keys():
        value = machine.typed(given or _injected(owner, field), type, owner.unit)
        state.store(holder, field.name, value)
        return value
    if not machine.may_enter(field.declarator):
        return machine.typed(UNKNOWN, type, owner.unit)
    with machine.within(Frame(owner, holder, field.declarator), {}):
        value = machine.typed(machine.run(field.value), type)
        randomness.check_name(machine, field.name, value, field.declarator)
        machine.state.store(holder, field.name, value)
        set_ups = _set_up(machine, holder, owner, field)
    value = machine.state.load(holder, field.name) or value
    if _may_change(owner, field, set_ups):
        machine.state.store(holder, field.name, value := value._replace(exact=False))
    return value


def _injected(owner: Class, field: Variable) -> Value:
    """Settings may give anything, but `${name:default}` shows one thing that it can be."""
    literal = element(annotations(field.declaration).get("Value", NOTHING), "value")
    if not (found := re.fullmatch(r'"\$\{[^:{}]+:([^{}]+)\}"', text(literal))):
        return UNKNOWN
    written = Step(place_of(owner.unit, literal), "is written here")
    return Value(options=(found[1],), literal=(written,))


def _enum_constant(machine: Machine, owner: Class, field: Variable) -> Value:
    """Its arguments are taken to fill the enum's fields in their order."""
    names = [name for name, one in owner.fields.items() if not _is_static(one)]
    given = [one for one in arguments(field.declaration) if one.type.endswith("_literal")]
    with machine.within(Frame(owner, UNKNOWN, field.declarator), {}):
        made = machine.new(owner.name, dict(zip(names, map(machine.run, given), strict=False)))
    return made._replace(options=(field.name,), exact=True)


def _set_up(machine: Machine, holder: Value, owner: Class, field: Variable) -> list[Node]:
    """Runs the initializers that name the field, and a constructor if none was seen to run."""
    if len(owner.unit.mentions(field.name)) < 2:
        return []
    code = [member for member in owner.members if member.type in _SET_UP]
    if BUILT not in holder.marks:
        code += [one.node for one in owner.methods.get(CONSTRUCTOR, ())[-1:]]
        code += [one.node for one in owner.methods.get("init", ())]
        code += [one for one in owner.members if "PostConstruct" in annotations(one)]
    code = [one for one in code if owner.unit.mentions(field.name, one)]
    for member in (one for one in code if machine.may_enter(one) and machine.frames[0].code != one):
        before, frame = machine.state.copy(), Frame(owner, holder, member)
        with machine.within(frame, {}):
            for name, type in map(declared, parts(part(member, "parameters"))):
                declare(machine, name, type, UNKNOWN, member)
            machine.run(member if member.type in _SET_UP else part(member, "body"))
            ends = joined([machine.state, *(state for state, *_ in frame.returns)])
            machine.state = ends if ends.reached else before
    return code


def _may_change(owner: Class, field: Variable, set_ups: list[Node]) -> bool:
    stated = modifiers(field.declaration)
    if "final" in stated or field.declaration.type == "constant_declaration":
        return False
    if "private" not in stated or re.search(rb"@(Setter|Data|Configuration)", owner.unit.data):
        return True
    for mention in owner.unit.mentions(field.name)[:200]:
        target = around if (around := parent(mention)).type == "field_access" else mention
        around = parent(target)
        written = around.type == "update_expression" or (
            around.type == "assignment_expression" and part(around, "left") == target
        )
        if written and not any(holds(one, mention) for one in set_ups):
            return True
    return False
