import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from ferrum.cli.main import main


@pytest.fixture
def user(environ):
    """The user's home folder."""
    return Path(environ["HOME"])


@pytest.fixture
def cli(environ, workspace, monkeypatch):
    """Runs a command in this process and in the workspace, with no variables but `environ`."""
    monkeypatch.chdir(workspace)
    # The command would send the log to a stream that is closed once it ends.
    monkeypatch.setattr("ferrum.cli.session.start_logging", lambda *_: None)
    # And spans would be sent for the rest of this process's life.
    monkeypatch.setattr("ferrum.cli.session.start_tracing", lambda *_: None)

    def run(*arguments, code=0, input=None, **variables):
        env = dict.fromkeys(os.environ) | environ | variables
        done = CliRunner().invoke(
            main, list(map(str, arguments)), input, env, catch_exceptions=False
        )
        assert done.exit_code == code, done.output
        return done

    return run
