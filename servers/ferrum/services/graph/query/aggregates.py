"""The functions of many rows. Each is given the values that aren't null, one at a time."""

import math
from typing import Any, ClassVar

from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.run import Holding
from ferrum.services.graph.query.values import NUMBERS, Type, integer, order_key, wrong_type


class Aggregate:
    accepts: ClassVar[tuple[Type, ...]] = (Type.ANY,)
    returns: ClassVar[Type] = Type.ANY

    def __init__(self, held: Holding) -> None:
        self._held = held
        self._count = 0
        self._state: Any = None

    def add(self, value: Any, *more: Any) -> None:
        self._count += 1

    def result(self) -> Any:
        return self._state


class _Count(Aggregate):
    returns = Type.INTEGER

    def result(self) -> int:
        return self._count


class _Min(Aggregate):
    def add(self, value: Any, *more: Any) -> None:
        if self._state is None or self._beats(order_key(value), order_key(self._state)):
            self._held.drop(self._state)
            self._state = self._held.keep(value)

    def _beats(self, new: tuple[Any, ...], best: tuple[Any, ...]) -> bool:
        return new < best


class _Max(_Min):
    def _beats(self, new: tuple[Any, ...], best: tuple[Any, ...]) -> bool:
        return new > best


class _Sum(Aggregate):
    accepts = (Type.NUMBER,)
    returns = Type.NUMBER

    def add(self, value: Any, *more: Any) -> None:
        self._count += 1
        self._state = (self._state or 0) + _number(value)

    def result(self) -> Any:
        return self._state if type(self._state) is float else integer(self._state or 0)


class _Average(_Sum):
    def result(self) -> float | None:
        return self._state / self._count if self._count else None


class _Collect(Aggregate):
    returns = Type.LIST

    def __init__(self, held: Holding) -> None:
        super().__init__(held)
        self._state = []

    def add(self, value: Any, *more: Any) -> None:
        self._state.append(self._held.keep(value))


class _PopulationDeviation(_Collect):
    accepts = (Type.NUMBER,)
    returns = Type.FLOAT
    _estimated = 0

    def result(self) -> float:
        values = [_number(value) for value in self._state]
        if len(values) < 2:
            return 0.0
        mean = sum(values) / len(values)
        squares = sum((value - mean) * (value - mean) for value in values)
        return math.sqrt(squares / (len(values) - self._estimated))


class _SampleDeviation(_PopulationDeviation):
    _estimated = 1


class _DiscretePercentile(_Collect):
    accepts = (Type.NUMBER, Type.NUMBER)
    returns = Type.NUMBER

    def add(self, value: Any, *more: Any) -> None:
        self._share = _number(more[0])
        if not 0 <= self._share <= 1:
            raise QueryError(Reason.NUMBER_OUT_OF_RANGE, "a percentile is from 0.0 to 1.0")
        super().add(_number(value))

    def result(self) -> Any:
        return self._pick(sorted(self._state, key=order_key)) if self._state else None

    def _pick(self, values: list[float]) -> float:
        return values[max(math.ceil(self._share * len(values)) - 1, 0)]


class _ContinuousPercentile(_DiscretePercentile):
    def _pick(self, values: list[float]) -> float:
        place = self._share * (len(values) - 1)
        low, high = values[math.floor(place)], values[math.ceil(place)]
        return float(low + (high - low) * (place % 1))


def _number(value: Any) -> Any:
    if type(value) not in NUMBERS:
        raise wrong_type("an aggregate of numbers", Type.NUMBER, value)
    return value


AGGREGATES: dict[str, type[Aggregate]] = {
    "avg": _Average,
    "collect": _Collect,
    "count": _Count,
    "max": _Max,
    "min": _Min,
    "percentilecont": _ContinuousPercentile,
    "percentiledisc": _DiscretePercentile,
    "stdev": _SampleDeviation,
    "stdevp": _PopulationDeviation,
    "sum": _Sum,
}
