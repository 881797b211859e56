"""Methods that are too much to take in. Each measure has a limit for `info`, and one for `low`."""

from collections.abc import Iterator

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.java.syntax import (
    LOOPS,
    METHODS,
    TRIES,
    annotations,
    name_of,
    parameters,
    part,
)
from ferrum.services.review.java.unit import Unit

_STATEMENTS, _DEPTH, _PARAMETERS = (50, 100), (4, 6), (7, 11)
_NESTING = ("if_statement", "switch_expression", *LOOPS, *TRIES)
_COUNTED = ("expression_statement", "local_variable_declaration", "return_statement", *_NESTING)


def _sizes(unit: Unit) -> Iterator[Hit]:
    for method in unit.nodes(*METHODS):
        body = part(method, "body")
        measures = []
        if part(method, "parameters").named_child_count > _PARAMETERS[0] and body.child_count:
            # An override has no choice, and a framework fills what is annotated.
            given = [] if annotations(method) else parameters(method)
            measures.append(("many-parameters", len(given), _PARAMETERS, "takes {} parameters"))
        if (
            body.end_byte - body.start_byte > 80
            and len(nested := unit.nodes(*_NESTING, within=body)) > _DEPTH[0]
        ):
            measures.append(("deep-nesting", _depth(nested), _DEPTH, "is nested {} levels deep"))
        if body.end_byte - body.start_byte > 4 * _STATEMENTS[0]:
            count = len(unit.nodes(*_COUNTED, within=body))
            measures.append(("long-method", count, _STATEMENTS, "has {} statements"))
        for rule, measure, (first_limit, second_limit), words in measures:
            if measure > first_limit:
                message = f"`{name_of(method)}` {words.format(measure)}."
                severity = None if measure > second_limit else Severity.INFO
                yield unit.hit(rule, part(method, "name"), message, severity)


def _depth(nodes: list[Node]) -> int:
    """An `else if` is as deep as its `if`."""
    deepest, around = 0, list[tuple[Node, int]]()
    for node in nodes:
        while around and around[-1][0].end_byte <= node.start_byte:
            around.pop()
        outer, depth = around[-1] if around else (node, 0)
        depth += part(outer, "alternative") != node
        around.append((node, depth))
        deepest = max(deepest, depth)
    return deepest


CHECKS = (_sizes,)
