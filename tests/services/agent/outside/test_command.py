import asyncio
import secrets
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ferrum.api.agent.v1.agent_pb2 import ENFORCEMENT_NONE
from ferrum.api.metering.v1 import metering_pb2 as metering
from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.client.context import OPERATOR, USE
from ferrum.services.agent.executors.outside import open_executor, transcript
from ferrum.services.agent.executors.outside.meter import Meter
from ferrum.services.agent.executors.protocol import ExecutorError
from tests.services.agent.loop.helpers import TITLE
from tests.services.agent.outside.shell_model import FIX, ShellModel, is_fixed
from tests.services.agent.samples import is_sleeping
from tests.support import eventually, git, write_files

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["auto", "landlock"])
def confined(request):
    if request.param == "landlock":
        request.getfixturevalue("landlock")


def program(path, text):
    write_files(path.parent, {path.name: text})
    path.chmod(0o755)
    return path


async def test_it_gets_the_task_and_may_commit(attempt, clone, confined):
    start = git(clone, "rev-parse", "HEAD")
    remark = await attempt(f"head -1 > told && {FIX} && git add -A && git commit -qm Fix")
    assert remark == ""
    assert (clone / "told").read_text() == f"{TITLE}\n"
    assert is_fixed(clone)
    assert git(clone, "rev-parse", "HEAD") == start
    assert list(clone.parent.iterdir()) == [clone]


async def test_it_works_with_no_sandbox(attempt, clone, environ):
    environ["FERRUM_SANDBOX"] = "unconfined"
    assert await attempt(f"grep -q double && {FIX} && git commit -qam Fix") == ""
    assert is_fixed(clone)


async def test_it_has_the_network_and_the_keys_and_no_record_has_those(
    attempt, caller, environ, records, reports, confined
):
    environ["OPENAI_API_KEY"], environ["UNRELATED"] = "key-of-the-user", "private"
    with ShellModel() as host:
        post = (
            f"import urllib.request as r; r.urlopen('{host.url}/v1/responses', b'{{\"model\": 1}}')"
        )
        remark = await attempt(f"python - <<'E'\n{post}\nE\necho $OPENAI_API_KEY$UNRELATED; exit 3")
    assert len(host.requests) == 1
    assert remark == "the command exited with 3: [secret]"
    assert reports == ["[secret]"]
    assert (records / "attempt-1.log").read_text().endswith("\n[secret]\n")
    (job,) = (await caller().runner.list_jobs()).jobs
    assert "key-of-the-user" not in str(await caller().runner.get_record(job_id=job.job_id))


async def test_what_it_cannot_read(attempt, clone, workspace, home, environ, confined):
    user = Path(environ["HOME"])
    closed = [workspace / "test_held.py", workspace / "TASKS.md", home / "secret"]
    unnamed = [user / ".codex/auth.json", workspace / "notes.txt"]
    for file in (*closed, *unnamed):
        write_files(file.parent, {file.name: "LEAKED\n"})
    named = " ".join(map(str, closed))
    await attempt(f"(cat {named} TASKS.md; grep -rh LEAKED {user} {workspace}; echo tried) > seen")
    assert (clone / "seen").read_text() == "tried\n"


async def test_the_files_that_it_names_are_there(attempt, clone, workspace, environ, confined):
    user = Path(environ["HOME"])
    program(user / "bin/inner", "#!/bin/sh\necho inner\n")
    program(user / "tools/outer", "#!/bin/sh\ninner\n")
    (user / "bin/outer").symlink_to(user / "tools/outer")
    environ["PATH"] = f"{user}/bin:{environ['PATH']}"
    program(workspace / "my tools/agent.sh", "#!/bin/sh\necho untracked\n")
    write_files(workspace.parent, {"agent.py": "print('beside')", "user/words": "home\n"})
    remark = await attempt(
        f"(outer; './my tools/agent.sh'; sh '{workspace}/my tools/agent.sh'; "
        f"{sys.executable} ../agent.py; cat ~/words) > said"
    )
    assert remark == ""
    assert (clone / "said").read_text().split() == [
        *("inner", "untracked", "untracked", "beside", "home")
    ]
    assert git(clone, "status", "--porcelain") == "?? said"


async def test_what_the_policy_opens_stays_open(attempt, home, environ, tmp_path):
    write_files(tmp_path, {"logs/calls": ""})
    policy = f'writable = ["{tmp_path}/logs"]\nvariables = ["MINE"]\nallowed_commands = ["pytest"]'
    write_files(home, {"policy.toml": policy})
    environ["MINE"] = "granted"
    assert await attempt(f"echo $MINE >> {tmp_path}/logs/calls") == ""
    assert (tmp_path / "logs/calls").read_text() == "granted\n"


@pytest.mark.long
async def test_a_hang_ends_with_its_last_output_and_its_work(attempt, clone, hang):
    remark = await attempt(f"{FIX}; printf thinking >&2; {hang}")
    assert remark == "its time ran out; its last output: thinking"
    assert is_fixed(clone)


async def test_a_flood_of_output_is_cut_short(attempt, records, monkeypatch, hang):
    monkeypatch.setattr(transcript, "_MAX_FILE_CHARACTERS", 10_000)
    flood = f"yes {'y' * 50}"
    remark = await attempt(f"{flood} | head -c 500000; {flood} & {hang}")
    assert remark.startswith("its time ran out; its last output: ")
    assert len(remark) < 400
    assert (records / "attempt-1.log").read_text().endswith("[the rest is left out]\n")


async def test_cancelling_keeps_the_work_and_leaves_no_process(attempt, clone, confined):
    marker = f"600.{secrets.randbelow(10**9)}"
    working = asyncio.create_task(attempt(f"{FIX}; setsid sleep {marker} & sleep 600"))
    await eventually(lambda: is_sleeping(marker))
    working.cancel()
    with pytest.raises(asyncio.CancelledError):
        await working
    assert not is_sleeping(marker)
    assert is_fixed(clone)


async def test_a_missing_program_ends_the_run(attempt):
    with pytest.raises(ExecutorError, match=r"can't be started: .*no-such-agent.*not found"):
        await attempt("no-such-agent --yes")


async def test_a_blank_command_is_refused(attempt):
    with pytest.raises(InvalidArgumentError, match="blank"):
        await attempt(" \n")


@pytest.mark.parametrize("labels", [{}, {"project": "."}, {"agent": "command"}, {"token": "local"}])
async def test_a_budget_that_is_wider_than_the_run_holds_it_too(attempt, caller, labels):
    elsewhere = replace(caller().context, run_id="", scopes=frozenset({USE, OPERATOR}))
    ledger = caller().using(elsewhere).metering
    await ledger.set_budget(labels=labels, unit=metering.UNIT_TOKENS, limit="5")
    await ledger.record_usage(provider="local", model="m", agent="command", output_tokens=5)
    with pytest.raises(LimitExceededError, match="is spent: 5 tokens"):
        await attempt(FIX)


async def test_it_is_not_started_once_a_budget_is_spent(attempt, caller, clone):
    ledger = caller().metering
    for task in ("another", "double"):
        labels = metering.Labels(run="run-1", task=task)
        await ledger.set_budget(labels=labels, unit=metering.UNIT_TOKENS, limit="5")
    await ledger.record_usage(provider="local", model="m", task="another", output_tokens=9)
    assert await attempt("true") == ""
    await ledger.record_usage(provider="local", model="m", task="double", output_tokens=5)
    with pytest.raises(LimitExceededError, match="task double is spent: 5 tokens") as raised:
        await attempt(FIX)
    assert raised.value.reason == "budget"
    assert not is_fixed(clone)


async def test_a_spent_budget_is_named_with_its_period_and_how_to_raise_it(caller):
    operator = caller().using(replace(caller().context, scopes=frozenset({USE, OPERATOR})))
    labels = {"agent": "my agent"}
    await operator.metering.set_budget(labels=labels, period=metering.PERIOD_DAY, limit="0")
    with pytest.raises(LimitExceededError) as raised:
        await Meter(caller(), "double", "my agent").dollars_left()
    assert str(raised.value) == (
        "the budget of $0/day for agent my agent is spent: $0; wait for the next day (UTC), "
        "or have an operator raise it with `ferrum budget set USD/day '--agent=my agent'`"
    )


async def test_what_is_said_of_it_holds_no_key(caller, environ):
    environ["GROQ_API_KEY"] = "key-of-the-user"
    line = "agent --key key-of-the-user"
    about = (await open_executor(caller(), name="command", command=line, model="")).about
    assert (about.program, about.login) == ("agent --key [secret]", "GROQ_API_KEY")
    assert about.enforcement == ENFORCEMENT_NONE
