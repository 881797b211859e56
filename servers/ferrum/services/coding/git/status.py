"""git_status, and the list of changes that the other git tools start from."""

import os
from dataclasses import dataclass
from pathlib import Path

from ferrum.api.coding.v1.coding_pb2 import Change, GitStatusRequest, GitStatusResponse, StatusEntry
from ferrum.core.paging import PAGE_BYTES
from ferrum.core.text import printable
from ferrum.services.coding.git.scope import Scope
from ferrum.services.coding.paging import page_of_items
from ferrum.services.coding.paths import Reach

_ENTRY_BYTES = 55
_CHANGES = {
    ".": Change.CHANGE_NONE,
    "A": Change.CHANGE_ADDED,
    "C": Change.CHANGE_ADDED,
    "M": Change.CHANGE_MODIFIED,
    "T": Change.CHANGE_MODIFIED,
    "D": Change.CHANGE_DELETED,
    "R": Change.CHANGE_RENAMED,
    "?": Change.CHANGE_UNTRACKED,
    "U": Change.CHANGE_CONFLICTED,
}
# How many fields come before the path in each kind of record of `--porcelain=v2`.
_FIELDS = {"1": 8, "2": 9, "u": 10}


@dataclass(frozen=True)
class Changed:
    """A path from the repository's top, and git's letters for its state."""

    path: str
    staged: str
    unstaged: str
    old_path: str | None = None
    has_inner_changes: bool = False
    """Whether it is a submodule with uncommitted changes of its own."""

    @property
    def is_nested_repository(self) -> bool:
        """Whether it is a repository that the outer one hasn't been told of."""
        return self.path.endswith("/")


@dataclass(frozen=True)
class Status:
    """Where HEAD is, and what differs from it."""

    branch: str
    commit: str
    changes: list[Changed]


async def git_status(request: GitStatusRequest, reach: Reach) -> GitStatusResponse:
    scope = await Scope.around(request.path, reach)
    status = await read_status(scope, renames=True)
    page, next_offset = page_of_items(
        status.changes,
        offset=request.offset or 1,
        limit=len(status.changes),
        size=PAGE_BYTES,
        weigh=lambda change: len(os.fsencode(f"{change.path}{change.old_path}")) + _ENTRY_BYTES,
    )
    entries = [
        StatusEntry(
            path=scope.name(change.path),
            staged=_CHANGES[change.staged],
            unstaged=_CHANGES[change.unstaged],
            old_path=change.old_path and scope.name(change.old_path),
        )
        for change in page
    ]
    return GitStatusResponse(
        branch=status.branch,
        commit=status.commit,
        entries=entries,
        truncated=next_offset is not None,
        next_offset=next_offset,
        skipped_settings=await skipped_settings(scope),
    )


async def read_status(scope: Scope, *, renames: bool = False, index: Path | None = None) -> Status:
    output = await scope.git.run(
        *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind"),
        *("--untracked-files=all", "--renames" if renames else "--no-renames", *scope.pathspec),
        index=index,
    )
    headers, changes = {}, []
    records = iter(os.fsdecode(output).split("\0")[:-1])
    for record in records:
        kind = record[0]
        if kind == "#":
            name, _, value = record[2:].partition(" ")
            headers[name] = "" if value in ("(initial)", "(detached)") else printable(value)
        elif kind == "?":
            changes.append(Changed(record[2:], ".", "?"))
        else:
            _, letters, submodule, *_, path = record.split(" ", _FIELDS[kind])
            staged, unstaged = ("U", "U") if kind == "u" else (letters[0], letters[1])
            old_path = next(records) if kind == "2" else None
            changes.append(Changed(path, staged, unstaged, old_path, submodule[2:] != ".."))
    changes.sort(key=lambda change: change.path)
    return Status(headers["branch.head"], headers["branch.oid"], changes)


async def skipped_settings(scope: Scope) -> list[str]:
    return [printable(key)[:200] for key in (await scope.git.overrides()).skipped[:20]]
