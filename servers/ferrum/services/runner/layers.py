"""Where a job's writes land in place of the workspace: an overlay's upper folder, or a copy."""

import os
import stat
from pathlib import Path
from typing import Protocol

from ferrum.services.runner.copies import copy_of
from ferrum.services.runner.view import View
from ferrum.services.runner.walking import Entries, is_ordinary, walk

__all__ = ["Layer", "Overlay", "copy_of"]


class Layer(Protocol):
    folder: Path
    """Holds what the job wrote, at the paths it has in the tree."""

    def collect(self) -> tuple[Entries, list[str]]:
        """What the ended job wrote, and the paths that it removed."""
        ...


class Overlay:
    """The upper folder of an overlay whose lower folder is the workspace."""

    def __init__(self, view: View, scratch: Path) -> None:
        self._view = view
        self.folder = scratch / "upper"
        self.work = scratch / "work"
        self.folder.mkdir()
        self.work.mkdir()

    def collect(self) -> tuple[Entries, list[str]]:
        upper = dict(walk(self.folder, self._view.leaves_out, unlock=True))
        written = {path: found for path, found in upper.items() if is_ordinary(found)}
        removed: list[str] = []
        for path, found in upper.items():
            below = self._view.workspace / path
            if not os.path.lexists(below) or os.path.realpath(below.parent) != str(below.parent):
                continue
            # A removal is recorded as a device, and a folder that replaced another as opaque.
            if path not in written:
                removed.append(path)
            covers = not stat.S_ISDIR(found.st_mode) or self._is_opaque(path)
            if covers and below.is_dir() and not below.is_symlink():
                lower = walk(self._view.workspace, self._view.leaves_out, start=path)
                removed += [inner for inner, _ in lower if inner not in written]
        return written, list(dict.fromkeys(removed))

    def _is_opaque(self, path: str) -> bool:
        try:
            return os.getxattr(self.folder / path, "user.overlay.opaque") == b"y"
        except OSError:
            return False
