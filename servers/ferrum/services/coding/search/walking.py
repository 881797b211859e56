"""The files under a folder, in path order."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from pathlib import Path

from ferrum.engines.ignoring import Layers, enter, inherited, is_ignored, repository_top
from ferrum.services.coding.paths import Reach

BATCH_FILES = 500

_NAME = attrgetter("name")


@dataclass(frozen=True)
class Walk:
    """Passes over `.git`, the data folder, pipes and devices, and follows no link to a folder."""

    start: Path
    reach: Reach
    include_ignored: bool = False
    include_links: bool = False
    """Whether to give the links that lead to files in reach."""
    max_depth: int | None = None

    async def batches(self) -> AsyncIterator[list[str]]:
        """The paths from `start`. Between batches, the caller may be cancelled."""
        files = self._files()
        while batch := await asyncio.to_thread(lambda: list(islice(files, BATCH_FILES))):
            yield batch

    def _files(self) -> Iterator[str]:
        hidden = str(self.reach.home).casefold()
        stack = [self._open(str(self.start), "", self._inherited_layers())]
        while stack:
            entries, prefix, layers = stack[-1]
            for entry in entries:
                name = entry.name
                if name == ".git":
                    continue
                if entry.is_file(follow_symlinks=False) or self._is_wanted_link(entry):
                    if not (layers and is_ignored(layers, name, False)):
                        yield prefix + name
                elif (
                    entry.is_dir(follow_symlinks=False)
                    and len(stack) != self.max_depth
                    and entry.path.casefold() != hidden
                    and not is_ignored(layers, name, True)
                ):
                    stack.append(self._open(entry.path, f"{prefix}{name}/", layers))
                    break
            else:
                stack.pop()

    def _open(
        self, folder: str, prefix: str, layers: Layers
    ) -> tuple[Iterator[os.DirEntry[str]], str, Layers]:
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=_NAME)
        except OSError:  # unreadable, or removed since its parent was listed
            entries = []
        if not self.include_ignored:
            names = set(map(_NAME, entries))
            layers = enter(layers, folder, has_git=".git" in names, has_rules=".gitignore" in names)
        return iter(entries), prefix, layers

    def _inherited_layers(self) -> Layers:
        """The rules from above `start`, up to the top of its repository or else of its root."""
        if self.include_ignored:
            return []
        roots = filter(self.reach.context.roots.__contains__, (self.start, *self.start.parents))
        return inherited(self.start, repository_top(self.start) or next(roots))

    def _is_wanted_link(self, entry: os.DirEntry[str]) -> bool:
        return (
            self.include_links
            and entry.is_symlink()
            and os.path.isfile(entry.path)
            and self.reach.allows(os.path.realpath(entry.path))
        )
