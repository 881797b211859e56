"""Statements: which ways through the code there are, and where they meet."""

from collections.abc import Iterator
from contextlib import contextmanager

from tree_sitter import Node

from ferrum.services.review.engine.source import text
from ferrum.services.review.java.flow import containers, variables
from ferrum.services.review.java.flow.machine import Evaluator, Exit, Machine
from ferrum.services.review.java.flow.operators import equal
from ferrum.services.review.java.flow.state import State, joined
from ferrum.services.review.java.flow.values import BOOLEAN, Value, combined, constant, either
from ferrum.services.review.java.syntax import (
    LOOPS,
    NOTHING,
    TRIES,
    first,
    name_of,
    parent,
    part,
    parts,
)

_ROUNDS = 2


def _in_order(machine: Machine, node: Node) -> Value | None:
    value = None
    for child in parts(node):
        value = machine.run(child)
    return value


def _declaration(machine: Machine, node: Node) -> None:
    for declarator in node.children_by_field_name("declarator") or [node]:
        value = machine.run(part(declarator, "value"))
        variables.declare(machine, name_of(declarator), part(node, "type"), value, declarator)


def _if(machine: Machine, node: Node) -> Value:
    """The conditional operator too."""
    condition = machine.run(part(node, "condition"))
    before, ends, values = machine.state, [], []
    machine.spend(_weight(before))
    for outcome, branch in ((True, "consequence"), (False, "alternative")):
        machine.state = before.given(condition, outcome)
        value = machine.run(part(node, branch))
        ends.append(machine.state)
        if machine.state.reached:
            values.append(machine.state.settled(value))
    machine.state = joined(ends)
    return either(*values)


def _loop(machine: Machine, node: Node) -> None:
    for start in node.children_by_field_name("init"):
        machine.run(start)
    items = machine.run(part(node, "value"))
    ends: list[State] = []
    with _exit(machine, node, "loop") as exit:
        for round in range(_ROUNDS + 1):
            before = machine.state
            if node.type != "do_statement" or round:
                condition = _goes_on(machine, node, items)
                ends.append(machine.state.given(condition, False))
                machine.state = machine.state.given(condition, True)
            else:
                machine.state = before.copy()
            if round == _ROUNDS or not machine.state.reached:
                break
            machine.spend(_weight(before))
            machine.run(part(node, "body"))
            machine.state, exit.continues = joined([machine.state, *exit.continues]), []
            for update in node.children_by_field_name("update"):
                machine.run(update)
            machine.state = machine.state.widened(before)
    machine.state = joined(ends)
    if node.type.endswith("for_statement") and machine.state.reached:
        # What was checked of each item holds for all, even where there were none.
        machine.state.facts = combined(machine.state.facts, joined(ends[1:]).facts)
    machine.state = joined([machine.state, *exit.breaks])


def _goes_on(machine: Machine, loop: Node, items: Value) -> Value:
    if loop.type == "enhanced_for_statement":
        item = containers.any_item(machine, items)
        variables.declare(machine, name_of(loop), part(loop, "type"), item, part(loop, "name"))
        return BOOLEAN
    condition = part(loop, "condition")
    return constant(True) if condition is NOTHING else machine.run(condition)


def _switch(machine: Machine, node: Node) -> Value:
    subject = machine.run(part(node, "condition"))
    cases, unmatched, entries = parts(part(node, "body")), machine.state, []
    default = None
    for number, case in enumerate(cases):
        machine.spend(_weight(unmatched))
        labels = [one for one in case.named_children if one.type == "switch_label"]
        if any((one.text or b"").endswith(b"default") for one in labels):
            default = number
        ways = []
        for label in (one for listed in labels for one in parts(listed)):
            machine.state = unmatched
            matches = _matches(machine, subject, label)
            ways.append(machine.state.given(matches, True))
            unmatched = machine.state.given(matches, False)
        entries.append(ways)
    with _exit(machine, node, "switch") as exit:
        machine.state = State(reached=False)
        for number, case in enumerate(cases):
            ways = [machine.state, *entries[number]]
            if number == default:
                ways.append(unmatched)
            machine.state = joined(ways)
            value = _in_order(machine, case)
            if case.type == "switch_rule":
                _leave(machine, exit, value)
    ends = [machine.state, *exit.breaks]
    if default is None:
        ends.append(unmatched)
    machine.state = joined(ends)
    # Where its value is used, the compiler has seen to it that some case matches.
    return either(*exit.yields)


def _matches(machine: Machine, subject: Value, label: Node) -> Value:
    if label.type == "pattern" and (pattern := parts(first(label))):
        variables.declare(machine, text(pattern[-1]), pattern[0], subject, label)
    if label.type in ("pattern", "guard"):
        return BOOLEAN
    value = machine.run(label)
    if label.type == "identifier" and not value.exact:
        value = constant(text(label))
    return equal(subject, value)


def _try(machine: Machine, node: Node) -> None:
    before, already = machine.state.copy(), len(machine.thrown)
    machine.spend(_weight(before))
    for resource in parts(part(node, "resources")):
        _declaration(machine, resource)
    machine.run(part(node, "body"))
    ends, clauses = [machine.state], parts(node)
    # Any part of the body may have run, so what it has checked isn't to be relied on.
    failed = joined([before, machine.state.copy(), *machine.thrown[already:]])
    for clause in (one for one in clauses if one.type == "catch_clause"):
        machine.state = failed.copy()
        machine.state.locals[name_of(first(clause))] = Value("Exception")
        machine.run(part(clause, "body"))
        ends.append(machine.state)
    machine.state = joined(ends)
    if clauses[-1].type == "finally_clause":
        goes_on = machine.state.reached
        machine.state = machine.state if goes_on else failed
        machine.run(first(clauses[-1]))
        machine.state.reached &= goes_on


def _labelled(machine: Machine, node: Node) -> None:
    statement = parts(node)[-1]
    with _exit(machine, statement, "block") as exit:
        machine.run(statement)
    machine.state = joined([machine.state, *exit.breaks])


def _jump(machine: Machine, node: Node) -> None:
    label, is_break = text(first(node)), node.type == "break_statement"
    kinds = ("loop", "switch") if is_break else ("loop",)
    for exit in reversed(machine.frame.exits):
        if exit.label == label if label else exit.kind in kinds:
            (exit.breaks if is_break else exit.continues).append(machine.state)
            break
    machine.state = State(reached=False)


def _yield(machine: Machine, node: Node) -> None:
    value = machine.run(first(node))
    if switches := [one for one in machine.frame.exits if one.kind == "switch"]:
        _leave(machine, switches[-1], value)


def _leave(machine: Machine, exit: Exit, value: Value | None) -> None:
    if machine.state.reached:
        exit.breaks.append(machine.state)
        if value:
            exit.yields.append(machine.state.settled(value))
    machine.state = State(reached=False)


def _return(machine: Machine, node: Node) -> None:
    value = machine.run(first(node))
    machine.frame.returns.append((machine.state, value, node))
    machine.state = State(reached=False)


def _throw(machine: Machine, node: Node) -> None:
    machine.run(first(node))
    # The locals of another method would mean nothing to the one that catches it.
    machine.thrown.append(State({}, machine.state.heap, machine.state.facts, machine.state.reached))
    machine.state = State(reached=False)


@contextmanager
def _exit(machine: Machine, node: Node, kind: str) -> Iterator[Exit]:
    around = parent(node)
    exits = machine.frame.exits
    exits.append(Exit(text(first(around)) if around.type == "labeled_statement" else "", kind))
    yield exits[-1]
    exits.pop()


def _weight(state: State) -> int:
    """The steps that it costs to copy and join."""
    return (len(state.locals) + sum(map(len, state.heap.values()))) // 8


STATEMENTS: dict[str, Evaluator] = {
    **dict.fromkeys(("block", "constructor_body", "static_initializer"), _in_order),
    **dict.fromkeys(("expression_statement", "synchronized_statement", "ERROR"), _in_order),
    **dict.fromkeys(("if_statement", "ternary_expression"), _if),
    **dict.fromkeys(("break_statement", "continue_statement"), _jump),
    **dict.fromkeys(LOOPS, _loop),
    **dict.fromkeys(TRIES, _try),
    "parenthesized_expression": _in_order,
    "local_variable_declaration": _declaration,
    "switch_expression": _switch,
    "labeled_statement": _labelled,
    "yield_statement": _yield,
    "return_statement": _return,
    "throw_statement": _throw,
}
