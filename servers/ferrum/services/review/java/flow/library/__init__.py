"""What is known of Java's libraries: which calls do harm, and what each gives back."""

from ferrum.services.review.java.flow.library import (
    checks,
    collections,
    cryptography,
    defaults,
    encoders,
    parsers,
    responses,
    sinks,
    sources,
    strings,
)
from ferrum.services.review.java.flow.library.call import Call, Function
from ferrum.services.review.java.flow.values import Value

__all__ = ["Function", "combines_functions", "is_followed", "result_of"]

_MODELS = (
    sinks.result,
    parsers.result,
    sources.result,
    responses.result,
    checks.result,
    encoders.result,
    strings.result,
    collections.result,
)
"""The first that knows a call gives its result."""


def result_of(call: Call) -> Value:
    cryptography.check(call)
    return next(filter(None, (model(call) for model in _MODELS)), None) or defaults.result(call)


def is_followed(call: Call, value: Value) -> bool:
    """Whether it is an object that a method could set up, or misuse."""
    return parsers.is_one(call, value) or sources.is_predictable(call, value)


def combines_functions(name: str) -> bool:
    return name in ("andThen", "compose", "negate", "and", "or")
