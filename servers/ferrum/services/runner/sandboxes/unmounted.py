"""The cell of a job that shares this machine's root: it works in a copy, where that lies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ferrum.services.runner.layers import copy_of
from ferrum.services.runner.sandboxes.base import Cell, Confinement, launcher_command
from ferrum.services.runner.sandboxes.mirror import Mirror
from ferrum.services.runner.view import OWN_GIT, View


@contextmanager
def unmounted_cell(view: View, scratch: Path) -> Iterator[Cell]:
    """The back end is left to replace its `confinement`."""
    with copy_of(view, scratch) as copy:
        (scratch / "tmp").mkdir()
        if git := scratch / OWN_GIT if view.own_git else view.git:
            with open(copy.folder / ".git", "xb") as pointer:
                pointer.write(b"gitdir: " + os.fsencode(git) + b"\n")
        places = {folder: copy.folder / place for place, folder in view.borrowed.items()}
        if venv := view.toolchain.venv:
            places.setdefault(venv, scratch / "tools" / "venv")
        lenders = [folder.parents[len(place.parts) - 1] for place, folder in view.borrowed.items()]
        mirror = Mirror(dict.fromkeys([view.checkout, *lenders], copy.folder) | places)
        for folder, place in places.items():
            mirror.reflect(folder, place)
        yield Cell(
            command=launcher_command(),
            confinement=Confinement(loopback=False),
            layer=copy,
            folder=copy.folder,
            venv=places[venv] if venv else None,
            private=scratch,
            temporary=scratch / "tmp",
        )


def own_folders(cell: Cell) -> list[str]:
    """Where the job always may write."""
    return [str(cell.folder), str(cell.private / "home"), str(cell.temporary)]
