"""Calls. One to the project's own code is followed; one to a library is looked up."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from ferrum.services.review.engine.source import inside, text
from ferrum.services.review.java.checks.secrets import is_a_secret
from ferrum.services.review.java.flow import (
    containers,
    cues,
    inputs,
    library,
    randomness,
    variables,
)
from ferrum.services.review.java.flow.classes import CONSTRUCTOR, Class, Method
from ferrum.services.review.java.flow.library import cryptography, sources
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.machine import RESPONSE_BODY, Evaluator, Frame, Machine
from ferrum.services.review.java.flow.state import State, joined
from ferrum.services.review.java.flow.values import (
    BUILT,
    CLASS,
    UNKNOWN,
    Value,
    combined,
    either,
)
from ferrum.services.review.java.syntax import (
    NOTHING,
    annotations,
    arguments,
    declared,
    modifiers,
    name_of,
    parameters,
    part,
    parts,
    supertypes,
    type_name,
)

_SHORT_BYTES, _IDLE_DEPTH = 300, 5
_ACCESSOR = re.compile(r"(?:get|is|(set))([A-Z])(\w*)")


def enter(machine: Machine, method: Method, this: Value, args: Sequence[Value]) -> Frame:
    """Runs a method. The frame's `returns` are all the ways in which it ends well."""
    frame = Frame(method.owner, this, method.node)
    if method.parameters and method.parameters[-1].type == "spread_parameter":
        fixed, rest = args[: len(method.parameters) - 1], args[len(method.parameters) - 1 :]
        is_an_array = len(rest) == 1 and rest[0].type.endswith("[]")
        args = [*fixed, rest[0] if is_an_array else containers.sequence(machine, "[]", rest)]
    _run(machine, frame, {}, method.parameters, args)
    name = randomness.name_of_result(method)
    for _, value, at in frame.returns:
        with machine.within(frame, {}):
            randomness.check_name(machine, name, value, at)
    return frame


def _run(
    machine: Machine, frame: Frame, seen: dict[str, Value], names: list[Node], args: Sequence[Value]
) -> None:
    with machine.within(frame, dict(seen)):
        for parameter, value in zip(names, args, strict=False):
            name, type = declared(parameter)
            randomness.check_name(machine, name, value, parameter)
            if parameter.type != "spread_parameter":
                frame.types[name], value = type, machine.typed(value, type)
            machine.state.locals[name] = value
        body = part(frame.code, "body")
        value = machine.run(body)
        frame.returns.append((machine.state, UNKNOWN if body.type == "block" else value, body))
        frame.returns[:] = [one for one in frame.returns if one[0].reached]
        machine.state = joined(state.copy() for state, *_ in frame.returns)


def _result(machine: Machine, frame: Frame) -> Value:
    """A method that answers yes or no passes on what it had checked when it said each."""
    results = []
    with machine.within(frame, {}):
        for state, value, at in frame.returns:
            value = machine.passed(state.settled(value), at, "is returned")
            if_true, if_false = (combined(state.facts, f) for f in (value.if_true, value.if_false))
            results.append(value._replace(if_true=if_true, if_false=if_false))
        return machine.typed(either(*results), part(frame.code, "type"))


def _invocation(machine: Machine, node: Node) -> Value:
    name, target = name_of(node), part(node, "object")
    receiver = machine.run(target)
    args = [machine.run(argument) for argument in arguments(node)]
    if target.type == "super":
        receiver = _as_superclass(machine)
    elif target is NOTHING:
        receiver = _implied_receiver(machine, name, len(args))
    return invoke(Call(machine, node, name, receiver, args), virtual=target.type != "super")


def invoke(call: Call, *, virtual: bool = True) -> Value:
    machine, receiver = call.machine, call.receiver
    if receiver.run and not library.combines_functions(call.name):
        return receiver.run(call.args)
    if not (owner := machine.class_of(receiver)):
        return library.result_of(call)
    owners = [owner]
    is_own = receiver.refs == machine.frame.this.refs and "abstract" in modifiers(owner.node)
    if virtual and not receiver.marks & {BUILT, CLASS} and (is_own or _matters(call)):
        owners += machine.classes.heirs(owner)
    chosen = [_overload(machine, one, call) for one in owners]
    methods = {one.node: one for one in chosen if one}
    if bodies := [one for one in methods.values() if one.body is not NOTHING]:
        return _follow(call, bodies, [o for o, m in zip(owners, chosen, strict=True) if m])
    if accessed := _implied_accessor(call, owner):
        return accessed
    for method in methods.values():
        if annotations(method.node) or _is_repository(method.owner):
            return machine.typed(UNKNOWN, part(method.node, "type"), method.owner.unit)
    above = [name for one in machine.classes.lineage(owner) for name in supertypes(one.node)]
    foreign = next((name for name in above if not machine.classes.named(name, owner.unit)), "")
    if owner.node.type == "enum_declaration":
        foreign = "Enum"
    return library.result_of(call.on(receiver._replace(type=foreign or receiver.type)))


def _follow(call: Call, methods: list[Method], owners: list[Class]) -> Value:
    machine = call.machine
    before, ends, results = machine.state, list[State](), []
    args = [machine.passed(one, call.node, f"is passed to `{call.name}`") for one in call.args]
    for method in methods:
        machine.state = before.copy() if len(methods) > 1 else before
        if (_matters(call) or _may_tell(machine, method)) and machine.may_enter(method.node):
            this = call.receiver
            if method.owner in owners[1:] or (method.owner in owners and BUILT not in this.marks):
                this = this._replace(type=method.owner.name, home=method.owner.unit)
            results.append(_result(machine, enter(machine, method, this, args)))
        else:
            guess = either(*(machine.whole(one).part(call.name) for one in args))
            results.append(machine.typed(guess, part(method.node, "type"), method.owner.unit))
        ends.append(machine.state)
    machine.state = joined(ends)
    return either(*results)


def _may_tell(machine: Machine, method: Method) -> bool:
    """Whether it is worth running though it is given nothing of note."""
    unit, (start, end) = method.owner.unit, method.body.byte_range
    if inside(cues.found_in(unit), method.node) or inputs.are_taken_in(unit.data):
        return True
    # It may give a constant or a field, or pass its arguments on.
    is_short = end - start < _SHORT_BYTES or machine.classes.helps(unit)
    return is_short and len(machine.frames) <= _IDLE_DEPTH


def _matters(call: Call) -> bool:
    """Whether it is given anything that could lead to a finding."""
    for value in (call.receiver, *call.args):
        if value.run or value.type == RESPONSE_BODY or inputs.REQUESTS.fullmatch(value.type):
            return True
        if call.machine.state.whole(value).carries_input:
            return True
    return any(library.is_followed(call, value) for value in call.args)


def _overload(machine: Machine, owner: Class, call: Call) -> Method | None:
    def fit(method: Method) -> int:
        types = (type_name(declared(one)[1]) for one in method.parameters)
        return sum(type == value.type for type, value in zip(types, call.args, strict=False))

    return max(machine.classes.methods(owner, call.name, len(call.args)), key=fit, default=None)


def _implied_accessor(call: Call, owner: Class) -> Value | None:
    """That of a record, or one that Lombok writes."""
    machine, found = call.machine, _ACCESSOR.fullmatch(call.name)
    name = found[2].lower() + found[3] if found else call.name
    if not machine.classes.field(owner, name) or len(call.args) != bool(found and found[1]):
        return None
    if not call.args:
        return variables.read_field(machine, call.receiver, name)
    variables.write_field(machine, call.receiver, name, call.args[0], call.node)
    return call.receiver


def _is_repository(owner: Class) -> bool:
    return any(name.endswith("Repository") for name in supertypes(owner.node))


def _implied_receiver(machine: Machine, name: str, count: int) -> Value:
    frame = machine.frame
    owner: Class | None = frame.owner
    while owner:
        if machine.classes.methods(owner, name, count):
            own = owner is frame.owner and frame.this.type
            return frame.this if own else Value(owner.name, owner.unit)
        owner = owner.outer
    if imported := machine.classes.imported(name, machine.unit):
        return Value(imported, machine.unit, marks=frozenset({CLASS}))
    return frame.this


def _as_superclass(machine: Machine) -> Value:
    above = next(supertypes(machine.frame.owner.node), "Object")
    return machine.frame.this._replace(type=above, home=machine.unit)


def _creation(machine: Machine, node: Node) -> Value:
    args = [machine.run(argument) for argument in arguments(node)]
    made = _construct(
        Call(machine, node, CONSTRUCTOR, machine.new(type_name(part(node, "type"))), args)
    )
    if (body := parts(node)[-1]).type != "class_body":
        return made
    methods = [one for one in parts(body) if one.type == "method_declaration"]
    for method in methods:
        _closure(machine, method)([UNKNOWN] * len(parameters(method)))
    return made._replace(run=_closure(machine, methods[0])) if len(methods) == 1 else made


def _chained_constructor(machine: Machine, node: Node) -> None:
    args = [machine.run(argument) for argument in arguments(node)]
    this = _as_superclass(machine) if part(node, "constructor").type == "super" else None
    own = machine.frame.this._replace(type=machine.frame.owner.name, home=machine.unit)
    _construct(Call(machine, node, CONSTRUCTOR, this or own, args))


def _construct(call: Call) -> Value:
    machine, made = call.machine, call.receiver
    if not (owner := machine.class_of(made)):
        return library.result_of(call)
    method = _overload(machine, owner, call)
    if method:
        _follow(call, [method], [])
        _check_what_it_keeps(call, method)
    if not method or method.node.type == "compact_constructor_declaration":
        unset = [
            name
            for name, field in owner.fields.items()
            if field.value is NOTHING and "static" not in modifiers(field.declaration)
        ]
        for name, value in zip(unset, call.args, strict=False):
            variables.write_field(machine, made, name, value, call.node)
    return made


def _check_what_it_keeps(call: Call, constructor: Method) -> None:
    """A framework calls the object's methods, so only names tell what they do with these."""
    for parameter, value in zip(constructor.parameters, call.args, strict=False):
        if any(is_a_secret(declared(parameter)[0], written) for written in value.texts):
            cryptography.report_secret(call, value)
        if sources.is_predictable(call, value):
            names = (constructor.owner.name, *constructor.owner.methods)
            if name := next(filter(randomness.names_a_secret, names), None):
                randomness.check_generator(call.machine, f"what `{name}` gives", call.node)


def _closure(machine: Machine, node: Node) -> "library.Function":
    outer, seen = machine.frame, dict(machine.state.locals)

    def run(args: Sequence[Value]) -> Value:
        if not machine.may_enter(node):
            return either(*(one.as_text() for one in args))
        frame, before = Frame(outer.owner, outer.this, node), machine.state.copy()
        names = parameters(node)
        _run(machine, frame, seen, names, [*args, *[UNKNOWN] * len(names)])
        # One that always throws may never be called.
        if not machine.state.reached:
            machine.state = before
        return _result(machine, frame)

    return run


def _method_reference(machine: Machine, node: Node) -> Value:
    target, name = machine.run(parts(node)[0]), text(node.children[-1])

    def run(args: Sequence[Value]) -> Value:
        if name == CONSTRUCTOR:
            return _construct(Call(machine, node, name, machine.new(target.type), args))
        owner = machine.class_of(target)
        if owner and not machine.classes.methods(owner, name, len(args)):
            args = args[:1]  # a library's caller offers as many as any function may take
        is_static = bool(owner and machine.classes.methods(owner, name, len(args)))
        on_first = args and (owner or target.type in (args[0].type, "String", "Object", "Cookie"))
        if CLASS in target.marks and on_first and not is_static and name != "valueOf":
            receiver = machine.as_type(args[0], target.type, "", target.home)
            return invoke(Call(machine, node, name, receiver, args[1:]))
        return invoke(Call(machine, node, name, target, args))

    return Value(run=run)


CALLS: dict[str, Evaluator] = {
    "method_invocation": _invocation,
    "object_creation_expression": _creation,
    "explicit_constructor_invocation": _chained_constructor,
    "lambda_expression": lambda machine, node: Value(run=_closure(machine, node)),
    "method_reference": _method_reference,
}
