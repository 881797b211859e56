import secrets

import pytest

from tests.services.agent.samples import PROJECT
from tests.services.agent.sharing import *  # noqa: F403
from tests.support import git, write_files


@pytest.fixture
def project(workspace):
    """Commits the sample project with other `files`. Other `tasks` stay out of the commit."""

    def project(files=(), tasks=None):
        write_files(workspace, PROJECT | dict(files))
        git(workspace, "init", "--quiet", "--initial-branch=main")
        git(workspace, "add", "--all")
        # A repository is known by its first commit, and no test may meet another's runs.
        git(workspace, "commit", "--quiet", f"--message=Start {secrets.token_hex(8)}")
        if tasks:
            write_files(workspace, {"TASKS.md": tasks})

    return project
