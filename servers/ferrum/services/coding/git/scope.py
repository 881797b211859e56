"""The part of a repository that a call is about."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ferrum.client.errors import InvalidArgumentError
from ferrum.engines.git import Git
from ferrum.services.coding.paths import Place, Reach


@dataclass(frozen=True)
class Scope:
    """Paths in one repository, whose top may be above the roots."""

    git: Git
    places: Sequence[Place]
    hidden: Path | None
    """Ferrum's data folder, if it is among them."""

    @classmethod
    async def around(cls, path: str, reach: Reach) -> Self:
        """One path, in the innermost repository that it is in or is the top of."""
        place = _locate(path, reach)
        return await cls._open(
            place.path.parent if place.path.is_symlink() else place.path, [place], reach
        )

    @classmethod
    async def of(cls, paths: Sequence[str], reach: Reach) -> Self:
        """Paths to commit, or the whole workspace. A submodule is a path of its parent."""
        places = [_locate(path, reach) for path in paths or [""]]
        folders = [
            place.path if place.path == place.workspace else place.path.parent for place in places
        ]
        common = Path(os.path.commonpath(folders))
        if not reach.allows(str(common)):
            raise InvalidArgumentError(
                "`paths` are under several roots; commit each root's alone", field="paths"
            )
        return await cls._open(common, places, reach)

    @classmethod
    async def _open(cls, folder: Path, places: list[Place], reach: Reach) -> Self:
        hidden = next(filter(None, (reach.hidden_under(place.path) for place in places)), None)
        return cls(await Git.open(folder, reach.context), places, hidden)

    @property
    def pathspec(self) -> list[str]:
        """The last arguments of a command. The names in them are never read as patterns."""
        included = [f":(literal){self.from_top(place.path)}" for place in self.places]
        excluded = [f":(literal,exclude){self.from_top(self.hidden)}"] if self.hidden else []
        return ["--", *included, *excluded]

    def from_top(self, path: Path) -> str:
        return path.relative_to(self.git.top).as_posix()

    def name(self, path: str) -> str:
        """A path that git gave, as results show it."""
        return Place(self.git.top / path, self.places[0].workspace).name


def _locate(path: str, reach: Reach) -> Place:
    """To git a link is a file. But a root may be named by a link that is outside it."""
    if os.path.isabs(path) and Path(os.path.realpath(path)) in reach.context.roots:
        return reach.locate(path)
    return reach.locate(path, follow=False)
