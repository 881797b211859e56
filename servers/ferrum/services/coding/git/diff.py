"""git_diff."""

from pathlib import Path

from ferrum.api.coding.v1.coding_pb2 import GitDiffRequest, GitDiffResponse
from ferrum.client.errors import NotFoundError, PreconditionError
from ferrum.core.charsets import decode_mixed
from ferrum.core.paging import PAGE_BYTES
from ferrum.engines.git import Git
from ferrum.services.coding.git.index import copied_index, empty_object, set_entries
from ferrum.services.coding.git.scope import Scope
from ferrum.services.coding.git.status import read_status, skipped_settings
from ferrum.services.coding.paging import page_of_text
from ferrum.services.coding.paths import Reach

_DIFF = (
    # Past this size git calls a file binary, so one huge file doesn't bury the rest.
    *("-c", "core.bigFileThreshold=8m", "-c", "core.quotePath=false"),
    *("-c", "diff.suppressBlankEmpty=false", "diff-index", "--patch", "--find-renames"),
)
_CUT = "… [line cut; read_file shows all of it]\n"


async def git_diff(request: GitDiffRequest, reach: Reach) -> GitDiffResponse:
    scope = await Scope.around(request.path, reach)
    base = await _base(scope.git, request.base)
    with copied_index(scope.git.git_dir / "index") as index:
        if not request.staged:
            await _mention_new_files(scope, index)
        options = _path_options(scope)
        if request.staged:
            options.append("--cached")
        output = await scope.git.run(*_DIFF, *options, base, *scope.pathspec, index=index)
    text = decode_mixed(output)
    page = page_of_text([text], offset=request.offset or 1, limit=PAGE_BYTES, size=PAGE_BYTES)
    diff, next_offset = page.text, page.next_offset
    if next_offset and page.next_column:
        diff += _CUT
        next_offset = next_offset + 1 if next_offset < text.count("\n") else None
    return GitDiffResponse(
        diff=diff,
        truncated=next_offset is not None,
        next_offset=next_offset,
        skipped_settings=await skipped_settings(scope),
    )


async def _base(git: Git, name: str) -> str:
    revision = f"{name or 'HEAD'}^{{commit}}"
    try:
        return await git.text("rev-parse", "--verify", "--end-of-options", revision)
    except PreconditionError:
        if name:
            raise NotFoundError(
                f"`base` is {name!r}, which is no branch, tag or commit", field="base"
            ) from None
    # Before the first commit, everything is new.
    return await empty_object(git, "tree")


async def _mention_new_files(scope: Scope, index: Path) -> None:
    """Give each untracked file an entry that is out of date, so that git reads the file itself.

    Unlike `git add`, this stores nothing in the repository.
    """
    changes = (await read_status(scope)).changes
    if new := [c.path for c in changes if c.unstaged == "?" and not c.is_nested_repository]:
        empty = await empty_object(scope.git, "blob")
        await set_entries(scope.git, index, [("100644", empty, path) for path in new])


def _path_options(scope: Scope) -> list[str]:
    """The options that make the diff's paths start at the workspace, as apply_patch wants."""
    workspace, top = scope.places[0].workspace, scope.git.top
    if top in workspace.parents and scope.places[0].path.is_relative_to(workspace):
        return [f"--relative={scope.from_top(workspace)}/"]
    if workspace in top.parents:
        way = top.relative_to(workspace).as_posix()
        return [f"--src-prefix=a/{way}/", f"--dst-prefix=b/{way}/", "--no-renames"]
    return []
