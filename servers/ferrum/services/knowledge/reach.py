"""Who may see and touch what."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from ferrum.client import CallContext, InvalidArgumentError
from ferrum.client.context import OPERATOR
from ferrum.client.errors import PermissionDeniedError
from ferrum.core.workspace import choose_workspace

DEFAULT_LIBRARY = "default"


@dataclass(frozen=True)
class View:
    """The documents that a call is about. None is no limit."""

    libraries: frozenset[str] | None = None
    roots: tuple[Path, ...] | None = None


@dataclass(frozen=True)
class Reach:
    context: CallContext
    home: Path
    """Ferrum's data folder, with links resolved."""

    def library(self, name: str) -> str:
        """The library that a request means. To a token, it is a namespace."""
        name = unicodedata.normalize("NFC", name.strip()) or DEFAULT_LIBRARY
        if any(unicodedata.category(character) == "Cc" for character in name):
            raise InvalidArgumentError(
                f"{name!r} can't name a library: it has a control character", field="library"
            )
        allowed = self.context.namespaces
        if allowed is not None and name not in allowed:
            raise PermissionDeniedError(
                f"this token must set `library` to one of: {', '.join(sorted(allowed))}",
                field="library",
            )
        return name

    def view(self, library: str = "") -> View:
        """What the caller may read of one library, or of all."""
        return View(
            frozenset({self.library(library)}) if library.strip() else self.context.namespaces,
            None if self.context.principal == "local" else self.context.roots,
        )

    def spell(self, path: str, workspace: str) -> Path:
        """The absolute path, with its links as they are."""
        if path.startswith("~/") and (user := self.context.environment.get("HOME")):
            path = user + path[1:]
        return Path("" if os.path.isabs(path) else choose_workspace(self.context, workspace), path)

    def locate(self, path: str, workspace: str) -> Path:
        """The path with its links resolved. Raises PermissionDeniedError if it is out of reach."""
        real = Path(os.path.realpath(self.spell(path, workspace)))
        if self.is_private(real):
            raise PermissionDeniedError(f"{path} is in Ferrum's data folder", field="path")
        if not self.touches(real):
            roots = ", ".join(map(str, self.context.roots)) or "there are none"
            raise PermissionDeniedError(
                f"{path} is outside the workspace roots ({roots}); `ferrum kb` takes any path",
                field="path",
            )
        return real

    def touches(self, path: Path) -> bool:
        """Whether the caller may add, sync or remove a resolved path."""
        owner = self.context.principal == "local" and OPERATOR in self.context.scopes
        return (owner or self.context.reaches(path)) and not self.is_private(path)

    def is_private(self, path: Path) -> bool:
        # Some file systems take any letter case for the same folder.
        return Path(str(path).casefold()).is_relative_to(str(self.home).casefold())
