"""Caps, pauses, and tasks that are worked at once."""

import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.services.agent import pauses, terms
from ferrum.services.agent.executors.protocol import Hindrance, PausedError
from ferrum.services.agent.store import RunStore, Terms
from tests.anthropic_mock import Failure
from tests.services.agent.samples import (
    FIX,
    MEND,
    QUICK,
    QUICK_TWO_BUGS,
    WRONG_FIX,
    statuses,
)
from tests.support import eventually, git


async def test_a_spent_budget_pauses_the_whole_run(project, model, work):
    project(QUICK_TWO_BUGS)
    run = await work(caps=pb.Caps(tokens=100))
    assert (run.status, "budget" in run.error) == (pb.RUN_STATUS_PAUSED, True)
    assert (model.prompts, [task.attempts for task in run.tasks]) == ([], [0, 0])


@pytest.mark.long
async def test_the_end_of_its_time_stops_an_agent_that_hangs(project, home, command):
    project(QUICK)
    run = await command("sleep 600", caps=pb.Caps(seconds=2))
    assert (run.status, run.error) == (pb.RUN_STATUS_PAUSED, "the run's time is up")
    assert list((home / "clones").iterdir()) == []


@pytest.mark.long
async def test_what_an_agent_did_before_it_hung_is_judged(project, command, hang):
    project(QUICK)
    run = await command(f"{MEND}; {hang}", task_caps=pb.Caps(seconds=300))
    assert statuses(run) == ["verified"]


@pytest.mark.long
async def test_attempts_are_counted_across_runs(ferrum, project, model, work):
    project(QUICK)
    model.writes(WRONG_FIX, FIX)
    await work(attempts=1)
    again = await work(attempts=1)
    assert (statuses(again), len(model.prompts)) == (["failed"], 1)
    assert "--retry" in again.tasks[0].reason
    assert "+    return a * b" in (await ferrum.agent.get_work(task="Fix-Add")).text
    (task,) = (await work(attempts=1, retry=True)).tasks
    assert (task.status, task.attempts) == (pb.TASK_STATUS_VERIFIED, 1)


async def test_a_rate_limit_costs_no_attempt(project, model, work, monkeypatch):
    monkeypatch.setattr(pauses, "FIRST_WAIT_SECONDS", 0.01)
    monkeypatch.setattr("ferrum.services.inference.generation.RETRY_PAUSES", ())
    project(QUICK)
    model.replies += [Failure(429, "rate_limit_error", "slow down", {"retry-after": "0"})] * 2
    model.writes(FIX)
    run = await work(attempts=1)
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 1)


async def test_an_outage_is_waited_out_only_by_a_run_that_gets_answers(monkeypatch):
    async def outages(tokens):
        waiting = pauses.Pauses(lambda: asyncio.sleep(0, next(tokens)))
        for _ in range(6):
            await waiting.wait(PausedError(Hindrance.OUTAGE, "down"), lambda _: None)

    monkeypatch.setattr(pauses, "FIRST_WAIT_SECONDS", 0)
    await outages(iter([9] * 6))
    with pytest.raises(pauses.HaltError):
        await outages(iter([0] * 6))


async def test_hours_of_a_rate_limit_leave_an_outage_its_own_hour(monkeypatch):
    async def run_out(waited):
        clock.time = lambda: waited.deadline

    clock = SimpleNamespace(time=lambda: 0, strftime=time.strftime, localtime=time.localtime)
    monkeypatch.setattr(pauses, "time", clock)
    monkeypatch.setattr(pauses.Clock, "run_out", run_out)
    waiting = pauses.Pauses(lambda: asyncio.sleep(0, 0))
    await waiting.wait(PausedError(Hindrance.RATE_LIMIT, "later", 4 * 3600), lambda _: None)
    with suppress(pauses.HaltError):
        for _ in range(20):
            await waiting.wait(PausedError(Hindrance.OUTAGE, "down"), lambda _: None)
    assert 4.5 < clock.time() / 3600 <= 5


@pytest.mark.long
async def test_an_attempt_that_the_machine_slept_through_isnt_counted(
    project, model, work, monkeypatch
):
    def asleep():
        now = pauses.time.time
        monkeypatch.setattr(pauses.time, "time", lambda: now() + 2 * pauses.NAP_SECONDS)
        return "cut off"

    project(QUICK)
    model.replies += [asleep, "cut off"]
    model.writes(FIX)
    run = await work(attempts=1)
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 1)


@pytest.mark.long
async def test_parallel_tasks_are_worked_at_once_and_charged_apart(project, model, work):
    project(QUICK_TWO_BUGS)
    model.answers_together(2)
    run = await work(parallel=2)
    assert statuses(run) == ["verified", "verified"]
    used = [task.spent.tokens for task in run.tasks]
    assert (sum(used), min(used) > 0) == (run.spent.tokens, True)


@pytest.mark.long
async def test_a_run_that_ended_just_after_its_branch_makes_no_second(
    ferrum, workspace, project, model, work, monkeypatch
):
    async def never(*_, **__):
        await asyncio.Event().wait()

    project(QUICK)
    model.writes(FIX)
    monkeypatch.setattr(RunStore, "save_task", never)
    monkeypatch.setattr(RunStore, "save", lambda store, run: store.abandon("killed", id=run.id))
    started = await ferrum.agent.start_run(agent="steps", model=model.name)
    tip = await eventually(lambda: git(workspace, "branch", "--list", "ferrum/*", "--verbose"))
    await ferrum.agent.stop_run(run_id=started.run_id)
    monkeypatch.undo()
    assert statuses((await ferrum.agent.get_run(run_id=started.run_id)).run) == ["blocked"]
    assert statuses(await work(resume="latest")) == ["verified"]
    assert git(workspace, "branch", "--list", "ferrum/*", "--verbose") == tip
    assert len(model.prompts) == 1


def test_a_run_that_is_resumed_with_another_agent_keeps_nothing_of_the_old_one():
    before = pb.StartRunRequest(agent="codex", model="m", profile="p", provider="q", attempts=5)
    earlier = SimpleNamespace(terms=Terms(before, None, "", ""))
    same = terms.completed(pb.StartRunRequest(), earlier)
    other = terms.completed(pb.StartRunRequest(agent="claude"), earlier)
    assert (same.model, same.profile, same.provider) == ("m", "p", "q")
    assert (other.model, other.profile, other.provider, other.attempts) == ("", "", "", 5)
