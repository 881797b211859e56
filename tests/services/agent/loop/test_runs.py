"""The loop in a whole run, as a client starts it."""

from pathlib import Path

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from tests.anthropic_mock import in_turn
from tests.services.agent.loop.helpers import FILES, FIX, MODEL, TITLE, call, calls, last_words
from tests.support import git, make_repository


@pytest.fixture
def run(ferrum, workspace, host):
    make_repository(workspace, {**FILES, "TASKS.md": f"- [ ] {TITLE}\n  test: test_sums.py\n"})

    async def run(*replies, **request):
        host.reply = in_turn(*replies)
        started = await ferrum.agent.start_run(agent="loop", model=MODEL, **request)
        return [update.run async for update in ferrum.agent.watch_run(run_id=started.run_id)][-1]

    return run


async def test_a_fake_fix_is_refused_and_its_findings_lead_to_a_real_one(run, host, workspace):
    test = {"path": "test_sums.py", "old_text": "== 10", "new_text": "== 7"}
    undone = {**test, "old_text": "== 7", "new_text": "== 10"}
    mended = calls(("edit_file", undone), ("edit_file", FIX))
    done = await run(call("edit_file", **test), "Done.", mended, "Done.")

    [task] = done.tasks
    assert (task.status, task.attempts) == (pb.TASK_STATUS_VERIFIED, 2), task.reason
    _, findings = last_words(host.requests[2]).split("It was not accepted:")
    assert "test_double" in findings.split("Failing now:")[0]
    assert git(workspace, "diff", "--name-only", "HEAD", task.branch) == "sums.py"
    assert "n * 2" in git(workspace, "show", f"{task.branch}:sums.py")
    assert git(workspace, "status", "--short") == ""
    [transcript] = Path(done.records).rglob("transcript.md")
    assert "Attempt 2" in transcript.read_text()
