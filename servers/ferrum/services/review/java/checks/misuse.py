"""Calls to the standard library that don't do what they seem to."""

import re
from collections.abc import Iterator

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import ancestors, holds, text
from ferrum.services.review.java.checks.control import completes, is_a_statement
from ferrum.services.review.java.syntax import (
    LOOPS,
    METHODS,
    arguments,
    enclosing,
    name_of,
    operands,
    operator,
    parent,
    part,
    statements,
    string_value,
    tokens,
)
from ferrum.services.review.java.unit import Unit

_ONLY_GIVE = [
    (re.compile(types), re.compile(names))
    for types, names in (
        (
            "String",
            r"trim|strip\w*|replace\w*|to\w+Case|substring|concat|format\w*|split|equals\w*",
        ),
        ("BigDecimal|BigInteger", "add|subtract|multiply|divide|negate|abs|setScale|pow|round"),
        (r"Local(Date|Time)\w*|Instant|Duration|(Zoned|Offset)DateTime", r"(plus|minus|with)\w*"),
        ("Path", r"resolve\w*|normalize|toAbsolutePath"),
        ("Stream", "filter|map|sorted|distinct|limit|peek"),
        ("Math", r"(?!\w+Exact)\w+"),
    )
]
_MAY_ONLY_GIVE = re.compile(
    "|".join(names.pattern for _, names in _ONLY_GIVE[:-1]) + "|min|max|sqrt|floor|ceil"
)
_TELL_OF_FAILURE = ("delete", "mkdir", "mkdirs", "renameTo", "createNewFile")
_SPECIFIER = re.compile(r"%(\d+\$|<)?[-#+ 0,(]*\d*(?:\.\d+)?([a-zA-Z%])")
_COLLECTIONS = re.compile(r"(Array|Linked)?List|(Linked)?(Hash|Tree)?(Set|Map)|Collection")


def _ignored_results(unit: Unit) -> Iterator[Hit]:
    for call in filter(is_a_statement, unit.calls(*filter(_MAY_ONLY_GIVE.fullmatch, unit.called))):
        receiver, name = part(call, "object"), name_of(call)
        is_a_stream = re.search(
            r"\.stream\(\)(?!.*\.(collect|find|min|max|reduce))", tokens(receiver)
        )
        type = "Stream" if is_a_stream else unit.type_of(receiver) or text(receiver)
        if any(types.fullmatch(type) and names.fullmatch(name) for types, names in _ONLY_GIVE):
            message = f"`{name}` changes nothing, and its result is dropped."
            yield unit.hit("ignored-result", call, message)
    for call in filter(is_a_statement, unit.calls(*_TELL_OF_FAILURE)):
        if unit.type_of(part(call, "object")) == "File":
            message = f"`{name_of(call)}` tells of a failure only by its result, which is dropped."
            yield unit.hit("ignored-result", call, message, Severity.LOW)
    for call in filter(is_a_statement, unit.calls("read", "skip")):
        type = unit.type_of(part(call, "object"))
        if (
            type.endswith("InputStream")
            and not type.startswith(("Byte", "Der"))
            and arguments(call)
        ):
            message = (
                f"`{name_of(call)}` may do less than was asked; only its result says how much."
            )
            yield unit.hit("ignored-result", call, message)


def _arrays_as_objects(unit: Unit) -> Iterator[Hit]:
    for call in unit.calls("equals", "hashCode", "toString"):
        receiver, name = part(call, "object"), name_of(call)
        if receiver.type == "identifier" and unit.type_of(receiver).endswith("[]"):
            message = f"An array's `{name}` looks at its identity, not at its items."
            yield unit.hit("array-as-object", call, message)


def _formats(unit: Unit) -> Iterator[Hit]:
    for call in unit.calls("format", "printf"):
        given = arguments(call)
        is_one = name_of(call) == "printf" or text(part(call, "object")) == "String"
        if not (is_one and given and given[0].type == "string_literal"):
            continue
        found = [one for one in _SPECIFIER.findall(string_value(given[0])) if one[1] not in "%n"]
        types = [unit.type_of(one) for one in given[1:]]
        may_be_many = len(types) == 1 and (types[0].endswith("[]") or not types[0])
        if any(index for index, _ in found) or (may_be_many and found):
            continue
        if len(found) != len(types):
            message = f"The format has places for {len(found)} values, and is given {len(types)}."
            yield unit.hit("format-mismatch", call, message)
        elif any(
            c == "d" and t in ("String", "double") for (_, c), t in zip(found, types, strict=True)
        ):
            yield unit.hit("format-mismatch", call, "`%d` is given something that is no integer.")


def _constructions(unit: Unit) -> Iterator[Hit]:
    patterns = list(unit.calls("ofPattern"))
    for type, node in unit.creations:
        if type == "SimpleDateFormat":
            patterns.append(node)
        elif type == "BigDecimal" and len(given := arguments(node)) == 1:
            written = given[0].type == "decimal_floating_point_literal"
            if written and not re.search(r"\.(0*|5|25|75)[dfDF]?$", text(given[0])):
                message = "This is the nearest `double`, which is not the number that is written."
                yield unit.hit("inexact-decimal", node, message)
    for given in filter(None, map(arguments, patterns)):
        pattern = re.sub("'[^']*'", "", text(given[0])) if given[0].type == "string_literal" else ""
        if "YY" in pattern and "w" not in pattern:
            message = "`Y` is the year of the week, which is wrong for some days around New Year."
            yield unit.hit("week-year", given[0], message)


def _changed_while_iterated(unit: Unit) -> Iterator[Hit]:
    for loop in unit.nodes("enhanced_for_statement"):
        items = part(loop, "value")
        if name_of(items) in ("keySet", "values", "entrySet"):
            items = part(items, "object")
        mentions = unit.mentions(text(items), part(loop, "body"))
        if not mentions or not (variable := unit.variable(items)):
            continue
        shared = re.search("Concurrent|CopyOnWrite", text(variable.value))
        if shared or not _COLLECTIONS.fullmatch(variable.type):
            continue
        changes = (
            ("remove", "clear") if variable.type.endswith("Map") else ("add", "remove", "clear")
        )
        for call in map(parent, mentions):
            blocks = (one for one in ancestors(call) if one.type == "block" and holds(loop, one))
            goes_on = all(
                completes(b) or statements(b)[-1].type == "continue_statement" for b in blocks
            )
            if name_of(call) in changes and goes_on:
                message = f"`{variable.name}` is changed while this loop runs over it."
                yield unit.hit("changed-while-iterated", call, message)


def _strings_grown_in_loops(unit: Unit) -> Iterator[Hit]:
    for node in unit.nodes("assignment_expression"):
        if operator(node) == "+=" and (variable := unit.variable(operands(node)[0])):
            loop = enclosing(node, *LOOPS, *METHODS) if variable.type == "String" else node
            if loop.type in LOOPS and not holds(loop, variable.declarator):
                message = f"Each round copies all of `{variable.name}`."
                yield unit.hit("concatenation-in-loop", node, message)


CHECKS = (
    _ignored_results,
    _arrays_as_objects,
    _formats,
    _constructions,
    _changed_while_iterated,
    _strings_grown_in_loops,
)
