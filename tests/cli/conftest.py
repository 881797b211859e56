import os
import signal
import time
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner

from ferrum.cli.main import main
from ferrum.host.host import Host
from tests.serving import ferrum_serve


@pytest.fixture
def user(environ):
    """The user's home folder."""
    return Path(environ["HOME"])


@pytest.fixture
def cli(environ, workspace, monkeypatch):
    """Runs a command in this process and in the workspace, with no variables but `environ`."""
    monkeypatch.chdir(workspace)
    # The command would send the log to a stream that is closed once it ends.
    monkeypatch.setattr("ferrum.cli.common.session.start_logging", lambda *_: None)
    # And spans would be sent for the rest of this process's life.
    monkeypatch.setattr("ferrum.cli.common.session.start_tracing", lambda *_: None)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGHUP)}

    def run(*arguments, code=0, input=None, cwd=".", **variables):
        env = dict.fromkeys(os.environ) | environ | variables
        with chdir(cwd):
            done = CliRunner().invoke(
                main, list(map(str, arguments)), input, env, catch_exceptions=False
            )
        assert done.exit_code == code, done.output
        return done

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def no_daemon(monkeypatch):
    """The daemon's servers run in each command of `cli`, and end with it."""
    monkeypatch.setattr(Host, "_runs_here", lambda self, name: True)


@pytest.fixture(scope="session")
def shared_root(tmp_path_factory):
    return tmp_path_factory.mktemp("served").resolve()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory, shared_root):
    """One `ferrum serve`, on `shared_root`, for the tests that leave it running."""
    user = tmp_path_factory.mktemp("server").resolve()
    environ = {
        "PATH": os.environ["PATH"],
        "HOME": str(user),
        "FERRUM_HOME": str(user / "data"),
        "FERRUM_EMBEDDING_MODEL": "none",
    }
    with ferrum_serve(environ, "--root", shared_root) as server:
        yield server


@pytest.fixture
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()
