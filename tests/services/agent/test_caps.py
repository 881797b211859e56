"""Caps, pauses, and runs that share a repository."""

import asyncio
import threading

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.services.agent import pauses
from ferrum.services.agent.executors.protocol import Hindrance, PausedError
from ferrum.services.agent.store import RunStore
from tests.anthropic_mock import Failure
from tests.services.agent.samples import FIX, MEND, PROJECT, TWO_BUGS, WRONG_FIX, statuses
from tests.support import eventually, git, make_repository

SHOUT = "def shout(text):\n    return text.upper()"


def answer_together(model, parties):
    """Each task gets its fix, but only once that many are asking."""
    barrier = threading.Barrier(parties)

    def reply(request):
        model.prompts.append(prompt := request["messages"][-1]["content"])
        barrier.wait(60)
        return f"```python\n{SHOUT if 'Fix `shout`' in prompt else FIX}\n```"

    model.answer = reply


async def test_a_spent_budget_pauses_the_whole_run(workspace, model, work):
    make_repository(workspace, TWO_BUGS)
    run = await work(caps=pb.Caps(tokens=100))
    assert (run.status, "budget" in run.error) == (pb.RUN_STATUS_PAUSED, True)
    assert (model.prompts, [task.attempts for task in run.tasks]) == ([], [0, 0])


async def test_the_end_of_its_time_stops_an_agent_that_hangs(workspace, home, command):
    make_repository(workspace, PROJECT)
    run = await command("sleep 600", caps=pb.Caps(seconds=3))
    assert (run.status, run.error) == (pb.RUN_STATUS_PAUSED, "the run's time is up")
    assert list((home / "clones").iterdir()) == []


async def test_what_an_agent_did_before_it_hung_is_judged(workspace, command):
    make_repository(workspace, PROJECT)
    run = await command(f"{MEND}; sleep 600", task_caps=pb.Caps(seconds=2))
    assert statuses(run) == ["verified"]


async def test_attempts_are_counted_across_runs(ferrum, workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(WRONG_FIX, FIX)
    await work(attempts=1)
    again = await work(attempts=1)
    assert (statuses(again), len(model.prompts)) == (["failed"], 1)
    assert "--retry" in again.tasks[0].reason
    assert "+    return a * b" in (await ferrum.agent.get_work(task="Fix-Add")).text
    (task,) = (await work(attempts=1, retry=True)).tasks
    assert (task.status, task.attempts) == (pb.TASK_STATUS_VERIFIED, 1)


async def test_a_rate_limit_costs_no_attempt(workspace, model, work, monkeypatch):
    monkeypatch.setattr(pauses, "FIRST_WAIT_SECONDS", 0.01)
    make_repository(workspace, PROJECT)
    model.replies += [Failure(429, "rate_limit_error", "slow down", {"retry-after": "0"})] * 7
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


async def test_an_attempt_that_the_machine_slept_through_isnt_counted(
    workspace, model, work, monkeypatch
):
    def asleep():
        now = pauses.time.time
        monkeypatch.setattr(pauses.time, "time", lambda: now() + 2 * pauses.NAP_SECONDS)
        return "cut off"

    make_repository(workspace, PROJECT)
    model.replies += [asleep, "cut off"]
    model.writes(FIX)
    run = await work(attempts=1)
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 1)


async def test_parallel_tasks_are_worked_at_once_and_charged_apart(workspace, model, work):
    make_repository(workspace, TWO_BUGS)
    answer_together(model, 2)
    run = await work(parallel=2)
    assert statuses(run) == ["verified", "verified"]
    used = [task.spent.tokens for task in run.tasks]
    assert (sum(used), min(used) > 0) == (run.spent.tokens, True)


class TestOnBothDatabases:
    @pytest.fixture
    def settings(self, stored_settings):
        return stored_settings

    async def test_two_runs_share_the_tasks_and_their_outcomes(self, workspace, model, work):
        make_repository(workspace, TWO_BUGS)
        answer_together(model, 2)
        one, other = await asyncio.gather(work(), work())
        assert statuses(one) == statuses(other) == ["verified", "verified"]
        assert [task.commit for task in one.tasks] == [task.commit for task in other.tasks]
        assert (
            len(model.prompts) == len(git(workspace, "branch", "--list", "ferrum/*").split()) == 2
        )


async def test_a_run_that_ended_just_after_its_branch_makes_no_second(
    ferrum, workspace, model, work, monkeypatch
):
    async def never(*_, **__):
        await asyncio.Event().wait()

    make_repository(workspace, PROJECT)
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


async def test_a_dry_run_begins_nothing(ferrum, workspace, model):
    make_repository(workspace, TWO_BUGS | {"TASKS.md": TWO_BUGS["TASKS.md"].replace("words", "x")})
    run = (await ferrum.agent.start_run(model=model.name, dry_run=True, caps=pb.Caps(usd="2"))).run
    assert (run.status, statuses(run)) == (pb.RUN_STATUS_PLANNED, ["pending", "blocked"])
    assert run.tasks[0].reason == "test: tests/test_add.py"
    assert (run.executor.name, run.executor.login) == ("loop", "ANTHROPIC_API_KEY")
    assert "$2 for the run" in " ".join(run.notes)
    assert not (await ferrum.agent.list_runs()).runs
    assert not (await ferrum.metering.list_budgets()).budgets
