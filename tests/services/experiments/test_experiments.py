"""Experiments from start to report, through the real agent server and sandbox."""

import asyncio
import threading
import time
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace

import pytest

from ferrum.api.agent.v1.agent_pb2 import Caps
from ferrum.api.agent.v1.exercise_pb2 import Exercise
from ferrum.api.evals.v1.evals_pb2 import VERDICT_INCONCLUSIVE, Selection
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.api.learning.v1.learning_client import LearningClient
from ferrum.api.learning.v1.lessons_pb2 import DreamReport, DreamResponse
from ferrum.api.metering.v1.metering_pb2 import UNIT_TOKENS, Labels
from ferrum.api.team.v1.workflow_pb2 import MEMORY_PERSISTENT, Setup
from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    to_json,
)
from ferrum.client.context import OPERATOR, USE
from ferrum.services.experiments import experiments
from ferrum.services.experiments.trials import Bench
from tests.services.experiments.conftest import answer
from tests.services.experiments.samples import SIX, arm, exercise
from tests.support import eventually

COMPARE = {"design": pb.DESIGN_COMPARE, "exercises": SIX, "a": arm(), "b": arm()}
WITH_A_TEAM = COMPARE | {"b": arm(team=Setup(memory=MEMORY_PERSISTENT))}


def status(state):
    return to_json(state)["status"]


@pytest.fixture
def few_tasks(monkeypatch):
    """Each trial takes seconds, and the statistics have tests of their own."""
    monkeypatch.setattr("ferrum.services.experiments.designs._MIN_TASKS", 2)
    monkeypatch.setattr("ferrum.services.experiments.designs._MIN_PROBES", 1)
    monkeypatch.setattr("ferrum.services.evals.comparison.MIN_TASKS", 2)
    monkeypatch.setattr("ferrum.services.evals.transfer.MIN_PROBES", 1)


async def test_a_comparison_obeys_its_budget_resumes_and_answers(
    ferrum, conduct, host, home, few_tasks
):
    told = arm(name="<told>", instructions="Return a tuple.")
    request = COMPARE | {"exercises": SIX[:2], "b": told, "caps": Caps(tokens=100)}
    planned = await conduct(**request, dry_run=True)
    assert (status(planned), planned.id, planned.paid) == ("planned", "", True)
    assert "at most 2 trials to go, at an unknown cost" in planned.notes[-1]

    paused = await conduct(**request)
    assert (status(paused), len(host.requests)) == ("paused", 0)
    assert "budget" in paused.error
    assert paused.comparisons[0].result.verdict == VERDICT_INCONCLUSIVE
    with pytest.raises(PermissionDeniedError):
        await conduct(resume="latest", caps=Caps(tokens=10**6))
    operator = ferrum.using(replace(ferrum.context, scopes=frozenset({USE, OPERATOR})))
    await operator.metering.set_budget(
        labels=Labels(run=paused.id), unit=UNIT_TOKENS, limit="900000"
    )

    release = threading.Event()
    host.reply = lambda body: (len(host.requests) != 2 or release.wait()) and answer(body)
    try:
        await ferrum.experiments.start_experiment(resume=paused.id)
        await eventually(lambda: len(host.requests) == 2, 120)
        assert (await ferrum.experiments.stop_experiment()).stopped == [paused.id]
    finally:
        release.set()
    stopped = (await ferrum.experiments.get_experiment()).experiment
    assert (status(stopped), len(stopped.trials)) == ("cancelled", 1)
    assert not list((home / "clones").iterdir())

    done = await conduct(resume="latest")
    assert "Going by" in " ".join(done.notes)
    assert (status(done), len(host.requests)) == ("finished", 5)
    assert [trial.arm for trial in done.trials] == ["a", "<told>", "<told>", "a"]
    result = done.comparisons[0].result
    assert (result.tasks, result.difference, len(result.flipped)) == (2, 1, 2)
    assert 0 < 2 * Decimal(result.b.cost_per_solved) < Decimal(done.cost)

    rows = await ferrum.evals.query_performance(
        only=Selection(experiment=done.id), by=["arm", "probe"]
    )
    assert [(g.group["probe"], g.solved, g.trials) for g in rows.groups] == [
        ("true", 2, 2),
        ("true", 0, 2),
    ]
    assert not (await ferrum.memory.list_episodes()).episodes
    assert "test_house" not in str([request.body for request in host.requests])
    html = (await ferrum.experiments.get_report()).html
    assert ("&lt;told&gt;" in html, "<told>" in html) == (True, False)


async def test_learning_fills_the_matrix_and_probes_leave_no_trace(ferrum, conduct, few_tasks):
    exercises = [exercise("pair", "pairs", "learn"), exercise("row", "rows", "learn", wants="list")]
    exercises += [exercise("pair2", "pairs"), exercise("row2", "rows", wants="list")]
    done = await conduct(design=pb.DESIGN_CONTINUAL, exercises=exercises, a=arm(), control=True)
    assert status(done) == "finished", done.error
    assert [done.matrix.baseline, *(row.scores for row in done.matrix.rows)] == [
        [0, 1],
        [1, 1],
        [1, 1],
    ]
    assert (done.transfer.plasticity, done.transfer.bwt, done.transfer.fwt) == (0.5, 0, 0)
    assert [one.result.difference for one in done.comparisons] == [0.5, 0, 0.5]
    assert sum(not trial.reused for trial in done.trials) == 5
    assert (await ferrum.evals.get_transfer()).experiment == done.id

    (lesson,) = (await ferrum.learning.list_lessons(namespace=done.namespace)).lessons
    assert (lesson.text, lesson.helpful, lesson.harmful) == ("Return a tuple, not a list.", 0, 0)
    assert len((await ferrum.memory.list_episodes(namespace=done.namespace)).episodes) == 2
    assert not (await ferrum.memory.list_episodes()).episodes
    assert not (await ferrum.learning.list_lessons()).lessons
    html = (await ferrum.experiments.get_report(ids=[done.id])).html
    assert (html.count("<polyline"), "Backward transfer" in html) == (2, True)

    for _ in range(2):
        again = await conduct(design=pb.DESIGN_REPROBE)
        assert (again.matrix, again.progress.done) == (done.matrix, again.progress.total)
        assert (await ferrum.evals.get_transfer()).experiment == again.id


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"design": None}, InvalidArgumentError, "set `design`"),
        ({"exercises": SIX[:5]}, InvalidArgumentError, "needs 6 tasks, and the suite has 5"),
        ({"exercises": SIX * 2}, InvalidArgumentError, "2 exercises have the id"),
        ({"design": pb.DESIGN_CONTINUAL}, InvalidArgumentError, "'pairs' lacks"),
        ({"design": pb.DESIGN_REPROBE}, PreconditionError, "no matrix"),
        ({"b": arm(agent="nobody")}, InvalidArgumentError, "no agent 'nobody'"),
        ({"b": arm(lesson_ids=["L7"])}, NotFoundError, "no lesson 'L7'"),
        ({"b": pb.Arm(agent_command="true")}, PermissionDeniedError, "operator"),
        ({"b": arm(team=Setup(approve_plan=True))}, InvalidArgumentError, "nobody approves"),
        ({"b": arm(team=Setup(), instructions="Go")}, InvalidArgumentError, "a team's memory"),
        ({"caps": Caps(usd="much")}, InvalidArgumentError, "no amount"),
        ({"resume": "latest"}, NotFoundError, "no experiment"),
        ({"exercises": [], "suite": "../elsewhere.jsonl"}, PermissionDeniedError, "outside"),
        *(
            ({"exercises": [*SIX, Exercise(text="Do", **fields)]}, InvalidArgumentError, words)
            for fields, words in [
                ({"id": "x", "files": {"../x.py": ""}}, "no path within"),
                ({"id": "x", "files": {".GIT/config": ""}}, "no path within"),
                ({"id": "../x", "files": {"a": ""}}, "its id"),
                ({"id": "x"}, "needs `files` or a `commit`"),
            ]
        ),
    ],
)
async def test_a_wrong_request_begins_nothing(ferrum, conduct, change, error, words):
    with pytest.raises(error, match=words):
        await conduct(**COMPARE | change)
    assert not (await ferrum.experiments.list_experiments()).experiments


async def test_a_token_that_can_make_no_namespace_is_refused_before_it_spends(ferrum, conduct):
    limited = ferrum.using(replace(ferrum.context, namespaces=frozenset({"mine"})))
    for request in ({"design": pb.DESIGN_CONTINUAL, "suite": "conventions"}, WITH_A_TEAM):
        with pytest.raises(PermissionDeniedError, match="namespace of its own"):
            await conduct(limited, **request, dry_run=True)


async def test_what_cut_a_dream_short_is_still_said_after_a_resume(conduct, few_tasks, monkeypatch):
    async def work(bench, trial, *_, **__):
        if bench.state.dreams:
            raise LimitExceededError("the budget is spent")

    async def dream(*_, **__):
        return DreamResponse(report=DreamReport(notes=["The model's part was cut short"]))

    monkeypatch.setattr(Bench, "_work", work)
    monkeypatch.setattr(LearningClient, "dream", dream)
    exercises = [exercise(f"{role}{d}", d, role) for d in "xy" for role in ("learn", "probe")]
    await conduct(design=pb.DESIGN_CONTINUAL, exercises=exercises, a=arm())
    assert "cut short" in " ".join((await conduct(resume="latest")).notes)


async def test_a_dream_that_a_cap_cut_short_pauses_and_is_dreamt_again(
    conduct, few_tasks, monkeypatch
):
    reports, probed = [DreamReport(), DreamReport(), DreamReport(hindrance="it is spent")], set()

    async def work(bench, trial, *_, **__):
        if not trial.learning:
            probed.add(trial.round)

    async def dream(*_, **__):
        return DreamResponse(report=reports.pop())

    monkeypatch.setattr(Bench, "_work", work)
    monkeypatch.setattr(LearningClient, "dream", dream)
    exercises = [exercise(f"{role}{d}", d, role) for d in "xy" for role in ("learn", "probe")]
    paused = await conduct(design=pb.DESIGN_CONTINUAL, exercises=exercises, a=arm())
    assert (status(paused), paused.error, probed) == ("paused", "it is spent", {0})
    assert (status(await conduct(resume="latest")), reports) == ("finished", [])


async def test_the_time_that_the_machine_slept_counts_by_the_wall_clock(conduct, monkeypatch):
    async def work(*_, **__):
        tomorrow = time.time() + 86400
        monkeypatch.setattr(experiments, "time", SimpleNamespace(time=lambda: tomorrow))
        await asyncio.sleep(60)
        raise AssertionError("it goes on")

    monkeypatch.setattr(Bench, "_work", work)
    paused = await conduct(**COMPARE, caps=Caps(seconds=3600))
    assert (status(paused), paused.error) == ("paused", "the experiment's time is up")


@pytest.mark.long
class TestOnBothDatabases:
    @pytest.fixture
    def settings(self, stored_settings):
        return stored_settings

    async def test_a_blocked_trial_counts_for_nothing_and_time_runs_out(
        self, ferrum, conduct, host
    ):
        broken = Exercise(id="broken", text="Do", files={"a.py": ""}, tests=["missing.py"])
        release = threading.Event()
        host.reply = lambda _: release.wait() and ""
        request = COMPARE | {"exercises": [broken, *SIX]}
        working = asyncio.create_task(conduct(**request))
        try:
            await eventually(lambda: host.requests, 120)
            await ferrum.experiments.stop_experiment(id="latest")
            await working
            paused = await conduct(resume="latest", caps=Caps(seconds=0.2))
        finally:
            release.set()
        assert (status(paused), paused.error) == ("paused", "the experiment's time is up")
        assert (len(paused.trials), paused.comparisons[0].result.dropped_pairs) == (2, 1)
        assert "missing.py" in paused.notes[-1]
        stranger = ferrum.using(replace(ferrum.context, principal="token:other"))
        with pytest.raises(NotFoundError):
            await stranger.experiments.get_experiment(id=paused.id)
