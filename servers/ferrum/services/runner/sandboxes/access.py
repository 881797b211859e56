"""A view as rules on real paths, which each back end then enforces in its own way."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Self

from ferrum.client.errors import PreconditionError
from ferrum.services.runner.view import View, system_folders

# A sandbox keeps its own things in these.
_RESERVED = ("/", "/dev", "/proc", "/run")
_MAX_LINKS = 40

Links = dict[str, str]
"""What each symbolic link says, by its real place."""


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Places:
    rules: dict[str, Access]
    """Outer places first. Each rule differs from the nearest above it, and overrides that."""
    links: Links
    """The links that are followed on the way to those places."""

    @classmethod
    def of(cls, view: View, also: Iterable[str] = ()) -> Self:
        """The rules for all but the tree under test, with `also` readable where it exists.

        Raises:
            PreconditionError: The view grants a place that no sandbox can.
        """
        links: Links = {}
        git = [path for path in (view.git, view.git_entry) if path]
        readable = _resolved(map(str, [*view.readable, *git, *also]), links)
        writable = _resolved(map(str, view.writable), links)
        hidden = [str(folder) for folder in (*view.hidden, view.checkout) if folder.is_dir()]
        _check(view, readable, writable, hidden)
        wanted = dict.fromkeys(hidden, Access.NONE)
        wanted |= dict.fromkeys(readable, Access.READ) | dict.fromkeys(writable, Access.WRITE)
        places = cls({}, links)
        for path in sorted(wanted):
            if wanted[path] != places.at(path):
                places.rules[path] = wanted[path]
        return places

    def at(self, path: str) -> Access:
        while path and path not in self.rules:
            path = path.rpartition("/")[0]
        return self.rules.get(path, Access.NONE)

    def pinned(self) -> list[str]:
        """Writable folders that mustn't be renamed, as that would carry a closed place away."""
        closed = [path for path, access in self.rules.items() if access < Access.WRITE]
        above = {folder for path in closed for folder in _parents(path)}
        return sorted(folder for folder in above if self.at(folder) == Access.WRITE)


def _check(view: View, readable: list[str], writable: list[str], hidden: list[str]) -> None:
    git = [view.git] if view.git else []
    git += [folder.parent.parent for folder in git if folder.parent.name == "worktrees"]
    for path in writable:
        if any(map(Path(path).is_relative_to, (view.workspace, view.checkout, *git))):
            raise PreconditionError(
                f"{path} can't be made writable: it is part of the workspace or of its git folder"
            )
    for path in {*readable, *writable} & {*hidden, *_RESERVED}:
        # Some users' home is a system folder, and some worktrees lie in their git folder.
        if path in writable or Path(path) not in (*system_folders(), *git):
            raise PreconditionError(
                f"{path} can't be opened to a job as a whole; name the folders in it that it needs"
            )


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _resolved(paths: Iterable[str], links: Links) -> list[str]:
    """The real path of each one that exists. The links on the way are added to `links`."""
    found, system = [], _system()
    for path in paths:
        real, followed = system.get(path) or _resolve(path)
        if real:
            found.append(real)
            links.update(followed)
    return found


@cache
def _system() -> dict[str, tuple[str | None, Links]]:
    return {str(path): _resolve(str(path)) for path in system_folders() if path.is_dir()}


def _resolve(path: str) -> tuple[str | None, Links]:
    real, pending = "", path.split("/")[::-1]
    links: Links = {}
    for _ in range(_MAX_LINKS):
        while pending and not os.path.islink(real):
            name = pending.pop()
            if name == "..":
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                real += "/" + name
        if not os.path.islink(real):
            return (real or "/") if os.path.exists(path) else None, links
        target = links[real] = os.readlink(real)
        real = "" if target.startswith("/") else real.rpartition("/")[0]
        pending += target.split("/")[::-1]
    return None, links
