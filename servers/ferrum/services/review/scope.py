"""Which files a review reports on, and which others it may follow data through."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ferrum.client import CallContext, InvalidArgumentError, LimitExceededError, NotFoundError
from ferrum.client.errors import PermissionDeniedError
from ferrum.engines import ignoring
from ferrum.engines.git import Git
from ferrum.services.review.changes import changes_since
from ferrum.services.review.engine.analysis import Targets
from ferrum.services.review.languages import SUFFIXES, language_of

MAX_FILES = 100_000

_NEVER_SOURCE = ("node_modules",)


@dataclass(frozen=True)
class Scope:
    top: Path
    """Paths are relative to it."""
    paths: list[str]
    targets: Targets
    before: Mapping[str, str] = field(default_factory=dict)
    """With a base: the git blob that each changed file was there, whatever its name was."""


async def scope_of(folder: Path, names: Sequence[str], base: str, context: CallContext) -> Scope:
    chosen = [_resolved(folder, name) for name in names] or [folder]
    repository = ignoring.repository_top(folder)
    scope = await asyncio.to_thread(_find, folder, repository, chosen)
    if not base:
        return scope
    changes, before = await changes_since(await Git.open(folder, context), base)
    targets = {path: changes[path] for path in scope.targets if path in changes}
    return Scope(scope.top, scope.paths, targets, before)


def _resolved(folder: Path, name: str) -> Path:
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(folder):
        raise PermissionDeniedError(f"{name} is outside the workspace {folder}", field="paths")
    if not os.path.exists(path):
        raise NotFoundError(f"{name} does not exist", field="paths")
    if not (path.is_dir() or language_of(path.name)):
        message = f"{name} can't be reviewed; only {', '.join(SUFFIXES)} can"
        raise InvalidArgumentError(message, field="paths")
    return path


def _find(folder: Path, repository: Path | None, chosen: list[Path]) -> Scope:
    """Outside a repository nothing says where a project ends, so only neighbours are followed."""
    top = repository or folder
    targets = {file for one in chosen for file in (_walk(one, top) if one.is_dir() else [one])}
    if repository:
        others = set() if folder in chosen else set(_walk(folder, top))
    else:
        folders = {one.parent for one in chosen if not one.is_dir()}
        others = {file for one in folders for file in _walk(one, top, deep=False)}
    start = len(os.path.join(top, ""))
    names = {file: str(file)[start:].replace(os.sep, "/") for file in targets | others}
    return Scope(top, sorted(names.values()), {names[file]: None for file in targets})


def _walk(start: Path, top: Path, *, deep: bool = True) -> Iterator[Path]:
    """Links aren't followed, and what git ignores is left out."""
    pending, count = [(str(start), ignoring.inherited(start, top))], 0
    while pending:
        folder, layers = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError:
            continue
        layers = ignoring.enter(layers, folder)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                hidden = entry.name.startswith(".") or entry.name in _NEVER_SOURCE
                if deep and not (hidden or ignoring.is_ignored(layers, entry.name, True)):
                    pending.append((entry.path, layers))
            elif language_of(entry.name) and not ignoring.is_ignored(layers, entry.name, False):
                if (count := count + 1) > MAX_FILES:
                    raise LimitExceededError(
                        f"{start} has over {MAX_FILES:,} source files; narrow `paths`",
                        field="paths",
                    )
                yield Path(entry.path)
