"""Mistakes with threads and locks."""

from collections.abc import Iterator

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.source import text
from ferrum.services.review.java.syntax import (
    NOTHING,
    bare,
    enclosing,
    first,
    modifiers,
    operands,
    operator,
    parent,
    part,
    tokens,
)
from ferrum.services.review.java.unit import Unit

_SHARED_BY_ALL = ("String", "Boolean", "Integer", "Long")
_NOT_FOR_THREADS = ("SimpleDateFormat", "DateFormat", "Calendar", "GregorianCalendar")


def _run_directly(unit: Unit) -> Iterator[Hit]:
    for call in unit.calls("run"):
        if unit.type_of(part(call, "object")) == "Thread":
            yield unit.hit(
                "thread-not-started", call, "`run` does the work on the caller's thread."
            )


def _locks(unit: Unit) -> Iterator[Hit]:
    for block in unit.nodes("synchronized_statement"):
        lock = bare(first(block))
        variable = unit.variable(lock)
        its_own = variable and variable.value.type == "object_creation_expression"
        if (type := unit.type_of(lock)) in _SHARED_BY_ALL and not its_own:
            message = f"A `{type}` may be shared with any other code, or replaced by another."
            yield unit.hit("shared-lock", lock, message)
        test = bare(part(enclosing(block, "if_statement"), "condition"))
        if operator(test) != "==" or operands(test)[1].type != "null_literal":
            continue
        field = unit.variable(operands(test)[0])
        if field and field.is_field and "volatile" not in modifiers(field.declaration):
            again = (
                bare(part(one, "condition")) for one in unit.nodes("if_statement", within=block)
            )
            if tokens(test) in map(tokens, again) and field.type not in _SHARED_BY_ALL:
                message = f"`{field.name}` isn't volatile, so a thread may see it half built."
                yield unit.hit("double-checked-locking", test, message)


def _shared_formats(unit: Unit) -> Iterator[Hit]:
    if not (b"DateFormat" in unit.data or b"Calendar" in unit.data):
        return
    for field in unit.variables:
        if field.is_field and field.type in _NOT_FOR_THREADS:
            uses = [
                one for one in unit.mentions(field.name) if parent(one).type == "method_invocation"
            ]
            unlocked = (
                enclosing(use, "synchronized_statement", "static_initializer") is NOTHING
                and "synchronized" not in modifiers(enclosing(use, "method_declaration"))
                for use in uses
            )
            if "static" in modifiers(field.declaration) and any(unlocked):
                message = f"All threads share `{text(first(field.declarator))}`, which isn't safe."
                yield unit.hit("shared-date-format", field.declarator, message)


CHECKS = (_run_directly, _locks, _shared_formats)
