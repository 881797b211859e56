"""Arithmetic, comparison, and tests of strings and lists."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import regex

from ferrum.client import DeadlineExceededError, LimitExceededError
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.logic import any_of, negated
from ferrum.services.graph.query.values import NUMBERS, Type, compare, equal, integer, wrong_type

_MATCH_SECONDS = 1.0
_MAX_PATTERN = 2000
_MAX_REPEATS = 10_000


@dataclass(frozen=True)
class Operator:
    apply: Callable[..., Any]
    accepts: tuple[Type, ...] = (Type.ANY, Type.ANY)
    returns: Type = Type.BOOLEAN


def text(value: Any) -> str:
    """A boolean, a number or a string, as a string."""
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is float and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return str(value)


def power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return -math.inf if base < 0 and exponent % 2 else math.inf
    except ValueError:
        return math.nan if base else math.inf


def _divide(a: Any, b: Any) -> Any:
    if type(a) is int and type(b) is int:
        return (a - _remainder(a, b)) // b
    if b:
        return a / b
    return math.copysign(math.inf, a) * math.copysign(1, b) if abs(a) > 0 else math.nan


def _remainder(a: Any, b: Any) -> Any:
    """It has the sign of `a`."""
    if type(a) is float or type(b) is float:
        return math.fmod(a, b) if b and not math.isinf(a) else math.nan
    if not b:
        raise QueryError(Reason.DIVISION_BY_ZERO, "the query divides an integer by zero")
    return abs(a) % abs(b) * (-1 if a < 0 else 1)


def _arithmetic(symbol: str, compute: Callable[..., Any], arity: int = 2) -> Operator:
    def apply(*operands: Any) -> Any:
        for operand in operands:
            if operand is None:
                return None
        for operand in operands:
            if type(operand) not in NUMBERS:
                raise wrong_type(symbol, Type.NUMBER, operand)
        result = compute(*operands)
        return integer(result) if type(result) is int else result

    return Operator(apply, (Type.NUMBER,) * arity, Type.NUMBER)


_sum = _arithmetic("+", operator.add).apply


def _add(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return None
    kinds = {type(a), type(b)}
    if list in kinds:
        return (a if type(a) is list else [a]) + (b if type(b) is list else [b])
    if str in kinds and kinds <= {str, int, float, bool}:
        return text(a) + text(b)
    return _sum(a, b)


def _ordering(holds: Callable[[float, float], bool]) -> Operator:
    return Operator(lambda a, b: None if (sign := compare(a, b)) is None else holds(sign, 0))


def _is_in(value: Any, items: Any) -> bool | None:
    if items is None:
        return None
    if type(items) is not list:
        raise wrong_type("IN", Type.LIST, items)
    return any_of(equal(value, item) for item in items)


def _of_strings(holds: Callable[[str, str], bool]) -> Operator:
    return Operator(lambda a, b: holds(a, b) if type(a) is str and type(b) is str else None)


def _matches(subject: str, pattern: str) -> bool:
    # Compiling takes memory in proportion to the counted repeats, and no time limit stops it.
    counts = regex.findall(r"\{\s*(\d{1,20})", pattern[:_MAX_PATTERN])
    if len(pattern) > _MAX_PATTERN or math.prod(int(n) or 1 for n in counts) > _MAX_REPEATS:
        raise LimitExceededError(
            f"a regular expression may have {_MAX_PATTERN:,} characters, and counts such as {{3}} "
            f"that multiply to {_MAX_REPEATS:,}"
        )
    try:
        return regex.fullmatch(pattern, subject, timeout=_MATCH_SECONDS) is not None
    except TimeoutError:
        raise DeadlineExceededError(
            f"the regular expression {pattern!r} took over {_MATCH_SECONDS:g} s on one string"
        ) from None
    except MemoryError:
        raise LimitExceededError(
            f"the regular expression {pattern!r} takes too much memory"
        ) from None
    except (regex.error, KeyError, ValueError) as error:  # the last two for clashing flags
        message = f"{pattern!r} is not a regular expression: {error}"
        raise QueryError(Reason.INVALID_ARGUMENT_VALUE, message) from None


OPERATORS = {
    "+": Operator(_add, returns=Type.NUMBER | Type.STRING | Type.LIST),
    "-": _arithmetic("-", operator.sub),
    "*": _arithmetic("*", operator.mul),
    "/": _arithmetic("/", _divide),
    "%": _arithmetic("%", _remainder),
    "^": _arithmetic("^", power),
    "unary +": _arithmetic("+", operator.pos, arity=1),
    "unary -": _arithmetic("-", operator.neg, arity=1),
    "=": Operator(equal),
    "<>": Operator(lambda a, b: negated(equal(a, b))),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "IN": Operator(_is_in, (Type.ANY, Type.LIST)),
    "STARTS": _of_strings(str.startswith),
    "ENDS": _of_strings(str.endswith),
    "CONTAINS": _of_strings(str.__contains__),
    "=~": _of_strings(_matches),
    "IS NULL": Operator(lambda value: value is None, (Type.ANY,)),
    "IS NOT NULL": Operator(lambda value: value is not None, (Type.ANY,)),
}
