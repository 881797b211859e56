"""Branches, jumps and exceptions that don't go where they seem to."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import holds, text
from ferrum.services.review.java.syntax import (
    JUMPS,
    METHODS,
    NOTHING,
    TRIES,
    enclosing,
    first,
    name_of,
    parent,
    part,
    parts,
    statements,
    tokens,
)
from ferrum.services.review.java.unit import Unit

_MEANT = re.compile(r"(?i)(ignored?|expected|unused)\w*|_+")
_TIDIES_UP = re.compile(r"\{(if\([^;]*\)\{?)?[\w.()]*([cC]lose\w*|shutdown\w*)\([^;]*;\}?\}")
_IDLE = re.compile(r"/[/*]\s*TODO\b.*|\w+\.(get\w+|toString)\(\);", re.DOTALL)
_REASON = re.compile(rb"[ \t]*/[/*](?! *TODO)")
_TOO_WIDE = re.compile(r"\b(Exception|Throwable|RuntimeException|IOException|SQLException)\b")


def _swallowed(unit: Unit) -> Iterator[Hit]:
    for clause in unit.nodes("catch_clause"):
        caught = first(clause)
        # Any other comment in it counts as a reason.
        idle = all(_IDLE.fullmatch(text(one)) for one in part(clause, "body").children[1:-1])
        if (
            idle
            and not _REASON.match(unit.data, clause.end_byte)
            and not _MEANT.fullmatch(name_of(caught))
        ):
            attempt = part(parent(clause), "body")
            is_wide = _TOO_WIDE.search(text(caught))
            # A narrow exception is often an answer, and what follows the `try` the other way.
            falls_back = not is_wide and unit.nodes("return_statement", within=attempt)
            severity = None if is_wide else Severity.LOW
            if falls_back or _TIDIES_UP.fullmatch(tokens(attempt)):
                severity = Severity.INFO
            message = "This exception is dropped without a trace or a reason."
            yield unit.hit("swallowed-exception", clause, message, severity)


def _not_thrown(unit: Unit) -> Iterator[Hit]:
    for type, node in unit.creations:
        if type.endswith(("Exception", "Error")) and is_a_statement(node):
            yield unit.hit("exception-not-thrown", node, f"This `{type}` is made, but not thrown.")


def _jumps_from_finally(unit: Unit) -> Iterator[Hit]:
    for clause in unit.nodes("finally_clause"):
        for jump in unit.nodes("return_statement", within=clause):
            if not holds(clause, enclosing(jump, "lambda_expression", *METHODS)):
                message = "A `return` in `finally` discards any exception that was on its way."
                yield unit.hit("return-in-finally", jump, message)


def _branches(unit: Unit) -> Iterator[Hit]:
    for node in unit.nodes("if_statement", "ternary_expression"):
        then, otherwise = part(node, "consequence"), part(node, "alternative")
        if otherwise is NOTHING:
            if then.type == ";":
                message = "The semicolon ends this `if`, so what follows always runs."
                yield unit.hit("stray-semicolon", node, message)
        elif then.descendant_count == otherwise.descendant_count and (
            tokens(then) == tokens(otherwise) != "{}"
        ):
            message = "Both branches do the same, so the condition decides nothing."
            yield unit.hit("identical-branches", part(node, "condition"), message)


def _fall_through(unit: Unit) -> Iterator[Hit]:
    for block in unit.nodes("switch_block"):
        groups = [one for one in parts(block) if one.type == "switch_block_statement_group"]
        for group, following in pairwise(groups):
            last = parts(group)[-1]
            if last.type != "switch_label" and completes(last):
                before = unit.data[max(last.start_byte, last.end_byte - 200) : following.start_byte]
                leaves_at_once = (
                    tokens(parts(following)[-1]) == "break;" and len(parts(following)) == 2
                )
                if not (re.search(rb"(?i)fall|no.?break|drop", before) or leaves_at_once):
                    message = "The case above has no `break`, so it runs on into this one."
                    yield unit.hit("switch-fall-through", first(following), message)


def is_a_statement(expression: Node) -> bool:
    """Whether its value is dropped. After a case's arrow, it may be the switch's."""
    around = parent(expression)
    return around.type == "expression_statement" and parent(around).type != "switch_rule"


def completes(statement: Node) -> bool:
    """Whether the code after it surely can be reached."""
    kind = statement.type
    if kind == "block":
        return all(map(completes, statements(statement)[-1:]))
    if kind == "if_statement":
        return any(completes(part(statement, one)) for one in ("consequence", "alternative"))
    if kind in (*TRIES, "synchronized_statement"):
        return completes(part(statement, "body"))
    if kind == "expression_statement":
        ending = r"exit|fail\w*|abort|throw\w*|fatal\w*|\w*[eE]rror|die"
        return not re.fullmatch(ending, name_of(first(statement)))
    if kind in ("while_statement", "for_statement", "do_statement"):
        return tokens(part(statement, "condition")) not in ("", "(true)")
    return kind not in (*JUMPS, "yield_statement", "switch_expression", "labeled_statement")


CHECKS = (_swallowed, _not_thrown, _jumps_from_finally, _branches, _fall_through)
