"""What a task starts from, which earlier work stands, and which of its own is stored."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.agent.v1.verify_pb2 import VERDICT_VERIFIED, VerifyChangeResponse
from ferrum.api.coding.v1.testing_pb2 import RunTestsResponse
from ferrum.client import PreconditionError
from ferrum.engines.origin import Origin
from ferrum.services.agent.executors.protocol import Hindrance, PausedError
from ferrum.services.agent.merging import Merging
from ferrum.services.agent.referee import Judgement, Referee
from ferrum.services.agent.settling import prerequisites, take_over
from ferrum.services.agent.store import Checkpoint, Record
from ferrum.services.agent.task_list import parse_tasks
from ferrum.services.agent.verify.findings import Finding, Kind, listed
from ferrum.services.agent.verify.outcomes import Outcomes
from ferrum.services.agent.verify.trees import Tree
from ferrum.services.agent.worker import Worker
from ferrum.services.agent.workplace import Work, open_workplace
from tests.support import git, make_repository, write_files

TASKS = "- [ ] A\n- [ ] B\n  after: a\n"


def done(workspace, id, branch, parent):
    commit = git(workspace, "commit-tree", "-p", parent, "-m", branch, "main^{tree}")
    git(workspace, "branch", branch, commit)
    return pb.Task(id=id, status=pb.TASK_STATUS_VERIFIED, branch=branch, commit=commit)


def test_a_resumed_task_starts_from_work_that_was_merged_and_ticked_meanwhile():
    (task,) = parse_tasks(TASKS.replace("[ ] A", "[x] A"))
    merged = pb.Task(id="a", status=pb.TASK_STATUS_VERIFIED, commit="c")
    assert prerequisites(task, pb.Run(tasks=[merged])) == [merged]
    assert prerequisites(task, pb.Run()) == []
    with pytest.raises(PreconditionError, match="start a new run"):
        prerequisites(task, pb.Run(tasks=[pb.Task(id="a", status=pb.TASK_STATUS_FAILED)]))


async def test_work_is_redone_with_the_task_that_it_was_built_on(workspace, context):
    make_repository(workspace, {"TASKS.md": TASKS})
    first, redone = (done(workspace, "a", branch, "main") for branch in ("a", "a-2"))
    history = [Record("run-1", done(workspace, "b", "b", first.commit), "", "")]
    origin, task = await Origin.open(workspace, context), parse_tasks(TASKS)[1]
    assert await take_over(origin, history, task, pb.Run(tasks=[first]), pb.Task())
    assert not await take_over(origin, history, task, pb.Run(tasks=[redone]), pb.Task())


async def test_a_partial_clone_can_be_worked_in(workspace, context, tmp_path):
    make_repository(upstream := tmp_path / "upstream", {"a.py": "old"})
    write_files(upstream, {"a.py": "new"})
    git(upstream, "commit", "--all", "--message=Change")
    git(upstream, "config", "uploadpack.allowFilter", "true")
    git(workspace, "clone", "--filter=blob:none", upstream.as_uri(), ".")
    origin, (task, _) = await Origin.open(workspace, context), parse_tasks(TASKS)
    async with open_workplace(origin, tmp_path.resolve() / "desk", (), task, [task]) as place:
        assert (place.desk.folder / "a.py").read_text() == "new"


@pytest.mark.parametrize("check", ["./accept.sh", ""])
async def test_merged_work_that_only_its_check_proved_stands_while_that_passes(check):
    place = MagicMock(trees=AsyncMock(), check=AsyncMock(command=check))
    referee = Referee(None, place, None, print)
    referee.baseline = Outcomes(RunTestsResponse())
    assert bool(await referee.still_green([])) == bool(check)


async def test_the_stored_work_is_that_which_was_accepted_and_not_a_later_try():
    kinds = {"start": Kind.STILL_FAILING, "doubted": Kind.SPECIAL_CASE, "worse": Kind.TEST_BROKEN}
    start, *tries = (Work(Tree(id, {})) for id in kinds)
    place, referee, stored = AsyncMock(shown=start.tree), AsyncMock(), []
    place.look.side_effect, place.patch.side_effect = tries, lambda tree: tree.id.encode()
    referee.judge.side_effect = lambda work: Judgement(
        work.tree, findings=listed([Finding(kinds[work.tree.id], "why")])
    )
    worker = Worker(
        session=AsyncMock(),
        place=place,
        referee=referee,
        scorecard=MagicMock(judged=AsyncMock()),
        note=print,
        clock=MagicMock(naps=0),
        pauses=MagicMock(),
        max_attempts=2,
        seconds=3600,
        checkpoint=Checkpoint(),
        save=AsyncMock(side_effect=lambda: stored.append(worker.checkpoint.patch)),
        report=print,
    )
    assert ((await worker.work()).tree.id, stored[-1]) == ("doubted", b"doubted")


async def test_retrying_in_vain_before_a_pause_takes_none_of_the_tasks_time(monkeypatch):
    async def attempt(given):
        allowed.append(given.seconds)
        if len(allowed) == 1:
            clock.monotonic = lambda: 130
            pause = PausedError(Hindrance.OUTAGE, "down")
            pause.lost_seconds = 120
            raise pause

    allowed, clock = [], SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("ferrum.services.agent.worker.time", clock)
    refused = Judgement(Tree("id", {}), findings=listed([Finding(Kind.STILL_FAILING, "why")]))
    await Worker(
        session=SimpleNamespace(attempt=attempt),
        place=AsyncMock(patch=AsyncMock(return_value=b"")),
        referee=AsyncMock(judge=AsyncMock(return_value=refused)),
        scorecard=MagicMock(judged=AsyncMock()),
        note=print,
        clock=MagicMock(naps=0),
        pauses=MagicMock(wait=AsyncMock()),
        max_attempts=1,
        seconds=600,
        checkpoint=Checkpoint(),
        save=AsyncMock(),
        report=print,
    ).work()
    assert allowed == [600, 590]


async def test_a_merge_takes_what_it_is_asked_for_and_tells_what_came_along(
    workspace, context, tmp_path
):
    make_repository(workspace, {"TASKS.md": TASKS})
    git(workspace, "merge", (reverted := done(workspace, "a", "a", "main")).branch)
    work = done(workspace, "b", "b", done(workspace, "", "feature", "main").commit)
    merging = Merging(await Origin.open(workspace, context), None, None, None)
    merging._finished = AsyncMock(
        return_value=dict(zip(parse_tasks(TASKS), (reverted, work), strict=True))
    )
    merging._verify = AsyncMock(return_value=VerifyChangeResponse(verdict=VERDICT_VERIFIED))
    merged = await merging.merge(["b"], tmp_path.resolve() / "clone", accept_suspect=False)
    assert (merged.merged, merged.tasks) == (True, ["b"])
    assert "built on 1 commit that this branch lacked" in merged.notes[0]
