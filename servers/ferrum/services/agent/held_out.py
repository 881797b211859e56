"""A task's `check:`, and the files of it that no executor may see."""

import filecmp
import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from ferrum.api.runner.v1.runner_pb2 import (
    JOB_STATUS_DENIED,
    JOB_STATUS_EXITED,
    JOB_STATUS_NOT_STARTED,
)
from ferrum.client import Ferrum, LimitExceededError, PreconditionError
from ferrum.engines.suites import is_test
from ferrum.services.agent.frozen import is_under
from ferrum.services.agent.task_list import Task

_INTERPRETERS = re.compile(r"python[0-9.]*|sh|bash|node")
_BEFORE_A_SCRIPT = re.compile(r"\w+=.*|-[BIOeux]+")
_SEPARATORS = ("&&", "||", ";", "(")
_FIRST_PROGRAM = re.compile(r"\s*(?:(?!PATH=)\w+=[\w./:-]* +)*(\w[\w.+-]*)(?:\s|$)", re.ASCII)
_MAX_UNCOMMITTED_BYTES = 8 * 1024 * 1024
_SECONDS = 1800


@dataclass(frozen=True)
class Check:
    command: str
    paths: frozenset[str]
    """The tests and scripts that it names."""
    uncommitted: dict[str, bytes]
    """Those that the clone lacks or has otherwise, to be laid over it while the check runs."""
    executable: Sequence[str]
    """Those of them that are programs, which laying them over doesn't keep."""

    @classmethod
    def of(cls, task: Task, origin: Path, clone: Path, tracked: Collection[str]) -> Self:
        paths = _paths(task, origin, tracked)
        differing = [
            path
            for path in paths
            if path not in tracked or not filecmp.cmp(origin / path, clone / path)
        ]
        if sum((origin / path).stat().st_size for path in differing) > _MAX_UNCOMMITTED_BYTES:
            raise LimitExceededError(
                "the uncommitted files of its `check:` pass the limit of 8 MiB; commit them"
            )
        uncommitted = {path: (origin / path).read_bytes() for path in differing}
        executable = sorted(path for path in differing if os.access(origin / path, os.X_OK))
        return cls(task.check, frozenset(paths), uncommitted, executable)

    async def require_program(self, ferrum: Ferrum) -> None:
        """Raises PreconditionError if it begins with a program that jobs don't have."""
        if not (program := first_program(self.command)):
            return
        job = await ferrum.runner.run_command(argv=["sh", "-c", f"command -v {program}"])
        if job.status == JOB_STATUS_EXITED and job.exit_code:
            raise PreconditionError(
                f"its `check:` runs {program}, which isn't on a job's PATH; correct the name, or "
                "install it in the project's environment"
            )

    async def passes(self, ferrum: Ferrum) -> bool:
        """On the working tree of the client's root."""
        if not self.command:
            return True
        line = self.command
        if self.executable:
            line = f"chmod +x {shlex.join(f'./{path}' for path in self.executable)}; {line}"
        job = await ferrum.runner.run_command(
            argv=["sh", "-c", line], timeout_seconds=_SECONDS, inputs=self.uncommitted
        )
        if job.status in (JOB_STATUS_DENIED, JOB_STATUS_NOT_STARTED):
            raise PreconditionError(f"its `check:` couldn't be run: {job.message}")
        # The shell's codes for a missing program, and pytest's for a wrong path and for no tests.
        if job.exit_code in (126, 127) or (job.exit_code in (4, 5) and "pytest" in self.command):
            last_words = (job.stderr.strip() or job.stdout.strip())[-200:]
            raise PreconditionError(f"its `check:` couldn't be run: {last_words}")
        return job.status == JOB_STATUS_EXITED and job.exit_code == 0


def first_program(command: str) -> str:
    """The name that the shell looks for first, if that is plain.

    A path may lead to something that the work makes, and a later program to something that the
    command's own start installs or puts on the PATH. So only running it tells if those are there.
    """
    found = _FIRST_PROGRAM.match(command)
    return found[1] if found else ""


def held_out_paths(
    tasks: Sequence[Task], task: Task, origin: Path, tracked: Collection[str]
) -> set[str]:
    """The files of the checks of `tasks`, but for those that `task` can't do without."""
    paths: set[str] = set()
    for other in tasks:
        with suppress(PreconditionError):  # which is that task's to report
            paths |= _paths(other, origin, tracked)
    paths = {path for path in paths if not _is_own(path, task)}
    # A conftest.py or a helper stays if a test that is shown lies beside or below it.
    shown = [path for path in tracked if _has_tests(path) and path not in paths]
    return {
        path
        for path in paths
        if _has_tests(path)
        or not (is_test(path) and _any_under(shown, str(PurePosixPath(path).parent)))
    }


def _paths(task: Task, origin: Path, tracked: Collection[str]) -> set[str]:
    split = shlex.shlex(task.check, posix=True, punctuation_chars=True)
    split.whitespace_split, split.commenters = True, ""
    try:
        words = [word.removeprefix("./").rstrip("/") for word in split]
    except ValueError as error:
        raise PreconditionError(f"its `check:` is not a command: {error}") from None
    run_as_script = set(_scripts(words))
    named = [word.partition("::")[0] for word in words if word not in ("", ".")]
    return {
        path
        for name in named
        for path in _files_under(origin, name)
        if is_test(path) or path in run_as_script or not _any_under(tracked, name)
        if not _is_own(path, task)
    }


def _scripts(words: Sequence[str]) -> Iterator[str]:
    """What each command or interpreter runs. A program that is piped into is what is tested."""
    is_next = True
    for word in words:
        if is_next and _BEFORE_A_SCRIPT.fullmatch(word):
            continue
        if is_next:
            yield word
        is_next = word in _SEPARATORS or bool(_INTERPRETERS.fullmatch(word.rpartition("/")[2]))


def _is_own(path: str, task: Task) -> bool:
    return any(is_under(path, own) for own in task.tests)


def _has_tests(path: str) -> bool:
    return is_test(PurePosixPath(path).name)


def _any_under(paths: Collection[str], named: str) -> bool:
    return any(is_under(path, named) for path in paths)


def _files_under(origin: Path, name: str) -> Iterator[str]:
    """Regular files only, and none through a link or in a toolchain's or another hidden folder."""
    top = origin / name
    for file in top.rglob("*") if os.path.isdir(top) else [top]:
        if file.is_relative_to(origin) and os.path.isfile(file) and file.resolve() == file:
            path = file.relative_to(origin).as_posix()
            if not re.search(r"(^|/)(\.[^/]*|__pycache__|node_modules|venv)/", path):
                yield path
