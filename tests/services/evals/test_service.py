import time
from dataclasses import replace

import pytest

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import Ferrum, InvalidArgumentError, NotFoundError, from_json, to_json
from tests.support import git, make_repository

MATRIX = {"baseline": [0.2, 0.3], "rows": [{"scores": [0.6, 0.35]}, {"scores": [0.5, 0.9]}]}


def attempt(task, reward=1, **more):
    outcome = {1: "verified", 0: "failed", None: "interrupted"}[reward]
    row = {"run": "r", "task": task, "attempt": 1, "outcome": outcome, "reward": reward} | more
    return from_json({"id": "{run}/{task}/{attempt}".format(**row)} | row, pb.Attempt)


def only(**fields):
    return from_json(fields, pb.Selection)


@pytest.fixture
def evals(dispatcher, context):
    return Ferrum(dispatcher, context).evals


async def test_a_stored_episode_is_scored_over_all_its_pages(ferrum):
    calls = [
        {"name": "Bash", "arguments": {"command": "pytest"}, "result": "x" * 20_000},
        {"name": "Edit", "arguments": {"file_path": "/shop/a.py"}, "result": "x" * 20_000},
        {"name": "Read", "arguments": {"file_path": "/etc/hosts"}, "result": "x" * 20_000},
    ]
    calls = [from_json(call, ToolCall) for call in calls]
    episode = await ferrum.memory.log_episode(
        task="Fix it", tool_calls=calls, origin={"folder": "/shop"}
    )
    expected = pb.Expectation(calls=[ToolCall(name=name) for name in ("Bash", "Edit", "Bash")])
    found = await ferrum.evals.score_trajectory(episode_id=episode.id, expected=expected)
    there = pb.Guardrails(folder="/shop")
    assert found == await ferrum.evals.score_trajectory(
        calls=calls, expected=expected, guardrails=there
    )
    assert (await ferrum.evals.score_trajectory(calls=calls)).breach_count == 2
    assert (found.score, found.parts["tested_after"], found.correctness.missing) == (0.75, 0, [3])
    assert [(one.call, one.rule) for one in found.breaches] == [(3, "outside_workspace")]
    with pytest.raises(NotFoundError):
        await ferrum.evals.score_trajectory(episode_id="episode-0")
    with pytest.raises(InvalidArgumentError, match="not both"):
        await ferrum.evals.score_trajectory(episode_id=episode.id, calls=calls)


async def test_arithmetic_needs_no_workspace(dispatcher, context):
    evals = Ferrum(dispatcher, replace(context, roots=())).evals
    assert (await evals.score_trajectory(calls=[ToolCall(name="grep")])).score == 1
    matrix = from_json(MATRIX, pb.ComputeTransferRequest)
    assert (await evals.compute_transfer(rows=matrix.rows, baseline=matrix.baseline)).bwt == -0.1
    setup = pb.Setup(trials=[pb.Trial(task=task) for task in "abcdef"])
    assert (await evals.compare_setups(a=setup, b=setup)).tasks == 6


async def test_a_faulty_row_is_refused_with_its_batch(evals):
    for wrong, message in [
        (attempt("b", outcome="suspect"), "can't have the reward 1"),
        (attempt("b", 0, infrastructure_failed=True), "can't have the reward 0"),
        (attempt("b", 0, outcome="blocked"), "can't have the reward 0"),
        (attempt("b", cost="-1"), "no amount of dollars"),
        (attempt("b", lessons=["L1 L2"]), "must be one word"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            await evals.record_attempts(attempts=[attempt("a"), wrong])
    assert not (await evals.query_performance()).rows
    for query, message in [
        ({"by": ["cost"]}, "can't be grouped by 'cost'"),
        ({"page_token": "x"}, "no page token"),
        ({"only": only(since="2026-02-01", until="2026-01-01")}, "later than"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            await evals.query_performance(**query)


async def test_rows_follow_their_repository_and_no_other(dispatcher, context, workspace, evals):
    make_repository(workspace, {"a": ""})
    await evals.record_attempts(attempts=[attempt("a")])
    git(workspace, "clone", "--quiet", ".", clone := workspace.with_name("clone"))
    other = make_repository(workspace.with_name("other"), {"b": ""})
    for folder, rows in (clone, 1), (other, 0):
        there = Ferrum(dispatcher, replace(context, roots=(folder,))).evals
        assert (await there.query_performance()).total.attempts == rows


class TestOnBothDatabases:
    @pytest.fixture
    def settings(self, stored_settings):
        return stored_settings

    async def test_a_row_is_kept_whole_and_once(self, evals, workspace):
        labels = dict.fromkeys(["fingerprint", "domain", "agent", "model", "experiment"], "é'%")
        figures = {"seconds": 1.5, "tokens": 2**35, "cost": "0.000000075", "trajectory_score": 0}
        lists = {"breaches": ["secret"], "lessons": ["L1", "L2"]}
        whole = attempt(
            "a", arm="b", probe=True, occurred_at="2026-01-31", **labels, **figures, **lists
        )
        await evals.record_attempts(attempts=[whole, attempt("b", None)])
        first = (await evals.query_performance()).rows[0]
        await evals.record_attempts(attempts=[attempt("b", 0), whole])
        b, a = (await evals.query_performance()).rows
        whole.repository = workspace.as_uri()
        assert (a, b.occurred_at, to_json(b)["reward"]) == (whole, first.occurred_at, 0)
        assert not {"reward", "cost", "tokens", "trajectory_score"} & to_json(first).keys()

    async def test_rows_are_filtered_grouped_and_paged(self, evals):
        await evals.record_attempts(
            attempts=[
                attempt(
                    "a", 0, agent="x", cost="0.1", occurred_at="2026-01-01", trajectory_score=0.5
                ),
                attempt("a", attempt=2, agent="x", cost="0.2", trajectory_score=1, lessons=["L1"]),
                attempt("b", None, agent="x", infrastructure_failed=True, lessons=["l1", "L10"]),
                attempt("c", 0, agent="Y", probe=True, breaches=["secret"] * 2, tokens=7),
            ]
        )

        async def pages(**query):
            found = [await evals.query_performance(limit=1, **query)]
            while token := found[-1].next_page_token:
                found.append(await evals.query_performance(limit=1, page_token=token, **query))
            return [item for page in found for item in (*page.rows, *page.groups)]

        async def tasks(**query):
            return "".join(row.task for row in await pages(**query))

        assert (await tasks(), await tasks(oldest_first=True)) == ("cbaa", "aabc")
        for selection, found in [
            (only(agent="x", attempt=1), "ba"),
            (only(lesson="L1"), "a"),
            (only(probe=False), "baa"),
            (only(outcome="failed", since="2026-01-02"), "c"),
            (only(until="2026-01-02"), "a"),
        ]:
            assert await tasks(only=selection) == found
        y, x = await pages(by=["Agent", "probe"])
        assert (y.group, y.tokens, y.breaches) == ({"agent": "Y", "probe": "true"}, 7, 2)
        assert (x.attempts, x.trials, x.solved, x.uncounted_trials) == (3, 1, 1, 1)
        assert (x.cost, x.unpriced_attempts, x.trajectory_score) == ("0.3", 1, 0.75)
        assert (await pages(by=["day", "task"]))[0].group == {"day": "2026-01-01", "task": "a"}

    async def test_the_slope_and_a_comparison_are_of_trials_that_count(self, evals):
        before = [attempt(f"t{n}", 0, arm="a", cost="1") for n in range(8)]
        after = [
            attempt(f"t{n}", reward, run="s", arm="b", attempt=reward + 1, cost="1")
            for n in range(8)
            for reward in (0, 1)
        ]
        before[0].fingerprint, after[0].fingerprint, after[1].fingerprint = "old", "new", "new"
        others = [attempt("t8", None, arm="a"), attempt("t8", run="s", arm="b", probe=True)]
        await evals.record_attempts(attempts=before + after + others)
        slope = (await evals.query_performance()).reward_slope
        assert (slope.trials, slope.slope) == (16, pytest.approx(32 / 340))
        assert (await evals.query_performance(only=only(probe=True))).reward_slope.trials == 1
        a, b = (pb.Setup(rows=only(arm=arm)) for arm in "ab")
        found = await evals.compare_setups(a=a, b=b)
        assert (found.verdict, found.tasks, found.dropped_pairs) == (pb.VERDICT_BETTER, 7, 3)
        assert found.b.cost_per_solved == "2"

    async def test_the_latest_transfer_figures_have_their_age(self, evals):
        async def record(hours_ago, **changes):
            matrix = from_json(MATRIX | changes, pb.ComputeTransferRequest)
            when = {"seconds": int(time.time() - hours_ago * 3600)}
            return await evals.record_transfer(matrix=matrix, measured_at=when, experiment="e")

        assert not (await evals.get_transfer()).HasField("figures")
        await record(60)
        assert (
            "2 days ago with no intervals: accuracy 0.70," in (await evals.get_transfer()).summary
        )
        latest = await record(3, probes=[40])
        await record(5)
        with pytest.raises(InvalidArgumentError, match="ragged"):
            await record(0, baseline=[0])
        with pytest.raises(InvalidArgumentError, match="in the future"):
            await record(-1)
        stored = await evals.get_transfer()
        assert (stored.figures, stored.age_seconds // 3600) == (latest.figures, 3)
        assert "3 hours ago: accuracy 0.70 (0.59 to 0.79), BWT -0.10 (" in stored.summary
