"""Two set-ups on the same tasks, paired."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.services.evals import costs, intervals

MIN_TASKS = 6
"""With fewer, not even a clean sweep is rarer than 1 in 20."""

_Pairs = list[tuple[pb.Trial, pb.Trial]]
_WORDS = {
    pb.VERDICT_BETTER: "better",
    pb.VERDICT_WORSE: "worse",
    pb.VERDICT_INCONCLUSIVE: "inconclusive",
}


def compare(a: Iterable[pb.Trial], b: Iterable[pb.Trial]) -> pb.CompareSetupsResponse:
    """How b stands to a."""
    tasks, dropped = _paired(a, b)
    response = pb.CompareSetupsResponse(
        verdict=pb.VERDICT_INCONCLUSIVE,
        tasks=len(tasks),
        pairs=sum(map(len, tasks.values())),
        dropped_pairs=dropped,
    )
    if len(tasks) < MIN_TASKS:
        response.summary = (
            f"Inconclusive: too few tasks were tried by both set-ups, {len(tasks)} of the "
            f"{MIN_TASKS} needed."
        )
        return response
    counts = {
        task: (sum(x.solved for x, _ in pairs), sum(y.solved for _, y in pairs), len(pairs))
        for task, pairs in tasks.items()
    }
    gain = difference(list(counts.values()))
    response.verdict, response.difference = verdict(gain), gain.value
    response.interval.low, response.interval.high = gain.low, gain.high
    response.summary = (
        f"{100 * gain.value:+z.1f} points, interval {100 * gain.low:+.1f} to "
        f"{100 * gain.high:+.1f}, over {len(tasks):,} tasks: {_WORDS[response.verdict]}."
    )
    for side, result in enumerate((response.a, response.b)):
        result.CopyFrom(_result([[pair[side] for pair in pairs] for pairs in tasks.values()]))
    flips = (pb.Flip(task=task, a=x, b=y, pairs=n) for task, (x, y, n) in counts.items() if x != y)
    response.flipped.extend(sorted(flips, key=lambda f: ((f.a - f.b) / f.pairs, f.task)))
    return response


def difference(tasks: Sequence[Sequence[int]]) -> intervals.Estimate:
    """From how often a and b solved each task, and out of how many. Each task weighs the same."""
    # However many repeats it has, a task may flip as a whole, which takes a correction of a half.
    step = max(fmean(1 / pairs for _, _, pairs in tasks), 0.5)
    return intervals.of_differences(((b - a) / pairs for a, b, pairs in tasks), step=step)


def verdict(gain: intervals.Estimate) -> pb.Verdict.ValueType:
    if gain.low > 0:
        return pb.VERDICT_BETTER
    return pb.VERDICT_WORSE if gain.high < 0 else pb.VERDICT_INCONCLUSIVE


def _paired(a: Iterable[pb.Trial], b: Iterable[pb.Trial]) -> tuple[dict[str, _Pairs], int]:
    """The pairs that count, by task, and how many don't."""
    sides: defaultdict[str, tuple[list[pb.Trial], list[pb.Trial]]] = defaultdict(lambda: ([], []))
    for side, trials in enumerate((a, b)):
        for trial in trials:
            sides[trial.task][side].append(trial)
    tasks, dropped = {}, 0
    for task, (of_a, of_b) in sides.items():
        pairs = zip(of_a, of_b, strict=False)
        kept = [
            (x, y) for x, y in pairs if not (x.infrastructure_failed or y.infrastructure_failed)
        ]
        dropped += max(len(of_a), len(of_b)) - len(kept)
        if kept:
            tasks[task] = kept
    return tasks, dropped


def _result(tasks: Sequence[Sequence[pb.Trial]]) -> pb.SetupResult:
    trials = [trial for own in tasks for trial in own]
    result = pb.SetupResult(
        solve_rate=fmean(fmean(trial.solved for trial in own) for own in tasks),
        solved=sum(trial.solved for trial in trials),
    )
    known = [costs.parse(trial.cost) for trial in trials if trial.HasField("cost")]
    if len(known) == len(trials):
        result.cost = costs.show(sum(known))
        if result.solved:
            result.cost_per_solved = costs.show(round(sum(known) / result.solved))
    return result
