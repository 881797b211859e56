"""Attempts, scores and transfer figures, on the terminal and as CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.api.experiments.v1.experiments_pb2 import Comparison, Experiment, TeamFigures
from ferrum.cli.common.formats import count, dollars, group_heading, when
from ferrum.cli.common.tables import csv_bytes, inert, table
from ferrum.client import to_json

_FIGURES = {
    "accuracy": "Accuracy",
    "bwt": "Backward transfer",
    "fwt": "Forward transfer",
    "forgetting": "Forgetting",
    "plasticity": "Plasticity index",
    "learning_accuracy": "Learning accuracy",
}
_SPENT = ["Seconds", "Tokens", "Cost", "Score", "Breaches"]


def performance(page: pb.QueryPerformanceResponse, by: Sequence[str]) -> Iterator[str]:
    total = page.total
    if not total.attempts:
        yield "No attempt is recorded for that."
        return
    if by:
        header = [*map(group_heading, by), "Attempts", "Solved", *_SPENT]
        yield from table(header, [_group(group, by) for group in page.groups], len(by))
    else:
        header = ["Time", "Task", "Agent", "Outcome", "Try", "Reward", *_SPENT]
        yield from table(header, list(map(_attempt, page.rows)), 4)
    uncounted = f", and {total.uncounted_trials} uncounted" if total.uncounted_trials else ""
    solved = f"{total.solved} of {count(total.trials, 'trial')} solved{uncounted}"
    yield f"{count(total.attempts, 'attempt')}: {solved}."
    yield page.reward_slope.summary


def as_csv(records: Sequence[dict[str, Any]], by: Sequence[str], *, header: bool) -> bytes:
    kind = pb.PerformanceSum if by else pb.Attempt
    names = [*by, *(name for name in kind.DESCRIPTOR.fields_by_name if name != "group")]
    flat = (record | record.get("group", {}) for record in records)
    rows = [[_cell(one.get(name)) for name in names] for one in flat]
    return csv_bytes([names, *rows] if header else rows)


def scores(found: pb.ScoreTrajectoryResponse, expected: pb.Expectation | None) -> Iterator[str]:
    if found.calls:
        yield f"Trajectory score: {found.score:.2f}, over {count(found.calls, 'call')}."
        yield from (f"  {name}: {part:.2f}" for name, part in sorted(found.parts.items()))
    else:
        yield "There were no calls, so there is no trajectory score."
    if expected is not None:
        tools = found.correctness
        yield f"Tools: {'' if tools.matches else 'not '}as expected, scoring {tools.score:.2f}."
        if not tools.matches:
            yield from (f"  missing: {expected.calls[at - 1].name}" for at in tools.missing)
            if tools.unexpected:
                yield f"  calls not expected there: {', '.join(map(str, tools.unexpected))}"
    yield f"Guardrails broken: {found.breach_count or 'none'}."
    yield from (f"  call {one.call}, {one.rule}: {one.message}" for one in found.breaches)


def transfer(figures: pb.ComputeTransferResponse) -> Iterator[str]:
    for name, words in _FIGURES.items():
        interval = figures.intervals.get(name)
        ends = "" if interval is None else f"  ({interval.low:.3f} to {interval.high:.3f})"
        yield f"{words:<18}{getattr(figures, name):z7.3f}{ends}"
    yield figures.note


def experiment(state: Experiment) -> Iterator[str]:
    if state.status == agent.RUN_STATUS_PLANNED:
        yield "This was a dry run: nothing was begun."
        return
    if state.HasField("transfer"):
        scores = [state.matrix.baseline, *(row.scores for row in state.matrix.rows)]
        rows = zip(["nothing", *state.domains], scores, strict=True)
        cells = [[learned, *(f"{score:.0%}" for score in row)] for learned, row in rows]
        yield from table(["After learning", *state.domains], cells, 1)
        yield from ("", *transfer(state.transfer), "")
    for one in state.comparisons:
        yield from (*_comparison(one), "")
    trials = f"{state.progress.done:,.0f} of {state.progress.total:,.0f} trials"
    yield f"{state.id} is {to_json(state)['status']}: {trials}, {dollars(state.cost)}."
    if state.error:
        yield from (state.error, f"To go on: ferrum eval resume {state.id}")
    elif state.namespace:
        yield f"What it learned: ferrum lessons list -n {state.namespace}"


def experiments(states: Sequence[Experiment]) -> Iterator[str]:
    rows = [
        [
            *(shown[name] for name in ("id", "design", "suite", "status")),
            when(one.started_at),
            f"{one.progress.done:,.0f} of {one.progress.total:,.0f}",
        ]
        for one, shown in zip(states, map(to_json, states), strict=True)
    ]
    header = ["ID", "Design", "Suite", "Status", "Began", "Trials"]
    yield from table(header, rows, 5) if rows else ["There is none; see `ferrum eval compare`."]


def _comparison(one: Comparison) -> Iterator[str]:
    result = one.result
    yield result.summary
    for letter, name, side in (("a", one.a, result.a), ("b", one.b, result.b)):
        each = f", at {dollars(side.cost_per_solved)} each" if side.cost_per_solved else ""
        solved = (
            f": {side.solved} of {result.pairs} solved{each}"
            if result.HasField("difference")
            else ""
        )
        yield f"  {letter}, {name}{solved}"
    if one.teams:
        header = ["Team, for a task", "Failures", "Tool calls", "Rounds", "Recoveries", "Seconds"]
        yield from table([*header, "Tokens", "Context growth"], list(map(_team, one.teams)), 2)
    for words, sign in (("Gained", 1), ("Lost", -1)):
        if tasks := [flip.task for flip in result.flipped if sign * (flip.b - flip.a) > 0]:
            yield f"  {words}: {', '.join(tasks)}"


def _team(team: TeamFigures) -> list[str]:
    failures = ", ".join(f"{times} {kind}" for kind, times in sorted(team.failures.items()))
    means = (team.tool_calls, team.rounds, team.recoveries, team.seconds)
    growth = f"{team.context_growth:.2f}x" if team.HasField("context_growth") else "-"
    return [team.arm, failures or "-", *(f"{m:,.1f}" for m in means), f"{team.tokens:,.0f}", growth]


def _attempt(row: pb.Attempt) -> list[str]:
    shown = to_json(row)
    return [
        when(row.occurred_at),
        row.task,
        row.agent or "-",
        shown["outcome"],
        str(row.attempt),
        f"{row.reward:g}" if "reward" in shown else "-",
        *_spent(shown),
        str(len(row.breaches)) if row.breaches or "trajectory_score" in shown else "-",
    ]


def _group(group: pb.PerformanceSum, by: Sequence[str]) -> list[str]:
    return [
        *(group.group[name] or "-" for name in by),
        f"{group.attempts:,}",
        f"{group.solved:,} of {group.trials:,}",
        *_spent(to_json(group)),
        f"{group.breaches:,}" if group.breaches or group.HasField("trajectory_score") else "-",
    ]


def _spent(shown: dict[str, Any]) -> list[str]:
    at_least = ">" if shown.get("unpriced_attempts") else ""
    return [
        f"{shown['seconds']:,.0f}",
        f"{shown['tokens']:,}" if shown.get("tokens") else "-",
        at_least + dollars(shown["cost"]) if "cost" in shown else "-",
        f"{shown['trajectory_score']:.2f}" if "trajectory_score" in shown else "-",
    ]


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return inert(" ".join(value))
    return inert(value) if isinstance(value, str) else value
