"""Uses of a variable where the code itself has just shown or said that it may be null."""

import re
from collections.abc import Iterable, Iterator

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import ancestors, holds, text
from ferrum.services.review.java.checks.control import completes
from ferrum.services.review.java.syntax import (
    LOOPS,
    NOTHING,
    TRIES,
    bare,
    enclosing,
    first,
    name_of,
    operands,
    operator,
    parent,
    part,
    parts,
    statements,
)
from ferrum.services.review.java.unit import Unit

RULE = "null-dereference"

_DEREFERENCES = {
    "method_invocation": "object",
    "field_access": "object",
    "array_access": "array",
    "enhanced_for_statement": "value",
}
_CONDITIONAL = ("if_statement", "ternary_expression", "switch_expression", "lambda_expression")
_ONLY_TELLS = re.compile(r"(?i)(System\.(out|err)|log(ger)?)\.")
_MAX_USES = 50


def _after_a_test(unit: Unit) -> Iterator[Hit]:
    for test in unit.comparisons:
        subject, other = operands(test)
        if subject.type == "null_literal":
            subject, other = other, subject
        if other.type != "null_literal" or subject.type != "identifier":
            continue
        name = text(subject)
        for region, certain in _where_null(test):
            uses = unit.mentions(name, region)
            if uses and _is_dereferenced(uses[0]) and _always_reached(uses[0], region, certain):
                variable = unit.variable(subject)
                # A call in between may have set a field.
                is_local = variable is not None and not variable.is_field
                if is_local or _comes_first(unit, uses[0], region):
                    yield _hit(unit, uses[0], certain, ", by its test")


def _where_null(test: Node) -> Iterator[tuple[Node, bool]]:
    """The code that runs when the variable is null, and whether it runs only then."""
    is_null, node = operator(test) == "==", test
    while True:
        around = parent(node)
        if around.type == "parenthesized_expression":
            node = around
        elif around.type == "binary_expression" and operator(around) == ("&&" if is_null else "||"):
            if part(around, "left") == node:
                yield part(around, "right"), True
            return
        else:
            break
    if around.type in ("if_statement", "ternary_expression") and part(around, "condition") == node:
        branch = part(around, "consequence" if is_null else "alternative")
        if branch is not NOTHING:
            yield branch, True
        only_tells = all(_ONLY_TELLS.match(text(one)) for one in statements(branch))
        if around.type == "if_statement" and (only_tells or branch is NOTHING):
            yield from ((one, False) for one in _following(around)[:1])


def _set_to_null(unit: Unit) -> Iterator[Hit]:
    for null in unit.nodes("null_literal"):
        setting = parent(null)
        certain = setting.type != "ternary_expression"
        setting = setting if certain else parent(setting)
        if setting.type not in ("variable_declarator", "assignment_expression"):
            continue
        variable = unit.variable(first(setting))
        region = parent(parent(setting))
        if variable and not variable.is_field and region.type in ("block", "constructor_body"):
            yield from _next_use(unit, variable.name, setting, region, certain)


def _next_use(unit: Unit, name: str, setting: Node, region: Node, certain: bool) -> Iterator[Hit]:
    """Reports only if no assignment comes before it, or just one that may well be skipped."""
    uses = [use for use in unit.mentions(name, region) if use.start_byte >= setting.end_byte]
    assignments: list[Node] = []
    for use in uses[:_MAX_USES]:
        around = parent(use)
        if around.type == "assignment_expression" and part(around, "left") == use:
            assignments.append(around)
        elif len(assignments) > 1 or around.type == "binary_expression" or _is_checked(use):
            return
        elif not _is_dereferenced(use):
            continue
        elif not assignments:
            # In a loop, an earlier round may have set it.
            between = (one for one in _between(use, region) if part(one, "value") != use)
            later = any(one.type in (*LOOPS, "lambda_expression") for one in between)
            if not later and (certain or _always_reached(use, region, False)):
                yield _hit(unit, use, certain, "")
            return
        elif not holds(parent(parent(assignments[0])), use):
            if _always_reached(use, region, False) and _may_be_skipped(assignments[0], use, region):
                yield _hit(unit, use, False, ", if its assignment was skipped")
            return


def _hit(unit: Unit, use: Node, certain: bool, why: str) -> Hit:
    message = f"`{text(use)}` {'is' if certain else 'may be'} null here{why}."
    return unit.hit(RULE, parent(use), message, None if certain else Severity.MEDIUM)


def _is_checked(use: Node) -> bool:
    return bool(re.match("require|assert|check|is|nonNull", name_of(parent(parent(use)))))


def _may_be_skipped(assignment: Node, use: Node, scope: Node) -> bool:
    *_, statement = assignment, *_between(assignment, scope)
    if statement.type == "if_statement":
        skips = part(statement, "alternative") is NOTHING
    elif statement.type in TRIES:
        handlers = [part(one, "body") for one in parts(statement) if one.type == "catch_clause"]
        if holds(enclosing(use, "finally_clause"), use) and holds(statement, use):
            return holds(part(statement, "body"), assignment)
        skips = any(
            re.search("printStackTrace|^{\\s*}$|\\blog", text(h)) and completes(h) for h in handlers
        )
    else:
        return False
    guards = [one for one in _following(statement) if one.end_byte <= use.start_byte]
    return skips and not holds(statement, use) and all(g.type != "if_statement" for g in guards)


def _is_dereferenced(use: Node) -> bool:
    around = parent(use)
    return around.type in _DEREFERENCES and part(around, _DEREFERENCES[around.type]) == use


def _always_reached(use: Node, region: Node, certain: bool) -> bool:
    if certain and region.type != "block":
        return all(one.type != "lambda_expression" for one in (*_between(use, region), region))
    around = _between(use, region) if certain else (*_between(use, region), region)
    return not any(
        (one.type in LOOPS and part(one, "value") != use)
        or one.type in (*_CONDITIONAL, "class_body", "catch_clause")
        or (one.type == "binary_expression" and operator(one) in ("&&", "||"))
        for one in around
    )


def _comes_first(unit: Unit, use: Node, region: Node) -> bool:
    calls = unit.nodes("method_invocation", within=region)
    return not any(call.end_byte <= use.start_byte for call in calls[:_MAX_USES])


def _between(inner: Node, outer: Node) -> Iterable[Node]:
    for one in ancestors(inner) if inner != bare(outer) else ():
        if one == outer:
            return
        yield one


def _following(statement: Node) -> list[Node]:
    around = parent(statement)
    listed = parts(around) if around.type == "block" else ()
    return [one for one in listed if one.start_byte >= statement.end_byte]


CHECKS = (_after_a_test, _set_to_null)
