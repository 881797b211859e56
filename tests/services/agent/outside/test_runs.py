"""Whole runs with an outside agent."""

from dataclasses import replace
from decimal import Decimal

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client.context import OPERATOR, USE
from tests.host_mock import Failure
from tests.services.agent.loop.helpers import FILES, TITLE
from tests.services.agent.outside.programs import KEY, MODELS, set_up
from tests.services.agent.outside.shell_model import FIX
from tests.support import git, make_repository, run_cli, write_files

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def repository(workspace):
    make_repository(workspace, FILES | {"TASKS.md": f"- [ ] {TITLE} (test_sums.py)\n"})


@pytest.fixture
def run(caller):
    async def run(**request):
        ferrum = caller()
        context = replace(ferrum.context, run_id="", scopes=frozenset({USE, OPERATOR}))
        agent = ferrum.using(context).agent
        started = await agent.start_run(**request)
        return [update.run async for update in agent.watch_run(run_id=started.run_id)][-1]

    return run


@pytest.mark.long
def test_claude_code_through_the_command_line(host, environ, workspace, home):
    set_up("claude", environ, host.url)
    host.steps = [f"{FIX}; git commit -qam Mine"]
    options = ["--agent", "claude", "--model", MODELS["claude"], "--budget", "1"]
    done = run_cli("run", *options, environ=environ, cwd=workspace)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ANTHROPIC_API_KEY" in done.stdout + done.stderr
    (branch,) = git(workspace, "branch", "--list", "ferrum/*").split()
    assert git(workspace, "diff", "--name-only", "main", branch) == "sums.py"
    kept = [file for file in home.rglob("*") if file.is_file()]
    assert [file for file in kept if KEY.encode() in file.read_bytes()] == []


@pytest.mark.long
async def test_an_expired_login_costs_no_attempt(run, host, environ):
    set_up("codex", environ, host.url)
    host.steps = ["true", Failure(401, "error", "Expired")]
    paused = await run(agent="codex", model=MODELS["codex"])
    assert (paused.status, paused.tasks[0].attempts) == (pb.RUN_STATUS_PAUSED, 0)
    host.steps[1] = FIX
    resumed = await run(resume=paused.id)
    (task,) = resumed.tasks
    assert (task.status, task.attempts) == (pb.TASK_STATUS_VERIFIED, 1)
    assert Decimal(resumed.spent.cost) == 3 * Decimal(paused.spent.cost) > 0


async def test_an_untracked_script_is_no_part_of_the_work(run, workspace):
    write_files(workspace, {"agent.sh": f"git log --oneline | grep -q Start && {FIX}\n"})
    (task,) = (await run(agent_command="sh ./agent.sh")).tasks
    assert task.status == pb.TASK_STATUS_VERIFIED
    assert git(workspace, "diff", "--name-only", "main", task.branch) == "sums.py"


@pytest.mark.long
async def test_a_missing_command_costs_no_attempt(run):
    ended = await run(agent_command="no-such-agent")
    assert (ended.status, ended.tasks[0].attempts) == (pb.RUN_STATUS_FAILED, 0)
    assert "no-such-agent: not found" in ended.error
