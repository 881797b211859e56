"""Intervals for means of bounded values, which hold when samples are few or all alike.

`step` corrects for continuity: the sum of the values is taken to be that much nearer to each end.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

_HALVINGS = 36


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, -self.high, -self.low)


def z_for(comparisons: int = 1) -> float:
    """The multiple of the standard error with which that many intervals all hold at 95%."""
    return -NormalDist().inv_cdf(0.025 / comparisons)


Z = z_for()


def of_a_share(share: float, count: int, z: float = Z, step: float = 0) -> Estimate:
    """Wilson's interval."""
    return _score_interval({1: share * count, 0: (1 - share) * count}, 0, z, step)


def of_scores(scores: Iterable[float], z: float = Z, step: float = 0) -> Estimate:
    """Of values from 0 to 1. If each is 0 or 1, it is Wilson's."""
    return _score_interval(Counter(scores), 0, z, step)


def of_differences(differences: Iterable[float], z: float = Z, step: float = 0) -> Estimate:
    """Of paired differences from -1 to 1. If each is whole, it is Tango's."""
    return _score_interval(Counter(differences), -1, z, step)


def total(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent estimates. Their margins add as standard errors do, each side for itself."""
    value = math.fsum(one.value for one in estimates)
    below = math.hypot(*(one.value - one.low for one in estimates))
    above = math.hypot(*(one.high - one.value for one in estimates))
    return Estimate(value, value - below, value + above)


def mean(estimates: Sequence[Estimate]) -> Estimate:
    return Estimate(*(end / len(estimates) for end in total(estimates)))


def _score_interval(counts: Mapping[float, float], least: float, z: float, step: float) -> Estimate:
    counts = {value: count for value, count in counts.items() if count}
    mirrored = {-value: count for value, count in counts.items()}
    return Estimate(
        fmean(counts.keys(), list(counts.values())),
        _lower_end(counts, least, z, step),
        -_lower_end(mirrored, -1, z, step),
    )


def _lower_end(counts: Mapping[float, float], least: float, z: float, step: float) -> float:
    """The least mean that a score test doesn't reject.

    The test of a mean m takes its variance from the likeliest distribution that has that mean and
    no value below `least`. That one weighs each value v by 1 / (1 + t(v - m)), for the t that
    balances them, and puts any weight that is left on `least`. Its variance comes to gap / t, so m
    is rejected if the t that would just make z is too small to balance them.
    """
    size = sum(counts.values())
    seen = fmean(counts.keys(), list(counts.values()))

    def rejects(m: float) -> bool:
        gap = seen - m
        if (corrected := gap - step / size) <= 0:
            return False
        t = z * z * gap / (size * corrected * corrected)
        if t * (m - least) >= 1:
            return False
        return sum(count * (v - m) / (1 + t * (v - m)) for v, count in counts.items()) > 0

    low, high = least, seen
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if rejects(middle) else (low, middle)
    return low
