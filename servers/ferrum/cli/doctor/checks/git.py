"""Git, found and run as the tools find and run it."""

import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks.finding import Finding
from ferrum.core.workspace import find_program
from ferrum.engines.git import Git
from ferrum.engines.git.process import execute

_INSTALL = "Install git 2.31 or later."


async def check(session: Session) -> AsyncIterator[Finding]:
    with tempfile.TemporaryDirectory() as name:
        context = session.context([name])
        if (program := find_program("git", context)) is None:
            yield Finding("failed", "git is not on the PATH", _INSTALL)
            return
        made = await execute([program, "init", "--quiet"], Path(name), context.environment)
        if made.code:
            remedy = "Mend what it says, or install git again."
            yield Finding("failed", f"{program} can't make a repository: {made.message}", remedy)
            return
        git = await Git.open(Path(name), context)
        yield Finding("ok", f"{await git.text('version')} at {program}")
        if not await git.succeeds("var", "GIT_COMMITTER_IDENT"):
            yield Finding(
                "warning",
                "git doesn't know who you are, so git_commit may fail",
                "Set user.name and user.email with `git config --global`.",
            )
