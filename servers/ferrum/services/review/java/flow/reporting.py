"""Turns a value that has reached the wrong place into a finding."""

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit, place_of
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.java.flow.machine import Machine
from ferrum.services.review.java.flow.values import Value


def report_flow(
    machine: Machine,
    rule: str,
    value: Value,
    at: Node,
    message: str,
    if_assumed: Severity | None = None,
) -> None:
    """Only if the value carries the rule's threat."""
    taints = [taint for taint in machine.whole(value).taints if rule in taint.threats]
    if taints and machine.state.reached:
        taint = min(taints, key=lambda one: (one.assumed, len(one.trail)))
        flow = (*taint.trail, machine.step(at, "is used here"))
        severity = if_assumed if taint.assumed else None
        machine.hits.append(Hit(rule, flow[-1].place, message, severity, flow))


def report_setting(machine: Machine, rule: str, value: Value, at: Node, message: str) -> None:
    """For a constant that is wrong where it is used, wherever it is written."""
    if machine.state.reached:
        flow = (*value.literal[:1], machine.step(at, "is used here"))
        machine.hits.append(Hit(rule, place_of(machine.unit, at), message, flow=flow))
