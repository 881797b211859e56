"""Which repository a folder is, wherever it has been moved or cloned to."""

from pathlib import Path

from ferrum.client import CallContext, PreconditionError
from ferrum.engines.git import Git


async def repository_keys(workspace: Path, context: CallContext) -> list[str]:
    """The keys under which a workspace's records are kept. New ones go under the first.

    A repository is known by its first commit. Until it has one, or outside git, only the path
    is there to go by. So it is for a caller who reaches only a part of the repository.
    """
    by_path = [workspace.as_uri()]
    try:
        git = await Git.open(workspace, context)
    except PreconditionError:
        return by_path
    if not context.reaches(git.top):
        return by_path
    first = await git.text(
        "rev-list", "--first-parent", "--max-parents=0", "--ignore-missing", "HEAD", "--"
    )
    return [f"git:{first.strip()}", *by_path] if first.strip() else by_path
