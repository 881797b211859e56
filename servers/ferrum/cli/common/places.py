"""Which repository a command is about."""

from pathlib import Path
from typing import TypedDict

from ferrum.client.context import existing_folder
from ferrum.engines.ignoring import repository_top


class Where(TypedDict):
    """The arguments by which a call chooses its memories, episodes or lessons."""

    namespace: str
    workspace: str


def top_of(folder: Path | str) -> Path:
    """Of the repository that a folder is in; or the folder itself, if there is none."""
    found = existing_folder(folder)
    return repository_top(found) or found


def here() -> tuple[list[str], str]:
    """The roots and the workspace that give a repository's memories from any folder in it."""
    folder, home = Path.cwd().resolve(), Path.home().resolve()
    if home.is_relative_to(folder):
        return [], ""
    top = repository_top(folder)
    if top is None or top == folder or home.is_relative_to(top):
        return [str(folder)], ""
    return [str(top)], str(folder)
