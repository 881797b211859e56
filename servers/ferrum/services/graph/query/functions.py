"""The functions of one row."""

import difflib
import math
import random
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from ferrum.services.graph.elements import Edge, Node
from ferrum.services.graph.query.aggregates import AGGREGATES
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.operators import power, text
from ferrum.services.graph.query.run import ITEM_BYTES, Run, check_size
from ferrum.services.graph.query.values import Type, integer

_NUMERAL = re.compile(r"[-+]?(([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][-+]?[0-9]++)?|NaN|Infinity)")
_MAX_PLACES = 400
_UNSUPPORTED = {
    *("date", "datetime", "duration", "localdatetime", "localtime", "time"),
    *("point", "shortestpath", "allshortestpaths"),
}


@dataclass(frozen=True)
class Function:
    """It gives null for a null argument, without being applied."""

    apply: Callable[..., Any]
    accepts: tuple[Type, ...]
    returns: Type
    optional: int = 0
    """How many of the last arguments may be left out."""
    needs_run: bool = False


def unknown_function(name: str, at: int) -> QueryError:
    if name.partition(".")[0] in _UNSUPPORTED:
        message = f"{name}() is not supported: there are no dates, points or shortest paths"
        return QueryError(Reason.UNSUPPORTED, message, at)
    if name == "elementid":
        return QueryError(Reason.UNSUPPORTED, "elementId() is not supported; use id()", at)
    close = difflib.get_close_matches(name, [*FUNCTIONS, *AGGREGATES, "coalesce"], 1, 0.75)
    hint = f"; is {close[0]}() meant?" if close else ""
    return QueryError(Reason.UNKNOWN_FUNCTION, f"there is no function {name}(){hint}", at)


def properties(run: Run, subject: Node | Edge | dict[str, Any]) -> dict[str, Any]:
    if isinstance(subject, dict):
        return subject
    run.alive(subject)
    return subject.properties


def _labels(run: Run, node: Node) -> list[str]:
    run.alive(node)
    return list(node.labels)


def _range(start: int, end: int, step: int = 1) -> list[int]:
    if not step:
        raise QueryError(Reason.NUMBER_OUT_OF_RANGE, "the step of a range can't be 0")
    check_size((end - start) // step * ITEM_BYTES)
    return list(range(start, end + (1 if step > 0 else -1), step))


def _natural(number: int) -> int:
    if number < 0:
        raise QueryError(
            Reason.NUMBER_OUT_OF_RANGE, f"a start, length or precision can't be {number}"
        )
    return number


def _substring(string: str, start: int, length: int | None = None) -> str:
    return string[_natural(start) :][: None if length is None else _natural(length)]


def _replace(string: str, old: str, new: str) -> str:
    check_size(string.count(old) * len(new))
    return string.replace(old, new)


def _split(string: str, separator: str) -> list[str]:
    check_size(string.count(separator) * ITEM_BYTES)
    return string.split(separator) if separator else list(string)


def _to_boolean(value: bool | int | str) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.strip().lower())
    return bool(value)


def _to_float(value: float | str) -> float | None:
    if isinstance(value, str) and not _NUMERAL.fullmatch(value.strip()):
        return None
    return float(value)


def _to_integer(value: float | str) -> int | None:
    number = _to_float(value)
    if number is None or not math.isfinite(number):
        return None
    # A float has only 53 of an integer's bits.
    if isinstance(value, str) and abs(number) >= 1:
        return integer(int(Decimal(value)))
    return integer(int(value if isinstance(value, int) else number))


def _round(number: float, places: int | None = None) -> float:
    """A half goes up; with `places`, away from zero."""
    if not math.isfinite(number):
        return number
    if places is None:
        return float(math.floor(number) + (number - math.floor(number) >= 0.5))
    unit = Decimal(1).scaleb(-min(_natural(places), _MAX_PLACES))
    return float(Decimal(repr(number)).quantize(unit, ROUND_HALF_UP, Context(2 * _MAX_PLACES)))


def _real(compute: Callable[..., float], arity: int = 1) -> Function:
    def apply(*numbers: float) -> float:
        try:
            return float(compute(*numbers))
        except ValueError:
            return math.nan

    return Function(apply, (Type.NUMBER,) * arity, Type.FLOAT)


def _whole(compute: Callable[[float], int]) -> Function:
    return _real(lambda x: compute(x) if math.isfinite(x) else x)


def _logarithm(compute: Callable[[float], float]) -> Function:
    return _real(lambda x: compute(x) if x else -math.inf)


def _or_null(conversion: Function) -> Function:
    accepted = conversion.accepts[0].classes()
    return Function(
        lambda x: conversion.apply(x) if type(x) in accepted else None,
        (Type.ANY,),
        conversion.returns,
    )


def _of_string(compute: Callable[..., str], *more: Type, optional: int = 0) -> Function:
    return Function(compute, (Type.STRING, *more), Type.STRING, optional)


_SIZED = Type.LIST | Type.STRING
_CONVERSIONS = {
    "toboolean": Function(_to_boolean, (Type.SCALAR & ~Type.FLOAT,), Type.BOOLEAN),
    "tofloat": Function(_to_float, (Type.NUMBER | Type.STRING,), Type.FLOAT),
    "tointeger": Function(_to_integer, (Type.SCALAR,), Type.INTEGER),
    "tostring": Function(text, (Type.SCALAR,), Type.STRING),
}
_PLAIN_MATH = ("acos", "asin", "atan", "cos", "degrees", "radians", "sin", "sqrt", "tan")

FUNCTIONS = {
    # The graph
    "id": Function(lambda element: element.id, (Type.ELEMENT,), Type.INTEGER),
    "type": Function(lambda edge: edge.type, (Type.EDGE,), Type.STRING),
    "labels": Function(_labels, (Type.NODE,), Type.LIST, needs_run=True),
    "properties": Function(properties, (Type.KEYED,), Type.MAP, needs_run=True),
    "keys": Function(lambda r, x: list(properties(r, x)), (Type.KEYED,), Type.LIST, needs_run=True),
    "startnode": Function(
        lambda r, e: r.view.node(e.source), (Type.EDGE,), Type.NODE, needs_run=True
    ),
    "endnode": Function(
        lambda r, e: r.view.node(e.target), (Type.EDGE,), Type.NODE, needs_run=True
    ),
    "length": Function(lambda path: len(path.edges), (Type.PATH,), Type.INTEGER),
    "nodes": Function(lambda path: list(path.nodes), (Type.PATH,), Type.LIST),
    "relationships": Function(lambda path: list(path.edges), (Type.PATH,), Type.LIST),
    # Lists
    "size": Function(len, (_SIZED,), Type.INTEGER),
    "isempty": Function(lambda items: not items, (_SIZED | Type.MAP,), Type.BOOLEAN),
    "head": Function(lambda items: items[0] if items else None, (Type.LIST,), Type.ANY),
    "last": Function(lambda items: items[-1] if items else None, (Type.LIST,), Type.ANY),
    "tail": Function(lambda items: items[1:], (Type.LIST,), Type.LIST),
    "reverse": Function(lambda items: items[::-1], (_SIZED,), _SIZED),
    "range": Function(_range, (Type.INTEGER,) * 3, Type.LIST, optional=1),
    # Strings
    "tolower": _of_string(str.lower),
    "toupper": _of_string(str.upper),
    "trim": _of_string(str.strip),
    "ltrim": _of_string(str.lstrip),
    "rtrim": _of_string(str.rstrip),
    "left": _of_string(lambda string, n: string[: _natural(n)], Type.INTEGER),
    "right": _of_string(lambda string, n: string[-n:] if _natural(n) else "", Type.INTEGER),
    "substring": _of_string(_substring, Type.INTEGER, Type.INTEGER, optional=1),
    "replace": _of_string(_replace, Type.STRING, Type.STRING),
    "split": Function(_split, (Type.STRING,) * 2, Type.LIST),
    "randomuuid": Function(lambda: str(uuid.uuid4()), (), Type.STRING),
    # Numbers
    "abs": Function(
        lambda x: integer(-x) if type(x) is int and x < 0 else abs(x), (Type.NUMBER,), Type.NUMBER
    ),
    "sign": Function(lambda x: (x > 0) - (x < 0), (Type.NUMBER,), Type.INTEGER),
    "isnan": Function(math.isnan, (Type.NUMBER,), Type.BOOLEAN),
    "round": Function(_round, (Type.NUMBER, Type.INTEGER), Type.FLOAT, optional=1),
    "ceil": _whole(math.ceil),
    "floor": _whole(math.floor),
    "exp": _real(lambda x: math.exp(x) if x < 709 else power(math.e, x)),
    "log": _logarithm(math.log),
    "log10": _logarithm(math.log10),
    "atan2": _real(math.atan2, arity=2),
    "cot": _real(lambda x: power(math.tan(x), -1)),
    "e": _real(lambda: math.e, arity=0),
    "pi": _real(lambda: math.pi, arity=0),
    "rand": _real(random.random, arity=0),
    "timestamp": Function(Run.timestamp, (), Type.INTEGER, needs_run=True),
    **{name: _real(getattr(math, name)) for name in _PLAIN_MATH},
    **_CONVERSIONS,
    **{f"{name}ornull": _or_null(conversion) for name, conversion in _CONVERSIONS.items()},
}
