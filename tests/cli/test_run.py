import json
import signal
import subprocess
import threading

import pytest

from tests.anthropic_mock import AnthropicMock
from tests.postgres import free_port
from tests.services.agent.samples import FIX, PROJECT
from tests.support import FERRUM, eventually, git, make_repository, run_cli


def hosted(environ, api):
    variables = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": api.url}
    return environ | variables | {"FERRUM_MODEL": "claude-sonnet-4-6"}


def test_it_shows_progress_and_ends_with_a_table(workspace, environ):
    tasks = "- [ ] Fix add\n- [ ] Other\n  test: [bold]\x1b[2J.py\n"
    make_repository(workspace, PROJECT | {"TASKS.md": tasks})
    with AnthropicMock(lambda _: f"```\n{FIX}\n```") as api:
        done = run_cli("run", environ=hosted(environ, api), cwd=workspace)
        again = run_cli("run", workspace, "--json", environ=hosted(environ, api))
    assert done.returncode == again.returncode == 1
    assert "[1/2] fix-add: attempt 1 of 3: writing code" in done.stderr
    assert "ferrum/fix-add" in done.stdout
    assert "1 verified, 1 blocked." in done.stdout
    assert "[bold] [2J.py" in done.stdout
    hint = done.stdout.splitlines()[-1].partition("record: ferrum ")[2]
    assert "fix-add [done" in run_cli(*hint.split(), environ=environ).stdout
    first = json.loads(again.stdout)["tasks"][0]
    expected = {"id": "fix-add", "status": "verified", "branch": "ferrum/fix-add", "attempts": 1}
    assert expected.items() <= first.items()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_interrupting_it_stops_the_run(workspace, environ, home, number):
    make_repository(workspace, PROJECT)
    release = threading.Event()
    with AnthropicMock(lambda _: release.wait(60) and "late") as api:
        command = [FERRUM, "run", workspace, "--json"]
        with subprocess.Popen(command, env=hosted(environ, api), stdout=subprocess.PIPE) as process:
            await eventually(lambda: api.requests)
            process.send_signal(number)
            run = json.loads(process.stdout.read())
        release.set()
    assert (process.returncode, run["status"]) == (130, "cancelled")
    assert "is idle" in run_cli("daemon", "status", environ=environ).stdout
    assert list((home / "clones").iterdir()) == []


def test_a_model_that_cant_be_downloaded_gets_one_message(workspace, environ):
    make_repository(workspace, PROJECT)
    offline = environ | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    done = run_cli("run", workspace, environ=offline)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "HuggingFaceTB/SmolLM3-3B" in done.stderr
    assert git(workspace, "branch", "--list", "ferrum/*") == ""


def test_the_demos_tasks_can_be_done(environ, tmp_path):
    replies = iter(
        [
            "def scale(recipe, serves, guests):\n"
            "    return {name: grams * guests / serves for name, grams in recipe.items()}",
            "from pantry import total_weight\ndef test_it():\n    assert total_weight({}) == 0",
            "def total_weight(recipe):\n    return sum(recipe.values())",
        ]
    )
    with AnthropicMock(lambda _: f"```\n{next(replies)}\n```") as api:
        done = run_cli("demo", environ=hosted(environ, api) | {"TMPDIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    assert "2 verified." in done.stdout
