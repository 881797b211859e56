"""What the model may not change, and what it may not even see."""

import filecmp
import os
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Self

from ferrum.client import LimitExceededError, PreconditionError
from ferrum.services.agent.task_list import Task

_TEST_FOLDERS = frozenset({"test", "tests", "__tests__"})
_TEST_FILE = re.compile(r"test_.*|tests?\.\w+|.*[._](test|spec)\.\w+|.*Tests?\.\w+")
_RUN_SETTINGS = re.compile(
    r"conftest\.py|(site|user)customize\.py|.*\.pth|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py"
    r"|pyproject\.toml|setup\.(cfg|py)|ferrum\.toml|package\.json|.*\.config\.[cm]?[jt]s"
    r"|makefile|tasks\.md|\.git.*",
    re.IGNORECASE,
)
_INTERPRETERS = re.compile(r"python[0-9.]*|sh|bash|node")
_MAX_UNCOMMITTED_BYTES = 8 * 1024 * 1024


def is_test(path: str) -> bool:
    *folders, name = PurePosixPath(path).parts
    if "spec" in folders and not name.endswith(".py"):
        return True
    return bool(_TEST_FILE.fullmatch(name)) or not _TEST_FOLDERS.isdisjoint(map(str.lower, folders))


def is_frozen(path: str) -> bool:
    """Whether a file is a test, or has a say in how tests run."""
    return is_test(path) or bool(_RUN_SETTINGS.fullmatch(PurePosixPath(path).name))


def is_under(path: str, named: str) -> bool:
    """Whether `path` is what `named`, a file, folder or test id, refers to or contains."""
    folder = named.partition("::")[0]
    return folder == "." or f"{path}/".startswith(f"{folder}/")


@dataclass(frozen=True)
class HeldOut:
    """The files of a task's `check:`: the tests and scripts that it names."""

    paths: frozenset[str]
    uncommitted: dict[str, bytes]
    """Those that the clone lacks or has otherwise, to be laid over it while the check runs."""

    @classmethod
    def of(cls, task: Task, origin: Path, clone: Path, tracked: Collection[str]) -> Self:
        try:
            words = [word.removeprefix("./").rstrip("/") for word in shlex.split(task.check)]
        except ValueError as error:
            raise PreconditionError(f"its `check:` is not a command: {error}") from None
        run_as_script = {*words[:1]} | {
            word for before, word in pairwise(words) if _INTERPRETERS.fullmatch(before)
        }
        named = [word.partition("::")[0] for word in words if word not in ("", ".")]
        paths = {
            path
            for name in named
            for path in _files_under(origin, name)
            if is_test(path) or path in run_as_script or not _any_under(tracked, name)
            if not any(is_under(path, own) for own in task.tests)
        }
        differing = [
            path
            for path in paths
            if path not in tracked or not filecmp.cmp(origin / path, clone / path)
        ]
        if sum((origin / path).stat().st_size for path in differing) > _MAX_UNCOMMITTED_BYTES:
            raise LimitExceededError(
                "the uncommitted files of its `check:` pass the limit of 8 MiB"
            )
        return cls(frozenset(paths), {path: (origin / path).read_bytes() for path in differing})


def _any_under(paths: Collection[str], named: str) -> bool:
    return any(is_under(path, named) for path in paths)


def _files_under(origin: Path, name: str) -> Iterator[str]:
    """Regular files only, and none through a link or in a toolchain's or another hidden folder."""
    top = origin / name
    files = [top] if os.path.isfile(top) else [] if not os.path.isdir(top) else top.rglob("*")
    for file in files:
        if file.is_relative_to(origin) and file.is_file() and file.resolve() == file:
            path = file.relative_to(origin).as_posix()
            if not re.search(r"(^|/)(\.[^/]*|__pycache__|node_modules|venv)/", path):
                yield path
