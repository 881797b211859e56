import asyncio
import json
import signal

import click
import pytest

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import cancel_on_signals, with_session
from ferrum.client import UnavailableError


@pytest.fixture
def run(cli, monkeypatch):
    """Runs a coroutine function as a command with --json."""

    def run(work, code):
        command = click.command()(json_option(with_session(work)))
        monkeypatch.setattr("ferrum.cli.tools.command", command)
        return json.loads(cli("tools", "--json", code=code).stdout)

    return run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_the_command(run, number):
    async def work(session, as_json):
        cancel_on_signals()
        signal.raise_signal(number)
        await asyncio.sleep(60)

    assert run(work, 130) == {"error": "interrupted"}


def test_a_question_that_is_declined_is_no_fault(run):
    async def work(session, as_json):
        raise click.Abort

    assert run(work, 1) == {"error": "aborted"}


def test_a_failure_after_the_document_adds_no_second(run):
    async def work(session, as_json):
        print_json({"file": "not\udcffutf8"})
        raise UnavailableError("gone")

    assert run(work, 1) == {"file": "not\udcffutf8"}
