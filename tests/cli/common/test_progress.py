import asyncio
import re
import sys

import pytest

from ferrum.cli.common import progress
from ferrum.cli.common.progress import ProgressLine
from tests.support import make_repository
from tests.terminal import terminal


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)


async def work(line):
    for doing in ("one", "one", "two\x1b"):
        line.update(doing)
        for _ in range(3):  # turns of the loop, in which the line's timer is due
            await asyncio.sleep(0)


async def test_a_terminal_gets_one_line_which_goes_at_the_end(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with ProgressLine("starting") as line:
        await work(line)
        line.say(["kept"])
        await work(line)
    *drawn, left = capsys.readouterr().err.split("\r\x1b[K")
    assert ({text.partition("…")[0] for text in drawn}, left) == ({"", "one", "two", "kept\n"}, "")


async def test_a_pipe_gets_a_line_only_when_the_work_has_moved_on(capsys):
    with ProgressLine("starting") as line:
        await work(line)
    assert capsys.readouterr() == ("", "one…\ntwo…\n")


def test_long_work_shows_a_live_line_on_a_terminal(workspace, environ):
    make_repository(workspace, {"test_a.py": "import time\ndef test_a(): time.sleep(0.5)"})
    with terminal("init", environ=environ, cwd=workspace) as (_, converse):
        shown = converse("", "1 passed")
    assert re.search(r"\r\x1b\[Krunning the tests in the sandbox… \d+ s\r\x1b\[KCommand", shown)
