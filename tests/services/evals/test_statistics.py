import math
from itertools import product

import numpy as np
import pytest

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.client import InvalidArgumentError, from_json
from ferrum.services.evals import intervals
from ferrum.services.evals.comparison import compare
from ferrum.services.evals.slope import reward_slope
from ferrum.services.evals.transfer import matrix_of, transfer
from tests.benchmarks import comparisons
from tests.services.evals.vectors import vectors

Z = 1.959963984540054


def matrix(baseline, *rows, **more):
    rows = [pb.TransferRow(scores=row) for row in rows]
    return pb.ComputeTransferRequest(baseline=baseline, rows=rows, **more)


def probes(domain, count, baseline, *scores):
    return [pb.ProbeOutcomes(domain=domain, baseline=baseline, scores=scores)] * count


def trials(*tasks, cost=None):
    """Each task's trials as letters: solved, failed, or infrastructure."""
    return [
        pb.Trial(task=f"t{at}", solved=one == "s", infrastructure_failed=one == "i", cost=cost)
        for at, task in enumerate(tasks)
        for one in task
    ]


@pytest.mark.parametrize(("solved", "count"), [(0, 5), (1, 29), (81, 263), (20, 20)])
def test_the_interval_of_a_share_is_wilsons(solved, count):
    middle = (solved + Z**2 / 2) / (count + Z**2)
    margin = Z * math.sqrt(solved * (count - solved) / count + Z**2 / 4) / (count + Z**2)
    wilson = pytest.approx((solved / count, middle - margin, middle + margin), abs=1e-9)
    assert intervals.of_a_share(solved / count, count) == wilson
    assert intervals.of_scores([1] * solved + [0] * (count - solved)) == wilson


@pytest.mark.parametrize(("up", "down", "count"), [(0, 0, 10), (6, 0, 8), (12, 2, 50), (3, 9, 14)])
def test_the_interval_of_paired_outcomes_is_tangos(up, down, count):
    def statistic(delta):
        b = -up - down + (2 * count - up + down) * delta
        lost = (math.sqrt(b * b + 8 * count * down * delta * (1 - delta)) - b) / (4 * count)
        return (up - down - count * delta) / math.sqrt(count * (2 * lost + delta * (1 - delta)))

    found = intervals.of_differences([1] * up + [-1] * down + [0] * (count - up - down))
    assert (statistic(found.low), statistic(found.high)) == pytest.approx((Z, -Z))


def test_every_matrix_comes_out():
    cases = vectors("cl-matrices.jsonl")
    assert len(cases) == 35
    for case in cases:
        baseline, rows = case.pop("baseline"), case.pop("R")
        figures = transfer(matrix(baseline, *rows))
        ours = {name: getattr(figures, "accuracy" if name == "acc" else name) for name in case}
        assert ours == pytest.approx(case, abs=1e-11)
        assert figures.plasticity == pytest.approx(case["learning_accuracy"] - np.mean(baseline))
        assert not figures.intervals


def test_pairing_shows_a_loss_that_counts_cant():
    learned = probes(1, 20, 0, 1, 1) + probes(1, 6, 0, 1, 0) + probes(1, 24, 0, 0, 0)
    whole = matrix_of(learned + probes(2, 5, 0, 0, 1))
    paired = transfer(whole)
    counted = transfer(matrix(whole.baseline, *(row.scores for row in whole.rows), probes=[50, 5]))
    assert paired.bwt == counted.bwt == -paired.forgetting == -0.12
    assert paired.intervals["bwt"].high < 0 < counted.intervals["bwt"].high
    assert paired.intervals["forgetting"].low == -paired.intervals["bwt"].high
    assert paired.intervals["fwt"].low < 0 < paired.intervals["fwt"].high


@pytest.mark.parametrize(("count", "noise"), [(20, 0.18), (40, 0.125), (100, 0.08)])
def test_the_interval_of_bwt_is_as_wide_as_its_noise(count, noise):
    interval = transfer(matrix(*[[0.4] * 4] * 5, probes=[count])).intervals["bwt"]
    assert (interval.low, interval.high) == pytest.approx((-noise, noise), rel=0.11)


def test_the_best_of_noisy_scores_isnt_taken_for_forgetting():
    misses = comparisons.false_transfer(20, 80, paired=True)
    assert misses["forgetting"] <= 0.05
    assert np.mean(list(misses.values())) <= 0.05


SQUARE = [0, 0], [1, 0], [1, 1]
FIVE = probes(1, 5, 0, 1, 1) + probes(2, 5, 0, 0, 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (matrix([0, 0], [1, 0], [1]), "ragged: row 2 has length 1"),
        (matrix([0, 0], [1, 0]), "is 1 by 2"),
        (matrix([0], [1]), "at least two domains"),
        (matrix([0, 0], [1, math.nan], [1, 1]), "domain 2 has the score nan"),
        (matrix([0, 0], [60, 0], [1, 1]), "use 0 to 1"),
        (matrix(*SQUARE, probes=[40, 4]), "domain 2 has too few probes"),
        (matrix(*SQUARE, probes=[0]), "too few probes"),
        (matrix(*SQUARE, probes=[9, 9, 9]), "give one, or 2"),
        (matrix(*SQUARE, probes=[5], outcomes=FIVE), "not both"),
        (matrix(*SQUARE, outcomes=FIVE[:9]), "domain 2 has too few probes"),
        (matrix(*SQUARE, outcomes=FIVE + probes(2, 1, 0, 0)), "probe 11 needs"),
        (matrix(*SQUARE, outcomes=FIVE + probes(3, 1, 0, 0, 0)), "probe 11 needs"),
        (matrix(*SQUARE, outcomes=FIVE + probes(2, 5, 0, 0, 0)), "row 2, domain 2 scores 1, but"),
    ],
)
def test_a_faulty_matrix_gets_a_message(given, message):
    with pytest.raises(InvalidArgumentError, match=message):
        transfer(given)


def test_the_reward_slope_is_that_of_least_squares():
    rewards = [0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 1, 1, 1, 1, 1, 1]
    found = reward_slope(rewards)
    assert found.slope == pytest.approx(np.polyfit(range(16), rewards, 1)[0])
    assert found.summary == (
        "Reward slope: +7.5 points a trial (+2.1 to +12.9) over 16 trials: rising."
    )
    assert reward_slope(rewards[::-1]).summary.endswith("falling.")


def test_a_streak_is_no_certainty_and_a_short_one_no_number():
    streak, short = reward_slope([1.0] * 10), reward_slope([0.0] * 4 + [1.0] * 5)
    assert streak.interval.low < streak.slope == 0 < streak.interval.high
    assert short == pb.RewardSlope(trials=9, summary=short.summary)
    assert "too few" in short.summary


def test_a_steady_agent_seldom_shows_a_trend():
    assert 0 < comparisons.false_trends(20, 0.5, 1000) <= 0.05


def test_a_comparison_has_its_costs_and_flips():
    a = trials(*["ff"] * 12, "ss", "ss", "si", "ss", cost="0.1")
    b = trials(*["ss"] * 11, "sf", "ff", "ss", "sf", "i", cost="0.25")
    found = compare(a, b)
    assert (found.tasks, found.pairs, found.dropped_pairs) == (15, 29, 3)
    assert (found.verdict, found.difference) == (pb.VERDICT_BETTER, pytest.approx(10.5 / 15))
    assert found.difference == pytest.approx(found.b.solve_rate - found.a.solve_rate)
    assert (found.a.cost, found.a.cost_per_solved, found.b.cost) == ("2.9", "0.58", "7.25")
    assert [(f.task, f.a, f.b) for f in found.flipped[-2:]] == [("t11", 0, 1), ("t12", 2, 0)]
    mirrored = compare(b, a)
    assert (mirrored.verdict, mirrored.interval.high) == (pb.VERDICT_WORSE, -found.interval.low)


def test_a_cost_that_isnt_known_or_bought_nothing_is_left_out():
    found = compare(trials(*"ffffff", cost="1"), trials(*"ssssss"))
    assert (found.a, found.b) == (
        pb.SetupResult(cost="6"),
        pb.SetupResult(solve_rate=1, solved=6),
    )


def test_repeats_are_no_more_tasks():
    few = compare(trials(*["f" * 50] * 5), trials(*["s" * 50] * 5))
    assert (few.verdict, few.HasField("difference")) == (pb.VERDICT_INCONCLUSIVE, False)
    assert "too few tasks" in few.summary
    two = compare(trials(*["f" * 50] * 10), trials(*["s" * 50] * 2, *["f" * 50] * 8))
    assert two.summary.startswith("+20.0 points, interval -")
    assert two.verdict == pb.VERDICT_INCONCLUSIVE


def test_single_trials_are_never_judged_more_boldly_than_by_the_exact_test():
    for up, down in product(range(25), range(9)):
        a, b = "f" * up + "s" * down + "f" * 6, "s" * up + "f" * down + "f" * 6
        found = compare(trials(*a), trials(*b))
        chance = 2 * sum(math.comb(up + down, k) for k in range(down + 1)) / 2 ** (up + down)
        better = found.verdict == pb.VERDICT_BETTER
        assert better == (found.interval.low > 0)
        assert chance <= 0.05 if better else chance > 0.04


@pytest.mark.parametrize("null", comparisons.NULLS)
def test_with_no_effect_one_is_claimed_at_most_one_time_in_twenty(null):
    cases = (8, 10), (20, 3), (60, 1), (200, 1)
    assert max(comparisons.false_claims(null, *case, 600) for case in cases) <= 0.05


@pytest.mark.parametrize(("tasks", "exact"), [(50, 0.08), (213, 0.38), (427, 0.73)])
def test_a_real_gain_is_found_as_often_as_by_the_exact_test(tasks, exact):
    assert comparisons.power(tasks, 2000) == pytest.approx(exact, abs=0.03)


def test_a_cost_is_a_decimal():
    wrong = from_json({"task": "t0", "cost": "1e3"}, pb.Trial)
    with pytest.raises(InvalidArgumentError, match="no amount of dollars"):
        compare([wrong, *trials(*"ffffff")], trials(*"ffffff"))
