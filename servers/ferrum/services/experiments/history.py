"""Exercises from a repository's own commits: the tests are given, and the rest is asked for."""

import os
import re
from collections.abc import AsyncGenerator
from pathlib import PurePosixPath

from ferrum.api.agent.v1.agent_pb2 import TASK_STATUS_VERIFIED
from ferrum.api.agent.v1.exercise_pb2 import EXERCISE_ROLE_PROBE, Exercise
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.client import Ferrum, PreconditionError
from ferrum.engines.git import Git
from ferrum.engines.suites import is_test

_MAX_FILES, _MAX_TEXT = 30, 4000
_RUNNABLE = re.compile(r"(test_.*|tests?|.*[._](test|spec))\.(py|go|[cm]?[jt]sx?)")
_TRAILER = re.compile(r"^[\w-]+-(by|id|task|run): .*\n?", re.IGNORECASE | re.MULTILINE)


async def from_history(ferrum: Ferrum, last: int) -> AsyncGenerator[pb.MakeSuiteResponse, None]:
    git = await Git.open(ferrum.context.roots[0], ferrum.context)
    if not await git.succeeds("rev-parse", "--verify", "--quiet", "HEAD"):
        raise PreconditionError(f"{git.top} has no commit yet; commit some work with its tests")
    options = ("--no-merges", "--parents", "--reverse", f"--max-count={last}")
    lines = (await git.text("rev-list", *options, "HEAD", "--")).splitlines()
    for done, (commit, *parents) in enumerate(map(str.split, lines), start=1):
        message = (await git.text("cat-file", "commit", commit)).partition("\n\n")[2]
        text = _TRAILER.sub("", message.replace("\0", "")).strip()[:_MAX_TEXT]
        answer = pb.MakeSuiteResponse(commit=" ".join([commit[:12], *text.splitlines()[:1]]))
        answer.progress.done, answer.progress.total = done, len(lines)
        try:
            answer.exercise.CopyFrom(await _exercise(ferrum, git, commit, parents, text))
        except _UnfitError as error:
            answer.reason = str(error)
        yield answer


class _UnfitError(Exception):
    """A commit makes no exercise."""


async def _exercise(
    ferrum: Ferrum, git: Git, commit: str, parents: list[str], text: str
) -> Exercise:
    if not (parents and text):
        raise _UnfitError("it has no message" if parents else "it has no parent")
    listing = await git.run("diff-tree", "-r", "-z", "--name-status", parents[0], commit)
    fields = [os.fsdecode(field) for field in listing.split(b"\0")[:-1]]
    changes = dict(zip(fields[1::2], fields[::2], strict=True))
    given = [path for path in changes if is_test(path) or path.endswith("conftest.py")]
    tests = [p for p in given if changes[p] != "D" and _RUNNABLE.fullmatch(PurePosixPath(p).name)]
    others = [path for path in changes if path not in given]
    if not (tests and others):
        raise _UnfitError("it changes only tests" if tests else "it changes no test")
    if len(changes) > _MAX_FILES:
        raise _UnfitError(f"it changes more than {_MAX_FILES} files")
    if not all(path.isprintable() and "\\" not in path for path in changes):
        raise _UnfitError("it has a file whose name isn't plain text")
    exercise = Exercise(
        id=commit[:12],
        text=text,
        domain=os.path.commonpath([os.path.dirname(path) for path in others])[-200:],
        role=EXERCISE_ROLE_PROBE,
        commit=parents[0],
        solution=commit,
        from_solution=given,
        tests=tests,
    )
    tried = (await ferrum.agent.work_exercise(exercise=exercise, try_solution=True)).task
    if tried.status != TASK_STATUS_VERIFIED:
        raise _UnfitError(tried.reason)
    return exercise
