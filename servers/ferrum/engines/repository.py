"""Which repository a folder is, wherever it has been moved or cloned to."""

import os
from dataclasses import dataclass
from pathlib import Path

from ferrum.client import CallContext, PreconditionError
from ferrum.engines.git import Git

_MAX_KNOWN = 256


@dataclass(frozen=True)
class _Known:
    first_commit: str
    stamps: dict[str, object]
    """The files that decide which commit that is, as they were before git was asked."""


# Asking git takes three processes, which is several times the cost of a search.
_known: dict[tuple[Path, tuple[Path, ...]], _Known] = {}


async def repository_keys(workspace: Path, context: CallContext) -> list[str]:
    """The keys under which a workspace's records are kept. New ones go under the first.

    A repository is known by its first commit. Until it has one, or outside git, only the path
    is there to go by. So it is for a caller who reaches only a part of the repository.
    """
    first = await _first_commit(workspace, context)
    return [f"git:{first}", workspace.as_uri()] if first else [workspace.as_uri()]


async def _first_commit(workspace: Path, context: CallContext) -> str:
    above = (workspace, *workspace.parents)
    top = next((up for up in above if os.path.lexists(f"{up}/.git")), None)
    if top is None or not context.reaches(top):
        return ""
    known = _known.get((top, context.roots))
    if known and all(_stamp(file) == stamp for file, stamp in known.stamps.items()):
        return known.first_commit
    try:
        git = await Git.open(top, context)
    except PreconditionError:
        return ""
    stamps = _stamps(git)
    first = await git.text(
        "rev-list", "--first-parent", "--max-parents=0", "--ignore-missing", "HEAD", "--"
    )
    if len(_known) >= _MAX_KNOWN:
        _known.clear()
    _known[top, context.roots] = _Known(first.strip(), stamps)
    return first.strip()


def _stamps(git: Git) -> dict[str, object]:
    # Git replaces a file by renaming, which changes its folder. So the folders stand for HEAD,
    # packed-refs, shallow and the reftables, and only the branch's own file is somewhere else.
    folders = {git.top / ".git", git.git_dir, git.common_dir}
    files = folders | {folder / "reftable" for folder in (git.git_dir, git.common_dir)}
    stamps = {str(file): _stamp(str(file)) for file in (*files, git.git_dir / "HEAD")}
    head = os.fsdecode((git.git_dir / "HEAD").read_bytes())
    if head.startswith("ref:"):
        branch = str(git.common_dir / head.removeprefix("ref:").strip())
        stamps[branch] = _stamp(branch)
    return stamps


def _stamp(file: str) -> object:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
