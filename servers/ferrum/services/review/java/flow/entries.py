"""Chooses the methods that are worth running, and runs each as a framework would call it."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit, Place, Problem
from ferrum.services.review.engine.language import Files
from ferrum.services.review.engine.source import holds, line_of
from ferrum.services.review.java.flow import calls, cues, inputs, variables
from ferrum.services.review.java.flow.classes import Classes, Method
from ferrum.services.review.java.flow.expressions import EXPRESSIONS
from ferrum.services.review.java.flow.library import responses
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.machine import Frame, Machine, TooLongError
from ferrum.services.review.java.flow.statements import STATEMENTS
from ferrum.services.review.java.flow.values import UNKNOWN
from ferrum.services.review.java.syntax import (
    CLASSES,
    METHODS,
    NOTHING,
    enclosing,
    first,
    modifiers,
    name_of,
    parent,
    part,
    type_name,
)
from ferrum.services.review.java.unit import Unit

_EVALUATORS = STATEMENTS | EXPRESSIONS | calls.CALLS
_MEMBERS = (*METHODS, "field_declaration", "static_initializer")
_HOPS, _SMALL_BYTES = 1, 6000


class Flows:
    def __init__(self, files: Files) -> None:
        self._files = files

    def follow(self, unit: Unit) -> Iterator[Hit | Problem]:
        takes_input = inputs.are_taken_in(unit.data)
        for member in unit.nodes(*_MEMBERS) if takes_input else self._near_cues(unit):
            machine = self._machine(unit, member, takes_input)
            try:
                _enter(machine, member)
            except (TooLongError, RecursionError):
                message = "analysed in part: a method is too long or too nested to follow its data"
                yield Problem(unit.path, line_of(member), message)
            yield from machine.hits
        self._classes.forget()

    def may_reach(self, unit: Unit, place: Place) -> bool:
        """False for a branch that constants keep from ever running."""
        node = unit.root.descendant_for_byte_range(place.start, place.end) or NOTHING
        test = enclosing(node, "if_statement")
        code = enclosing(test, *METHODS, "lambda_expression")
        branches = (part(test, name) for name in ("consequence", "alternative"))
        branch = next((one for one in branches if holds(one, node)), None)
        if code.type not in METHODS or not branch:
            return True
        machine = self._machine(unit, code, takes_input=True)
        machine.awaited = branch
        method = Method(machine.frame.owner, code)
        try:
            calls.enter(machine, method, machine.frame.this, [UNKNOWN] * len(method.parameters))
        except (TooLongError, RecursionError):
            return True
        return machine.awaited is None

    def _machine(self, unit: Unit, member: Node, takes_input: bool) -> Machine:
        around = enclosing(member, *CLASSES)
        # After a syntax error, a method may be left without its class.
        owner = self._classes.of(unit, unit.root if around is NOTHING else around)
        machine = Machine(self._classes, _EVALUATORS, Frame(owner, UNKNOWN, member), takes_input)
        machine.frame.this = machine.as_type(UNKNOWN, owner.name or "?", "", unit)
        return machine

    @cached_property
    def _classes(self) -> Classes:
        return Classes(self._files, cues.leaves_it_to_callers)

    def _near_cues(self, unit: Unit) -> list[Node]:
        """The members with cues or helpers, and those that use these; in a small file, all."""
        helpers = self._classes.helpers - {PurePosixPath(unit.path).stem}
        found = [*cues.found_in(unit), *(node for type, node in unit.creations if type in helpers)]
        named = unit.mentions_of_any(helpers)
        found += [node for node in named if parent(node).type.startswith("method_")]
        fields = unit.nodes("field_declaration")
        found += [first(one) for one in fields if type_name(part(one, "type")) in helpers]
        if found and len(unit.data) < _SMALL_BYTES:
            return unit.nodes(*_MEMBERS)
        chosen: set[Node] = set()
        for _ in range(_HOPS + 1):
            more = {enclosing(node, *_MEMBERS) for node in found} - {NOTHING} - chosen
            chosen |= more
            declared = (
                d for one in more for d in one.children_by_field_name("declarator") or [one]
            )
            found = unit.mentions_of_any(set(map(name_of, declared)))
        return sorted(chosen, key=lambda member: member.start_byte)


def _enter(machine: Machine, member: Node) -> None:
    owner, this = machine.frame.owner, machine.frame.this
    if member.type == "static_initializer":
        machine.run(member)
    elif member.type == "field_declaration":
        for declarator in member.children_by_field_name("declarator"):
            variables.read_field(machine, this, name_of(declarator))
    else:
        _call(machine, Method(owner, member))


def _call(machine: Machine, method: Method) -> None:
    name, this = name_of(method.node), machine.frame.this
    if "private" in modifiers(method.node) and any(
        call.end_byte < method.node.start_byte or call.start_byte > method.node.end_byte
        for call in machine.unit.calls(name)
    ):
        return  # its callers know more of what it is given
    args = [inputs.given_to(method, parameter) for parameter in method.parameters]
    if method.body is NOTHING:
        if any(value.carries_input for value in args):
            result = calls.invoke(Call(machine, method.node, name, this, args))
            responses.check_answer(machine, method, result, method.node)
        return
    for state, value, at in calls.enter(machine, method, this, args).returns:
        machine.state = state
        if inputs.is_handler(method):
            responses.check_answer(machine, method, value, at)
