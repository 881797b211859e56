"""git_commit."""

import asyncio
import os
import re
from pathlib import Path

from ferrum.api.coding.v1.coding_pb2 import GitCommitRequest, GitCommitResponse
from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.engines.git import Git
from ferrum.services.coding.git.index import copied_index, empty_object, locked_index, set_entries
from ferrum.services.coding.git.scope import Scope
from ferrum.services.coding.git.status import Changed, Status, read_status, skipped_settings
from ferrum.services.coding.paths import Reach

_MAX_LISTED = 200
_COMMIT = ("commit", "--quiet", "--cleanup=whitespace", "--untracked-files=no", "--file=-")
_HOOKS = (
    *("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"),
    *("post-index-change", "reference-transaction"),
)
_CONFLICT_MARKER = re.compile(rb"(<{7,}|>{7,}) ")


async def git_commit(request: GitCommitRequest, reach: Reach) -> GitCommitResponse:
    if not request.message.strip():
        raise InvalidArgumentError(
            "`message` is blank; say what the commit changes", field="message"
        )
    if "" in request.paths:
        raise InvalidArgumentError(
            "`paths` has an empty path; leave `paths` out to commit all", field="paths"
        )
    scope = await Scope.of(request.paths, reach)
    git = scope.git
    # A task of its own is cancelled just once, so nothing interrupts its putting the index right.
    work = asyncio.create_task(_commit(scope, request.message))
    try:
        status, commit = await asyncio.shield(work)
    except asyncio.CancelledError:
        work.cancel()
        await asyncio.wait([work])
        raise
    listed = await git.run(
        *("diff-tree", "-r", "-z", "--root", "--name-only", "--no-commit-id"),
        *("--diff-merges=first-parent", commit),
    )
    paths = os.fsdecode(listed).split("\0")[:-1]
    nested = [c.path for c in status.changes if c.is_nested_repository or c.has_inner_changes]
    return GitCommitResponse(
        commit=commit,
        branch=status.branch,
        paths=map(scope.name, paths[:_MAX_LISTED]),
        total=len(paths),
        skipped_hooks=await _hooks(git),
        skipped_settings=await skipped_settings(scope),
        skipped_repositories=map(scope.name, nested[:_MAX_LISTED]),
    )


async def _commit(scope: Scope, message: str) -> tuple[Status, str]:
    """The status before the commit, and the commit's id."""
    git = scope.git
    async with locked_index(git) as index:
        status = await read_status(scope, index=index.copy)
        changes = [change for change in status.changes if not change.is_nested_repository]
        _refuse_conflicts(scope, changes)
        await _stage(scope, [c.path for c in changes if c.unstaged != "."], index.copy)
        staged = await _staged_paths(scope, index.copy)
        with copied_index(index.copy) as chosen:
            await _leave_out_the_rest(git, staged, status.commit, chosen)
            try:
                await git.run(*_COMMIT, stdin=message.encode(), index=chosen)
            finally:
                # Git may have been stopped just after it moved the branch; the index must follow.
                commit = await _head(git)
                index.keep = commit != status.commit
    return status, commit


async def _leave_out_the_rest(git: Git, paths: set[str], head: str, index: Path) -> None:
    """Put what is staged elsewhere back to HEAD.

    `git commit --only` would do so too, but it reads the files again and so undoes what the user
    staged with `git rm --cached` or through a filter.
    """
    base = head or await empty_object(git, "tree")
    listed = await git.run(
        "diff-index", "--cached", "-z", "--ignore-submodules=none", base, index=index
    )
    fields = os.fsdecode(listed).split("\0")[:-1]
    # A record is ":OLD_MODE NEW_MODE OLD_ID NEW_ID STATE".
    records = zip((field[1:].split() for field in fields[::2]), fields[1::2], strict=True)
    rest = [(record[0], record[2], path) for record, path in records if path not in paths]
    if rest and any((git.git_dir / name).exists() for name in ("MERGE_HEAD", "CHERRY_PICK_HEAD")):
        raise PreconditionError(
            "a merge or cherry-pick is in progress, and it has changes outside these paths; "
            "it must be committed whole"
        )
    if rest:
        await set_entries(git, index, rest)


async def _head(git: Git) -> str:
    return await git.text("rev-list", "--ignore-missing", "--max-count=1", "HEAD", "--")


async def _staged_paths(scope: Scope, index: Path) -> set[str]:
    """Refuses an empty commit, since git's own refusal would list files outside the roots too."""
    changes = [c for c in (await read_status(scope, index=index)).changes if c.staged != "."]
    if not changes and not (scope.git.git_dir / "MERGE_HEAD").exists():
        names = ", ".join(place.name for place in scope.places[:5])
        raise PreconditionError(
            f"there is nothing to commit in {names}: no file has changed that isn't ignored by git "
            "or inside another repository"
        )
    for place in scope.places if len(scope.places) > 1 else ():
        path = scope.from_top(place.path)
        if any(f"{change.path}/".startswith(f"{path}/") for change in changes):
            continue
        if not await scope.git.run("ls-files", "--", f":(literal){path}"):
            raise PreconditionError(
                f"{place.name} doesn't exist, is ignored by git or is inside another repository; "
                "leave it out of `paths`",
                field="paths",
            )
    return {change.path for change in changes}


def _refuse_conflicts(scope: Scope, changes: list[Changed]) -> None:
    """A conflict counts as resolved once its markers are gone."""
    for change in changes:
        file = scope.git.top / change.path
        if change.staged == "U" and file.is_file() and not file.is_symlink():
            with file.open("rb") as lines:
                if any(map(_CONFLICT_MARKER.match, lines)):
                    raise PreconditionError(
                        f"{scope.name(change.path)} still has conflict markers; resolve them first"
                    )


async def _stage(scope: Scope, paths: list[str], index: Path) -> None:
    await _refuse_missing_filters(scope, paths)
    await scope.git.run(
        *("update-index", "--add", "--remove", "--replace", "-z", "--stdin"),
        stdin=_nul_separated(paths),
        index=index,
    )


async def _refuse_missing_filters(scope: Scope, paths: list[str]) -> None:
    """Without its filter, a file meant to be encrypted or kept in LFS would be stored as it is."""
    git = scope.git
    missing = (await git.overrides()).disabled_filters
    if not any(setting.key.startswith("filter.lfs.") for setting in await git.settings()):
        missing.add("lfs")
    present = [path for path in paths if os.path.lexists(git.top / path)]
    output = await git.run("check-attr", "-z", "--stdin", "filter", stdin=_nul_separated(present))
    fields = os.fsdecode(output).split("\0")[:-1]
    for path, driver in zip(fields[::3], fields[2::3], strict=True):
        if driver in missing:
            remedy = "run `git lfs install`" if driver == "lfs" else "define it there"
            raise PreconditionError(
                f"{scope.name(path)} needs the filter {driver!r}, and Ferrum runs only those in "
                f"your global git configuration; {remedy}, or commit this file yourself"
            )


async def _hooks(git: Git) -> list[str]:
    # The last value is the one with which the engine turns hooks off.
    values = await git.text("config", "--type=path", "--get-all", "core.hooksPath")
    named = values.split("\n")[:-1]
    folder = git.top / named[-1] if named else git.common_dir / "hooks"
    return [name for name in _HOOKS if os.access(folder / name, os.X_OK)]


def _nul_separated(paths: list[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
