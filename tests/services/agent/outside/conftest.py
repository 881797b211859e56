from dataclasses import replace
from types import SimpleNamespace

import pytest

from ferrum.client import CallContext, Ferrum
from ferrum.services.agent.executors.outside import open_executor
from ferrum.services.agent.executors.protocol import Assignment, Attempt
from ferrum.services.agent.task_list import Task
from ferrum.services.runner.sandboxes.base import UnusableError
from ferrum.services.runner.sandboxes.landlock import Landlock
from tests.services.agent.loop.helpers import FILES, TITLE
from tests.services.agent.outside.programs import dead_end
from tests.services.agent.outside.shell_model import ShellModel
from tests.support import git, make_repository, require


@pytest.fixture
def clone(workspace, home):
    make_repository(workspace, FILES)
    folder = home / "clones" / "run-1-double"
    git(workspace, "clone", "--quiet", ".", folder)
    return folder


@pytest.fixture
def caller(dispatcher, workspace, environ):
    """A client with the variables that `environ` has by then."""
    return lambda: Ferrum(
        dispatcher, replace(CallContext.local([workspace], environ), run_id="run-1")
    )


@pytest.fixture
def landlock(environ):
    environ["FERRUM_SANDBOX"] = "landlock"
    try:
        Landlock.probe()
    except UnusableError as error:
        require(False, f"Landlock: {error}")


@pytest.fixture
def reports():
    return []


@pytest.fixture
def records(home):
    return home / "runs" / "run-1" / "double"


@pytest.fixture
def attempt(caller, workspace, clone, records, reports):
    """Makes an attempt with an agent, or else with a command."""

    async def attempt(command="", *, name="command", model="", seconds=120):
        ferrum = caller()
        executor = await open_executor(ferrum, name=name, command=command, model=model)
        assignment = Assignment(
            task=Task(id="double", title=TITLE),
            ferrum=ferrum.using(ferrum.context.in_clone(clone, workspace)),
            referee=SimpleNamespace(tests=["test_sums.py::test_double"]),
            records=records,
            report=reports.append,
        )
        return await executor.take(assignment).attempt(Attempt(number=1, seconds=seconds))

    return attempt


@pytest.fixture
def host(environ):
    """The model. Whatever an agent tries to send elsewhere fails the test."""
    with dead_end(environ) as elsewhere, ShellModel() as host:
        yield host
    assert elsewhere == []
