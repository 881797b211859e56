import json
import re
import signal
import subprocess
from subprocess import PIPE

import psutil
import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.cli.run.view import RunView
from tests.anthropic_mock import AnthropicMock
from tests.postgres import free_port
from tests.services.agent.samples import FIX, PROJECT, WRONG_FIX
from tests.support import FERRUM, git, make_repository, run_cli


def hosted(environ, api):
    variables = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": api.url}
    return environ | variables | {"FERRUM_MODEL": "claude-sonnet-4-6"}


def daemon_of(cli):
    return psutil.Process(json.loads(cli("daemon", "status", "--json").stdout)["pid"])


def test_it_shows_progress_and_ends_with_a_table(cli, no_daemon, workspace, environ):
    tasks = "- [ ] Fix add\n- [ ] Other\n  test: [bold]\x1b[2J.py\n"
    make_repository(workspace, PROJECT | {"TASKS.md": tasks})
    with AnthropicMock(lambda _: f"```\n{FIX}\n```") as api:
        done = cli("run", "--agent=steps", code=1, **hosted(environ, api))
        again = cli("run", workspace, "--json", code=1, cwd="/", **hosted(environ, api))
    assert "[1/2] fix-add: attempt 1 of 3: writing code" in done.stderr
    assert "ferrum/fix-add" in done.stdout
    assert "1 verified, 1 blocked." in done.stdout
    assert "[bold] [2J.py" in done.stdout
    hint = done.stdout.splitlines()[-1].partition("record: ferrum ")[2]
    assert "fix-add [done" in cli(*hint.split()).stdout
    first = json.loads(again.stdout)["tasks"][0]
    expected = {"id": "fix-add", "status": "verified", "branch": "ferrum/fix-add", "attempts": 1}
    assert expected.items() <= first.items()


@pytest.mark.long
def test_a_model_that_cant_be_downloaded_gets_one_message(workspace, environ):
    make_repository(workspace, PROJECT)
    offline = environ | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    done = run_cli("run", workspace, environ=offline)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "HuggingFaceTB/SmolLM3-3B" in done.stderr
    assert git(workspace, "branch", "--list", "ferrum/*") == ""


@pytest.mark.long
def test_the_demos_tasks_can_be_done(cli, no_daemon, environ, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    replies = iter(
        [
            "def scale(recipe, serves, guests):\n"
            "    return {name: grams * guests / serves for name, grams in recipe.items()}",
            "from pantry import total_weight\ndef test_it():\n    assert total_weight({}) == 0",
            "def total_weight(recipe):\n    return sum(recipe.values())",
        ]
    )
    with AnthropicMock(lambda _: f"```\n{next(replies)}\n```") as api:
        done = cli("demo", "--agent=steps", **hosted(environ, api))
    assert "2 verified." in done.stdout


@pytest.mark.parametrize(
    ("status", "reason", "advice"),
    [
        ("paused", "the run ended first", ["--resume", "budget set"]),
        ("finished", "the budget of $1 for run r, task t is spent: $2", ["--task-budget"]),
        ("finished", "no test is named for the budget of the shop", []),
    ],
)
def test_the_advice_fits_the_budget_that_stopped_the_work(capsys, status, reason, advice):
    task = pb.Task(id="t", status=pb.TASK_STATUS_BLOCKED, reason=reason)
    RunView().print_table(pb.Run(status=f"RUN_STATUS_{status.upper()}", tasks=[task]))
    said = capsys.readouterr().out
    assert [one for one in ("--resume", "budget set", "--task-budget") if one in said] == advice


def test_a_night_from_its_budget_to_its_merge(cli, workspace, environ):
    def ferrum(*arguments, code=0):
        return cli(*arguments, code=code, **hosted(environ, api)).output

    def evidence_kept():
        return json.loads(ferrum("job", "gc", "--all", "--json"))["evidence_kept"]

    make_repository(workspace, PROJECT)
    with AnthropicMock(lambda _: f"```\n{FIX}\n```") as api:
        assert "no run yet" in ferrum("report", code=2)
        assert "Paused: " in ferrum("run", "--agent=steps", "--budget=0.01", code=1)
        assert "didn't finish: the budget of $0.01" in ferrum("status")
        id = re.search("--run=(run-[0-9a-f]+)", ferrum("status"))[1]
        ferrum("budget", "set", "0.011", "--run", id)
        assert "Caps: $0.011 for the run" in ferrum("run", "--resume", code=1)
        assert "1 verified." in ferrum("run", "--resume", "--budget=1", "--until=1h")
    assert ferrum("status") == "Nothing is under way.\n"
    report = ferrum("report")
    assert "From red to green: tests/test_add.py::test_add" in report
    assert "Spent: $0.0002" in report
    jobs = re.search("Jobs to replay: (.*)", report)[1].split(", ")
    assert evidence_kept() == len(jobs)
    red_and_green = [json.loads(ferrum("job", "show", id, "--json")) for id in jobs[:2]]
    assert [job["result"]["exit_code"] for job in red_and_green] == [1, 0]
    for id in jobs[:2]:
        ferrum("job", "replay", id)
    assert "+    return a + b" in ferrum("diff", "fix-add")
    assert json.loads(ferrum("diff", "fix-add", "--json"))["patch"] == ferrum("diff", "fix-add")
    assert "Merged fix-add" in ferrum("merge")
    assert "[x]" in git(workspace, "show", "main:TASKS.md")
    assert evidence_kept() == 0


@pytest.mark.long
def test_ctrl_c_stops_a_run_and_stop_ends_one_whose_terminal_is_gone(cli, workspace, environ, home):
    def signalled(number):
        command = [FERRUM, "run", workspace, "--json", "--agent-command", "echo asleep; sleep 600"]
        with subprocess.Popen(command, env=environ, stdout=PIPE, stderr=PIPE, text=True) as process:
            next(line for line in process.stderr if line.endswith(": asleep\n"))
            process.send_signal(number)
            printed, _ = process.communicate()
        return process.returncode, printed

    make_repository(workspace, PROJECT)
    code, printed = signalled(signal.SIGINT)
    assert (code, json.loads(printed)["status"]) == (130, "cancelled")
    assert "is idle" in cli("daemon", "status").stdout
    assert list((home / "clones").iterdir()) == []

    signalled(signal.SIGKILL)
    started = daemon_of(cli).children(recursive=True)
    assert "sleep" in [one.name() for one in started]
    assert cli("stop").stdout.startswith("Stopped run-")
    assert [one for one in started if one.is_running() and one.name() == "sleep"] == []
    assert "No run" in cli("stop", "--all").stdout


@pytest.mark.long
def test_a_run_killed_at_each_stage_resumes_with_one_commit_and_no_second_charge(
    cli, workspace, environ, home
):
    def reply(_):
        if not (replies := len(api.requests) - 1):
            victim.kill()
        return f"```\n{FIX if replies > 1 else WRONG_FIX}\n```"

    # Slow enough to be met before it is over. It stands for every stage in which a job runs.
    slow = {"hidden.sh": "sleep 0.5"}
    make_repository(
        workspace, PROJECT | slow | {"TASKS.md": PROJECT["TASKS.md"] + "  check: sh hidden.sh"}
    )
    command = [FERRUM, "run", workspace, "--agent=steps", "--model=claude-sonnet-4-6", "--resume"]
    stages = ["cloning", "in the call", "its check", "committing"]
    with AnthropicMock(reply) as api:
        environ |= hosted(environ, api)
        for stage in stages:
            cli("report", "--list")  # starts the next daemon
            victim = daemon_of(cli)
            with subprocess.Popen(command, env=environ, stdout=PIPE, stderr=PIPE, text=True) as run:
                if any(stage in line for line in run.stderr):
                    victim.kill()
                run.communicate()
            assert psutil.wait_procs([victim], 30)[1] == [] or victim.status() == "zombie", stage
        done = cli("run", "--resume", "--json")
    run = json.loads(done.stdout)
    assert run["tasks"][0]["attempts"] == 2
    assert git(workspace, "rev-list", "--count", "--all") == "2"
    assert len(api.requests) == 3, "the call that was cut off, and one for each attempt"
    assert json.loads(cli("usage", "--json").stdout)["total"]["calls"] <= 3
    assert list((home / "clones").iterdir()) == []
