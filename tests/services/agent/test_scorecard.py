"""A run's rows in task_performance."""

from decimal import Decimal
from types import SimpleNamespace

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.evals.v1.evals_pb2 import ComputeTransferRequest
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import from_json, to_json
from ferrum.services.agent import pauses
from ferrum.services.agent.recorder import log_episode
from ferrum.services.agent.referee import Judgement
from ferrum.services.agent.scorecard import Scorecard, closing_notes
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.findings import Finding, Kind, listed
from tests.services.agent.samples import FIX, PROJECT, WRONG_FIX, statuses
from tests.support import make_repository, write_files

JUDGEMENTS = {
    "good": Judgement(None),
    "bad": Judgement(None, findings=listed([Finding(Kind.STILL_FAILING, "")])),
    "doubtful": Judgement(None, findings=listed([Finding(Kind.NO_EVIDENCE, "")])),
    "no-database": Judgement(None, findings=listed([Finding(Kind.COULD_NOT_RUN, "")])),
}


async def rows(ferrum):
    return to_json(await ferrum.evals.query_performance(oldest_first=True))["rows"]


async def play(ferrum, attempts, status, calls=()):
    """Attempts that are judged so, or else cut short, and then the end of their task."""
    run, made = pb.Run(id="r", executor=pb.Executor(enforcement=pb.ENFORCEMENT_NONE)), []
    card = Scorecard(ferrum, run, Task(id="t", title=""), made)
    card.open(SimpleNamespace(files=["a.py", "test_a.py"], tests=["test_a.py"]), "/clone")
    for number, judged in enumerate(attempts.split(), start=1):
        async with card.attempt(number):
            made += calls
        if judged != "cut":
            await card.judged(JUDGEMENTS[judged])
    if status:
        await card.close(from_json({"status": status}, pb.Task))
    return run


async def test_every_attempt_is_a_row_and_the_run_ends_with_its_figures(
    ferrum, operator, workspace, model, work, monkeypatch
):
    def asleep():
        now = pauses.time.time
        monkeypatch.setattr(pauses.time, "time", lambda: now() + 2 * pauses.NAP_SECONDS)
        return f"```\n{WRONG_FIX}\n```"

    make_repository(workspace, PROJECT | {"TASKS.md": PROJECT["TASKS.md"] + "  domain: sums\n"})
    matrix = {"baseline": [0, 0], "rows": [{"scores": [1, 0]}, {"scores": [1, 1]}]}
    await ferrum.evals.record_transfer(matrix=from_json(matrix, ComputeTransferRequest))
    rates = {"input": "3", "output": "15"}
    await operator.metering.set_price(price={"provider": "anthropic", "model": "*", "rates": rates})
    model.replies.append(asleep)
    model.writes(WRONG_FIX.replace("*", "/"), FIX)
    run = await work()
    found = await rows(ferrum)
    assert statuses(run) == ["verified"]
    assert [(row["attempt"], row["outcome"], row.get("reward")) for row in found] == [
        (1, "interrupted", None),
        (1, "failed", 0),
        (2, "verified", 1),
    ]
    assert sum(row["tokens"] for row in found) == run.spent.tokens > 0
    assert sum(Decimal(row["cost"]) for row in found) == Decimal(run.spent.cost) > 0
    labels = {(row["run"], row["task"], row["domain"], row["agent"], row["model"]) for row in found}
    assert labels == {(run.id, "fix-add", "sums", "steps", model.name)}
    assert all(row["trajectory_score"] > 0 and not row["breaches"] for row in found)
    slope, transfer = (await ferrum.agent.get_run(run_id=run.id)).run.notes[-2:]
    assert slope == "Reward slope: too few trials to tell, 1 of the 10 needed."
    assert transfer.startswith("Transfer, measured ")


@pytest.mark.parametrize(
    ("attempts", "status", "outcomes", "rewards"),
    [
        ("bad doubtful", "suspect", "failed suspect", [0, 0]),
        ("bad cut", "failed", "failed failed", [0, 0]),
        ("cut", "verified", "verified", [1]),
        ("doubtful cut", "suspect", "suspect failed", [0, 0]),
        ("", "verified", "verified", [1]),
        ("bad cut", "blocked", "failed blocked", [None, None]),
        ("good", "blocked", "blocked", [None]),
        ("bad cut", "running", "failed interrupted", [None, None]),
        ("no-database", "suspect", "suspect", [None]),
    ],
)
async def test_only_a_task_that_had_its_chance_counts(ferrum, attempts, status, outcomes, rewards):
    await play(ferrum, attempts, status)
    found = await rows(ferrum)
    assert [row["outcome"] for row in found] == outcomes.split()
    assert [row.get("reward") for row in found] == rewards
    assert [row["infrastructure_failed"] for row in found] == [one is None for one in rewards]
    assert not any({"cost", "tokens", "trajectory_score"} & row.keys() for row in found)


async def test_an_attempt_is_stored_before_its_task_ends_with_its_own_breaches(ferrum):
    edits = [{"name": "edit_file", "arguments": {"path": f"test_{name}.py"}} for name in "ab"]
    await play(ferrum, "bad good", None, [from_json(edit, ToolCall) for edit in edits])
    found = [(row["outcome"], row["breaches"], "reward" in row) for row in await rows(ferrum)]
    assert found == [("failed", ["test_edit"], False), ("verified", ["test_edit"], False)]


async def test_the_episode_of_a_blocked_task_has_no_reward(ferrum):
    for status in (pb.TASK_STATUS_FAILED, pb.TASK_STATUS_BLOCKED):
        await log_episode(ferrum, pb.Run(), Task(id="t", title="t"), pb.Task(status=status), [])
    episodes = to_json(await ferrum.memory.list_episodes())["episodes"]
    assert [episode.get("reward") for episode in episodes] == [None, 0]


async def test_a_broken_table_costs_only_a_note(ferrum, home):
    write_files(home, {"db/evals.sqlite3": "damaged" * 100})
    (note,) = (await play(ferrum, "bad good", "verified")).notes
    assert "task_performance are incomplete" in note
    assert "couldn't be read" in (await closing_notes(ferrum))[0]
