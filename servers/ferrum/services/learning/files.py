"""Which files an import reads."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from json import loads
from pathlib import Path

from ferrum.client import CallContext, FerrumError, NotFoundError, PermissionDeniedError
from ferrum.client.context import OPERATOR
from ferrum.core.workspace import choose_workspace
from ferrum.engines.git import Git
from ferrum.services.learning.traces.reading import chunks_of

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".jsonl.gz", ".jsonl.zst")
_PASSED_OVER = {".git", ".venv", "node_modules"}
_FOLDER = re.compile(rb'"cwd": ?("(?:[^"\\]|\\.)+")')


@dataclass(frozen=True)
class Reach:
    context: CallContext
    data: Path
    """Ferrum's data folder, with links resolved."""

    @property
    def everywhere(self) -> bool:
        return self.context.principal == "local" and OPERATOR in self.context.scopes

    def allows(self, real: Path) -> bool:
        # Some file systems take any letter case for the same folder.
        private = Path(str(real).casefold()).is_relative_to(str(self.data).casefold())
        return self.everywhere or (self.context.reaches(real) and not private)

    def locate(self, path: str, workspace: str, field: str) -> Path:
        base = "" if os.path.isabs(path) else choose_workspace(self.context, workspace)
        real = Path(os.path.realpath(Path(base, path)))
        if not self.allows(real):
            raise PermissionDeniedError(
                f"{path} is outside the workspace roots, or in Ferrum's data folder; "
                "`ferrum import` takes any path",
                field=field,
            )
        if not os.path.lexists(real):
            raise NotFoundError(f"{path} does not exist", field=field)
        return real

    def files(self, path: Path, errors: list[OSError]) -> Iterator[Path]:
        if not path.is_dir():
            yield path
            return
        for folder, folders, names in os.walk(path, onerror=errors.append):
            folders[:] = sorted(set(folders) - _PASSED_OVER)
            for name in sorted(name for name in names if name.lower().endswith(_SUFFIXES)):
                if self.allows(real := Path(os.path.realpath(Path(folder, name)))):
                    yield real


async def folders_of(project: Path, context: CallContext) -> list[Path]:
    """The folder and, if it is the top of a repository, all of that one's worktrees."""
    listed = ""
    if os.path.lexists(project / ".git"):
        with suppress(FerrumError):
            listed = await (await Git.open(project, context)).text(
                "worktree", "list", "--porcelain"
            )
    worktrees = re.findall(r"(?m)^worktree (.+)", listed)
    return [project, *(Path(os.path.realpath(one)) for one in worktrees)]


def is_outside(folder: str, project: Sequence[Path]) -> bool:
    """A trace that doesn't say where it was worked isn't outside anything."""
    try:
        return os.path.isabs(folder) and not any(
            map(Path(os.path.realpath(folder)).is_relative_to, project)
        )
    except ValueError:
        return True


def begins_outside(file: Path, project: Sequence[Path]) -> bool:
    """Spares reading gigabytes of other projects' sessions, each of which has a file of its own."""
    if not project:
        return False
    with suppress(FerrumError, ValueError), closing(chunks_of(file)) as chunks:
        start = next(chunks, b"")
        if (b'"sessionId"' in start or b'"session_meta"' in start) and (
            cwd := _FOLDER.search(start)
        ):
            return is_outside(loads(cwd[1]), project)
    return False
