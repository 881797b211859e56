"""The life of a run, on both channels and both databases."""

import asyncio
import shutil
import threading
import time
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.common.v1.value_pb2 import Value
from ferrum.client import (
    Ferrum,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    to_json,
)
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from ferrum.services.agent.pauses import Pauses
from tests.anthropic_mock import Failure
from tests.services.agent.samples import (
    CALC,
    FIX,
    PROJECT,
    QUICK,
    QUICK_TWO_BUGS,
    TWO_BUGS,
    statuses,
)
from tests.support import eventually, git, make_repository, write_files

pytestmark = pytest.mark.parametrize(
    ("on_each_channel", "stored_settings"),
    [("in_process", "sqlite"), pytest.param("grpc", "postgres", marks=pytest.mark.long)],
    indirect=True,
)


@pytest.fixture
def ferrum(on_each_channel):
    return on_each_channel


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@pytest.fixture
async def stalled_run(ferrum, workspace, model):
    """A run that is waiting for the model."""
    make_repository(workspace, QUICK)
    release = threading.Event()
    model.replies.append(lambda: release.wait(60) and "nothing")
    started = await ferrum.agent.start_run(agent="steps", model=model.name)
    await eventually(lambda: model.prompts)
    yield started.run_id
    release.set()


async def test_a_task_becomes_a_branch_and_an_episode_and_isnt_redone(
    ferrum, workspace, home, model, work
):
    make_repository(workspace, PROJECT)
    model.writes(FIX)
    run = await work()

    (task,) = run.tasks
    assert (run.status, statuses(run), task.attempts) == (pb.RUN_STATUS_FINISHED, ["verified"], 1)
    assert task.reason == "tests/test_add.py::test_add went from red to green; 2 tests pass in all"
    assert git(workspace, "rev-parse", "ferrum/fix-add") == task.commit
    assert (
        git(workspace, "show", "ferrum/fix-add:calc.py") == CALC.replace("a - b", "a + b").strip()
    )
    assert git(workspace, "diff", "--name-only", "main", task.branch) == "calc.py"
    assert list((home / "clones").iterdir()) == []
    assert (await ferrum.agent.get_run(run_id=run.id)).run == run

    logged = await ferrum.memory.get_episode(id=task.episode_id)
    assert (logged.episode.task, logged.episode.reward) == ("Fix `add`", 1)
    assert logged.episode.run_id == run.id
    steps = [call.name for call in logged.tool_calls]
    assert steps.index("run_tests") < steps.index("generate") < steps.index("write_file")

    recorded = await ferrum.graph.query(
        query="MATCH (g:Goal)-->(p:Plan {id: $id})-->(s)-[:RESULTED_IN]->(o), (s)-[:USED]->(t) "
        "RETURN g.text AS goal, p.status AS status, o.summary AS summary, collect(t.name) AS tools",
        parameters={"id": Value(string_value=run.plan_id)},
    )
    (row,) = to_json(recorded)["rows"]
    assert set(row.pop("tools")) == set(steps)
    assert [row["goal"], row["status"]] == ["workspace: Fix `add`", "done"]
    assert row["summary"] == f"verified: {task.reason}"

    (again,) = (await work()).tasks
    assert (again.status, again.commit) == (pb.TASK_STATUS_VERIFIED, task.commit)
    assert len(model.prompts) == 1


async def test_a_run_outlasts_its_watcher_and_a_stop_leaves_no_branch_and_no_clone(
    ferrum, workspace, home, stalled_run
):
    async with aclosing(ferrum.agent.watch_run(run_id=stalled_run)) as updates:
        assert (await anext(updates)).run.activity == "attempt 1 of 3: writing code"
    assert statuses((await ferrum.agent.get_run(run_id=stalled_run)).run) == ["running"]

    assert (await ferrum.agent.stop_run(run_id=stalled_run)).status == pb.RUN_STATUS_CANCELLED
    assert statuses((await ferrum.agent.get_run(run_id=stalled_run)).run) == ["blocked"]
    (plan,) = (await ferrum.graph.list_plans()).plans
    assert plan.counts == {"failed": 1}
    assert git(workspace, "branch", "--list", "ferrum/*") == ""
    assert list((home / "clones").iterdir()) == []
    assert (await ferrum.agent.stop_run(run_id=stalled_run)).status == pb.RUN_STATUS_CANCELLED


@pytest.mark.long
async def test_a_later_daemon_reports_an_unfinished_run_as_cancelled(
    settings, context, stalled_run
):
    later = Dispatcher(lambda name: SERVERS[name].servicer()(settings, later))
    async with aclosing(later):
        run = (await Ferrum(later, context).agent.get_run(run_id=stalled_run)).run
    assert (run.status, run.error) == (pb.RUN_STATUS_CANCELLED, "its daemon was killed")


async def test_a_refused_key_costs_no_attempt_or_time_and_the_run_follows_its_repository(
    ferrum, workspace, model, work, monkeypatch
):
    async def wait_for_hours(*arguments, wait=Pauses.wait):
        clock.monotonic = lambda: time.monotonic() + 7200
        await wait(*arguments)

    clock = SimpleNamespace(monotonic=time.monotonic)
    monkeypatch.setattr(Pauses, "wait", wait_for_hours)
    for module in ("sitting", "worker"):
        monkeypatch.setattr(f"ferrum.services.agent.{module}.time", clock)
    make_repository(
        workspace, QUICK | {"TASKS.md": "- [ ] Fix add\n- [ ] Fix more\n  test: gone.py\n"}
    )
    model.replies.append(Failure(401, "authentication_error", "invalid key"))
    run = await work()
    assert (run.status, statuses(run)) == (pb.RUN_STATUS_PAUSED, ["blocked", "blocked"])
    assert "refused the key" in run.error
    plan = (await ferrum.graph.get_plan(plan_id=run.plan_id)).plan
    assert plan.counts == {"failed": 1, "cancelled": 1}
    assert len(model.prompts) == 1

    model.writes(FIX)
    git(workspace, "clone", ".", moved := workspace.with_name("mövéd here"))
    there = ferrum.using(replace(ferrum.context, roots=(moved,)))
    assert not (await there.agent.list_runs()).runs
    shutil.rmtree(workspace)
    resumed = await work(there, resume="latest")
    assert (resumed.id, statuses(resumed)[0], resumed.tasks[0].attempts) == (run.id, "verified", 1)


async def test_what_cant_be_worked_is_refused_before_anything_begins(ferrum, workspace, model):
    async def refusal(kind=PreconditionError, **arguments):
        with pytest.raises(kind) as raised:
            await ferrum.agent.start_run(model=model.name, **arguments)
        return str(raised.value)

    assert "not in a git repository" in await refusal()
    git(workspace, "init")
    assert "no commit yet" in await refusal()
    make_repository(workspace, {"src/a.py": ""})
    assert "has no TASKS.md" in await refusal()
    assert "not the top of a repository" in await refusal(workspace="src")
    write_files(workspace, {"TASKS.md": ""})
    assert "has no open task" in await refusal()
    write_files(workspace, {"TASKS.md": "\n- [ ] A\n  after: b\n"})
    assert "line 2" in await refusal(InvalidArgumentError)
    write_files(workspace, {"TASKS.md": "- [ ] A\n"})
    assert "use one of claude" in await refusal(InvalidArgumentError, agent="cloud")
    assert "no amount" in await refusal(InvalidArgumentError, caps=pb.Caps(usd="-1"))
    assert "only an operator" in await refusal(PermissionDeniedError, agent_command="true")
    assert "none to resume" in await refusal(NotFoundError, resume="run-1")
    assert not (await ferrum.agent.list_runs()).runs
    for id, words in (("run-1", "no run 'run-1'"), ("latest", "start one with")):
        with pytest.raises(NotFoundError, match=words):
            await ferrum.agent.get_run(run_id=id)


@pytest.mark.long
async def test_two_runs_share_the_tasks_and_their_outcomes(workspace, model, work):
    make_repository(workspace, QUICK_TWO_BUGS)
    model.answers_together(2)
    one, other = await asyncio.gather(work(), work())
    assert statuses(one) == statuses(other) == ["verified", "verified"]
    assert [task.commit for task in one.tasks] == [task.commit for task in other.tasks]
    assert len(model.prompts) == len(git(workspace, "branch", "--list", "ferrum/*").split()) == 2


async def test_a_dry_run_begins_nothing(ferrum, workspace, model):
    make_repository(workspace, TWO_BUGS | {"TASKS.md": TWO_BUGS["TASKS.md"].replace("words", "x")})
    run = (await ferrum.agent.start_run(model=model.name, dry_run=True, caps=pb.Caps(usd="2"))).run
    assert (run.status, statuses(run)) == (pb.RUN_STATUS_PLANNED, ["pending", "blocked"])
    assert run.tasks[0].reason == "test: tests/test_add.py"
    assert (run.executor.name, run.executor.login) == ("loop", "ANTHROPIC_API_KEY")
    assert "$2 for the run" in " ".join(run.notes)
    assert not (await ferrum.agent.list_runs()).runs
    assert not (await ferrum.metering.list_budgets()).budgets
