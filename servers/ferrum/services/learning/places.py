"""Which namespace a trace's episode goes to."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ferrum.client import Ferrum, FerrumError
from ferrum.services.learning.files import Reach


@dataclass(frozen=True)
class Place:
    ferrum: Ferrum
    namespace: str = ""
    workspace: str = ""
    repository: str = ""


class Places:
    def __init__(self, callers: Place, reach: Reach) -> None:
        self._callers, self._reach = callers, reach
        self._known: dict[str, Place] = {}

    async def of(self, folder: str) -> Place:
        if self._callers.namespace:
            return self._callers
        if folder not in self._known:
            self._known[folder] = await self._of_repository(folder) or self._callers
        return self._known[folder]

    async def _of_repository(self, folder: str) -> Place | None:
        top = _top(folder, self._reach.context.environment.get("HOME", "/"))
        if top is None or not self._reach.allows(top):
            return None
        ferrum = self._callers.ferrum
        # The local operator could have named any folder as a root.
        if not ferrum.context.reaches(top):
            ferrum = ferrum.using(replace(ferrum.context, roots=(top,)))
        try:
            await ferrum.memory.list_episodes(limit=1, workspace=str(top))
        except FerrumError:
            return None
        return Place(ferrum, workspace=str(top), repository=str(top))


def _top(folder: str, home: str) -> Path | None:
    """The folder itself may be gone. A home folder that is kept in git is no project."""
    if not os.path.isabs(folder) or not folder.isprintable() or len(folder) > 4096:
        return None
    real, user = Path(os.path.realpath(folder)), Path(os.path.realpath(home))
    above = (up for up in (real, *real.parents) if not user.is_relative_to(up))
    return next((up for up in above if os.path.lexists(up / ".git")), None)
