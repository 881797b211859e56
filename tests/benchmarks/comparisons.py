"""How often the statistics claim what isn't there, and find what is: seeded simulations.

python -m tests.benchmarks.comparisons [SIMULATIONS]
"""

import sys
from functools import cache
from itertools import product

import numpy as np

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.services.evals import comparison, transfer
from ferrum.services.evals.slope import reward_slope

SEED = 1
NULLS = {
    "every task at 10%": lambda rng, shape: (np.full(shape, 0.1),) * 2,
    "every task at 50%": lambda rng, shape: (np.full(shape, 0.5),) * 2,
    "tasks easy or hard": lambda rng, shape: (rng.beta(0.5, 0.5, shape),) * 2,
    "each good at other tasks": lambda rng, shape: rng.beta(0.3, 0.3, (2, *shape)),
    "small gains, rare collapses": lambda rng, shape: (
        np.full(shape, 0.8),
        np.where(rng.random(shape) < 0.2, 0.0, 1.0),
    ),
}
"""The chances of a and of b at each task. Their means are equal."""
SIZES = (6, 20, 50, 200)
REPEATS = (1, 3, 10)


@cache
def _verdict(tally, repeats):
    """The verdict rests on how many tasks gained how much, so equal tallies share it."""
    gains = [gain for gain, tasks in enumerate(tally, start=-repeats) for _ in range(tasks)]
    tasks = [(max(-gain, 0), max(gain, 0), repeats) for gain in gains]
    return comparison.verdict(comparison.difference(tasks))


def _verdicts(gains, repeats):
    tallies = (np.bincount(row + repeats, minlength=2 * repeats + 1).tolist() for row in gains)
    return np.array([_verdict(tuple(tally), repeats) for tally in tallies])


def false_claims(null, tasks, repeats, simulations):
    rng = np.random.default_rng(SEED)
    a, b = (rng.binomial(repeats, chances) for chances in NULLS[null](rng, (simulations, tasks)))
    return np.mean(_verdicts(b - a, repeats) != pb.VERDICT_INCONCLUSIVE)


def power(tasks, simulations):
    """A gain of 5 points: b solves 10% of the tasks that a doesn't, and loses 5%."""
    gains = np.random.default_rng(SEED).choice(
        [1, -1, 0], (simulations, tasks), p=[0.1, 0.05, 0.85]
    )
    return np.mean(_verdicts(gains, 1) == pb.VERDICT_BETTER)


def false_trends(trials, rate, simulations):
    rewards = np.random.default_rng(SEED).random((simulations, trials)) < rate
    intervals = [reward_slope(row).interval for row in rewards.astype(float).tolist()]
    return np.mean([one.low > 0 or one.high < 0 for one in intervals])


def false_transfer(probes, simulations, *, paired):
    """With four domains in which nothing is learned, how often each interval misses the truth."""
    rng, misses = np.random.default_rng(SEED), []
    for solved in (rng.random((simulations, 4, probes, 5)) < 0.4).astype(float).tolist():
        matrix = transfer.matrix_of(
            [
                pb.ProbeOutcomes(domain=j, baseline=probe[0], scores=probe[1:])
                for j, own in enumerate(solved, start=1)
                for probe in own
            ]
        )
        if not paired:
            matrix = pb.ComputeTransferRequest(
                rows=matrix.rows, baseline=matrix.baseline, probes=[probes]
            )
        intervals = sorted(transfer.transfer(matrix).intervals.items())
        misses.append([not one.low <= 0.4 * ("accuracy" in k) <= one.high for k, one in intervals])
    return dict(zip((name for name, _ in intervals), np.mean(misses, axis=0), strict=True))


def main(simulations):
    for null, repeats in product(NULLS, REPEATS):
        rates = (f"{size}: {false_claims(null, size, repeats, simulations):.1%}" for size in SIZES)
        print(f"false claims, {null}, {repeats} repeats:", *rates, flush=True)
    print("power:", *(f"{size}: {power(size, simulations):.1%}" for size in (50, 213, 427)))
    for rate in (0.1, 0.5):
        rates = (f"{n}: {false_trends(n, rate, simulations):.1%}" for n in (10, 30, 100))
        print(f"false trends at {rate:.0%}:", *rates, flush=True)
    for probes, paired in product((10, 40), (True, False)):
        misses = false_transfer(probes, simulations // 4, paired=paired)
        rates = (f"{name} {rate:.1%}" for name, rate in misses.items())
        print(f"transfer misses, {probes} probes, {'paired' if paired else 'counts'}:", *rates)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
