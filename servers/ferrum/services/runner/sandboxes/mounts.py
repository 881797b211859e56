"""The root of a job that has its own, as a list of mounts that any such back end can make.

The tree goes where the toolchain expects the project, so that an editable install or a workspace
link leads to the code under test.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ferrum.client.errors import PreconditionError
from ferrum.services.runner.layers import Layer
from ferrum.services.runner.sandboxes.access import Access, Places
from ferrum.services.runner.sandboxes.base import LAUNCHER, LAUNCHER_PLACE, Cell, Confinement
from ferrum.services.runner.view import OWN_GIT, View

PRIVATE = Path("/run/ferrum")
LIBRARY = PRIVATE / "library"


class Mount(NamedTuple):
    kind: Literal["read", "write", "empty", "link"]
    place: str
    source: str = ""
    """The file or folder to show, or what the link says."""


def mounted_cell(view: View, layer: Layer, command: list[str], confinement: Confinement) -> Cell:
    return Cell(
        command=command,
        confinement=confinement,
        layer=layer,
        folder=view.checkout,
        venv=view.toolchain.venv,
        private=PRIVATE,
        temporary=Path("/tmp"),
    )


def without_tree(view: View, scratch: Path) -> list[Mount]:
    """Every mount but the tree itself and the toolchain's folders in it."""
    return [
        Mount("write", str(PRIVATE / "home"), str(scratch / "home")),
        Mount("read", str(PRIVATE / "tools"), str(scratch / "tools")),
        Mount("read", str(LIBRARY / LAUNCHER_PLACE), str(LAUNCHER)),
        *_shown(view),
        *_in_tree(view, scratch),
    ]


def with_copy(view: View, scratch: Path, copy: Layer) -> list[Mount]:
    borrowed = [Mount("read", str(view.checkout / at), str(it)) for at, it in view.borrowed.items()]
    tree = Mount("write", str(view.checkout), str(copy.folder))
    return [*without_tree(view, scratch), tree, *borrowed]


def as_binds(mounts: list[Mount], root: Path) -> list[Mount]:
    """The same with only "read" and "write", outer places first, for a runtime that has no more.

    The links, the empty folders, /tmp and all places to mount on are made beforehand, in `root`.
    """
    by_place = {mount.place: mount for mount in [Mount("write", "/tmp", f"{root}/tmp"), *mounts]}
    (root / "tmp").mkdir(parents=True)
    binds: list[Mount] = []
    for kind, place, source in sorted(by_place.values(), key=lambda mount: mount.place):
        outer = [bind for bind in binds if place.startswith(bind.place + "/")]
        above = outer[-1] if outer else Mount("read", "", str(root))
        spot = Path(above.source + place.removeprefix(above.place))
        if kind == "empty":
            kind, source = "read", f"{root}{place}"
            os.makedirs(source, exist_ok=True)
        if os.path.realpath(spot.parent) != str(spot.parent):
            raise PreconditionError(
                f"{place} can't be shown: in the job's tree, a link is above it"
            )
        if not os.path.lexists(spot):
            spot.parent.mkdir(parents=True, exist_ok=True)
            if kind == "link":
                spot.symlink_to(source)
            elif os.path.isdir(source):
                spot.mkdir()
            else:
                spot.touch()
        if kind != "link":
            binds.append(Mount(kind, place, source))
    return binds


def _shown(view: View) -> Iterator[Mount]:
    places, checkout = Places.of(view), str(view.checkout)
    in_tree = {checkout, *map(str, view.borrowed.values())}
    if view.git_entry and places.at(str(view.git_entry.parent)) != Access.WRITE:
        in_tree.add(str(view.git_entry))
    # A place that something is mounted on can't be renamed.
    rules = dict.fromkeys(places.pinned(), Access.WRITE) | places.rules
    for path, access in rules.items():
        if path in in_tree:
            continue
        if access == Access.NONE:
            yield Mount("empty", path)
        else:
            yield Mount("read" if access == Access.READ else "write", path, path)
    for link, target in places.links.items():
        if places.at(link) == Access.NONE and not link.startswith(checkout + "/"):
            yield Mount("link", link, target)


def _in_tree(view: View, scratch: Path) -> Iterator[Mount]:
    git = view.git_entry or view.workspace / ".git"
    if view.own_git:
        yield Mount("write", str(view.checkout / ".git"), str(scratch / OWN_GIT))
    elif git.exists() and not git.is_symlink():
        yield Mount("read", str(view.checkout / ".git"), str(git))
    for folder in view.hidden:
        if view.workspace in folder.parents and folder.is_dir():
            yield Mount("empty", str(view.checkout / folder.relative_to(view.workspace)))
