"""Java's operators, on constants where they are known, and what a comparison rules out."""

import math
import operator
from collections.abc import Callable
from typing import Any

from ferrum.services.review.java.flow.threats import OF_URLS, ended_by_escaping
from ferrum.services.review.java.flow.values import (
    BOOLEAN,
    Facts,
    Value,
    combined,
    concatenated,
    either,
    one_of,
)

_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: int(a / b) if isinstance(a + b, int) else a / b,
    "%": lambda a, b: type(a + b)(math.fmod(a, b)),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ORDER = ("<", "<=", ">", ">=")
_HOSTS = ("getHost", "getAuthority")


def apply(sign: str, a: Value, b: Value) -> Value:
    if sign in ("==", "!="):
        return equal(a, b) if sign == "==" else negated(equal(a, b))
    if sign == "+" and not (_are_numbers(a, b) or {a.type, b.type} <= {"int", "long", "char"}):
        return concatenated(a, b)
    if sign in _ON_NUMBERS and _are_numbers(a, b):
        try:
            results = [_ON_NUMBERS[sign](x, y) for x in a.options for y in b.options]
            # Past this, Java's `int` overflows and Python's doesn't.
            if all(abs(result) < 1 << 31 for result in results):
                return one_of(results, "boolean" if sign in _ORDER else a.type)
        except (ArithmeticError, TypeError, ValueError):
            pass
    if sign not in _ORDER:
        return either(a.as_text(), b.as_text())._replace(type=a.type)
    if (sign, b.number) in ((">=", 0), (">", -1), ("<", 0)) and a.if_false:
        found = BOOLEAN._replace(if_false=a.if_false)  # by `indexOf`
        return negated(found) if sign == "<" else found
    if sign == ">=" and a.type == "char" and (b.text or "").isalnum():
        return BOOLEAN._replace(if_true=a.facts())
    return BOOLEAN


def equal(a: Value, b: Value) -> Value:
    if a.exact and b.exact and not (a.if_true or b.if_true):
        return one_of({x == y for x in a.options for y in b.options}, "boolean")
    if b.taints or (a.is_constant and not b.is_constant):
        a, b = b, a
    if a.type == "int" and b.number == -1:
        return negated(a._replace(type="boolean"))  # what `indexOf` gives if it finds nothing
    if b.is_constant and b.options[0] is None and a.if_true:
        return negated(a._replace(options=(), exact=False))  # a look-up in a map of trusted keys
    if b.is_constant and isinstance(b.options[0], bool):
        return a if b.options[0] else negated(a)
    if b.taints or not a.taints:
        return BOOLEAN
    escaped = ended_by_escaping(b.text if "char" in (a.type, b.type) else None)
    return BOOLEAN._replace(if_true=vetted(a), if_false=a.facts(escaped))


def vetted(value: Value) -> Facts:
    """That it is among some trusted values. If it is a URL's host, that settles where it leads."""
    hosts = [taint.origin for taint in value.taints if taint.origin[-1] in _HOSTS]
    return combined(value.facts(), {origin[:-1]: OF_URLS for origin in hosts})


def negated(value: Value) -> Value:
    options = tuple(not option for option in value.options)
    return Value("boolean", options=options, exact=value.exact)._replace(
        if_true=value.if_false, if_false=value.if_true
    )


def _are_numbers(*values: Value) -> bool:
    return all(v.exact and all(isinstance(x, int | float) for x in v.options) for v in values)
