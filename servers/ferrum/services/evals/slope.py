"""Whether reward rises from one trial to the next."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import linear_regression, variance

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.services.evals.intervals import Z, of_scores

MIN_TRIALS = 10

_MAX_POINTS, _MIN_OF_A_POINT = 12, 5


def reward_slope(rewards: Sequence[float]) -> pb.RewardSlope:
    """Of rewards from 0 to 1, oldest first."""
    if (count := len(rewards)) < MIN_TRIALS:
        summary = f"Reward slope: too few trials to tell, {count} of the {MIN_TRIALS} needed."
        return pb.RewardSlope(trials=count, summary=summary)
    slope = round(linear_regression(range(count), rewards).slope, 15) + 0.0
    # With one made-up failure and one success, a streak of either isn't taken for certainty.
    margin = Z * math.sqrt(variance([*rewards, 0.0, 1.0]) * 12 / (count**3 - count))
    low, high = slope - margin, slope + margin
    trend = "rising" if low > 0 else "falling" if high < 0 else "no clear trend"
    places = max(1, 1 - math.floor(math.log10(100 * margin)))
    shown = [f"{100 * figure:+z.{places}f}" for figure in (slope, low, high)]
    return pb.RewardSlope(
        slope=slope,
        interval=pb.Interval(low=low, high=high),
        trials=count,
        curve=_curve(rewards),
        summary=f"Reward slope: {shown[0]} points a trial ({shown[1]} to {shown[2]}) over "
        f"{count:,} trials: {trend}.",
    )


def _curve(rewards: Sequence[float]) -> Iterator[pb.CurvePoint]:
    """No trial is in two points, so their intervals are independent."""
    points = min(len(rewards) // _MIN_OF_A_POINT, _MAX_POINTS)
    for start, end in pairwise(len(rewards) * n // points for n in range(points + 1)):
        mean, low, high = of_scores(rewards[start:end])
        yield pb.CurvePoint(last_trial=end, reward=mean, interval=pb.Interval(low=low, high=high))
