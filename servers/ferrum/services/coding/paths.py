"""From the path in a request to a place that the caller may reach."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ferrum.client import CallContext
from ferrum.client.errors import (
    FerrumError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from ferrum.core.text import printable
from ferrum.core.workspace import choose_workspace

# Every name that some file system takes for `.git`. HFS+ passes over invisible characters too.
_DOT_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE)
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


@dataclass(frozen=True)
class Place:
    """A path with its links resolved, which need not exist."""

    path: Path
    workspace: Path

    @property
    def name(self) -> str:
        """The path as results show it."""
        inside = self.path.is_relative_to(self.workspace)
        return printable(
            (self.path.relative_to(self.workspace) if inside else self.path).as_posix()
        )


@dataclass(frozen=True)
class Reach:
    """What one call may touch: the caller's roots, less Ferrum's data folder."""

    context: CallContext
    home: Path
    workspace: str = ""
    """The request's `workspace`."""

    def locate(self, path: str, *, follow: bool = True) -> Place:
        """Resolve a path; without `follow`, a link at its end is the place itself.

        Raises:
            PermissionDeniedError: It is out of reach.
        """
        if path.startswith("~/") and (user := self.context.environment.get("HOME")):
            path = user + path[1:]
        workspace = None if self._names_its_root(path) else self._chosen_workspace()
        spelled = _as_on_disk(os.path.join(workspace or "", path))
        try:
            real = _resolve(spelled) if follow else _resolve_parent(spelled)
        except OSError as error:
            self._root_of(os.path.realpath(spelled), path)
            raise explain_failure(error, path) from error
        root = self._root_of(real, path)
        return Place(Path(real), workspace or root)

    def locate_for_writing(self, path: str, *, follow: bool = True) -> Place:
        """As `locate`, and refuse a path among git's own files."""
        place = self.locate(path, follow=follow)
        if not place.workspace.is_dir():
            raise NotFoundError(f"the workspace {place.workspace} no longer exists")
        if os.path.basename(path) in ("", ".", ".."):
            raise InvalidArgumentError(f"{path} names a folder; give the path of a file")
        named = any(map(is_dot_git, (*Path(path).parts, *place.path.parts)))
        if named or any(map(_is_git_folder, place.path.parents)):
            raise PermissionDeniedError(f"{path} is inside .git, where only the git tools write")
        return place

    def allows(self, real: str) -> bool:
        """Whether a resolved path is in reach."""
        return any(self._holds(str(root), real) for root in self.context.roots)

    def hidden_under(self, folder: Path) -> Path | None:
        """The data folder, if it lies under `folder`."""
        return self.home if _within(str(self.home).casefold(), str(folder).casefold()) else None

    def _names_its_root(self, path: str) -> bool:
        return os.path.isabs(path) and not self.workspace and bool(self.context.roots)

    def _chosen_workspace(self) -> Path:
        if len(self.context.roots) == 1 and not self.workspace:
            return self.context.roots[0]
        return choose_workspace(self.context, self.workspace)

    def _root_of(self, real: str, path: str) -> Path:
        for root in self.context.roots:
            if self._holds(str(root), real):
                return root
        if self.context.reaches(Path(real)):
            raise PermissionDeniedError(f"{path} is in Ferrum's data folder, which no tool reaches")
        listed = ", ".join(map(str, self.context.roots))
        raise PermissionDeniedError(f"{path} leads outside the workspace roots ({listed})")

    def _holds(self, root: str, real: str) -> bool:
        if not _within(real, root):
            return False
        # Case is folded because on macOS another spelling is the same folder.
        home, root = str(self.home).casefold(), root.casefold()
        return not _within(real.casefold(), home) or (root != home and _within(root, home))


def is_dot_git(name: str) -> bool:
    return bool(_DOT_GIT.fullmatch(_INVISIBLE.sub("", name)))


def missing(name: str) -> NotFoundError:
    return NotFoundError(f"{name} does not exist; glob or list_dir shows what does")


def explain_failure(error: OSError, name: str) -> FerrumError:
    """What a failed system call means for the path `name`."""
    match error:
        case FileNotFoundError():
            return missing(name)
        case NotADirectoryError():
            return InvalidArgumentError(f"{name} uses a file as if it were a folder")
        case PermissionError():
            return PermissionDeniedError(f"the system denies access to {name}")
    return InvalidArgumentError(f"can't use {name[:200]}: {error.strerror}")


@contextmanager
def explaining(place: Place) -> Iterator[None]:
    """Turn the system's errors about `place` into Ferrum's."""
    try:
        yield
    except OSError as error:
        raise explain_failure(error, place.name) from error


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _resolve(path: str) -> str:
    try:
        return os.path.realpath(path, strict=True)
    except FileNotFoundError:
        real = os.path.realpath(path)
    # At a loop of links the lenient form gives up, and leaves later links unresolved.
    return real if real == path else _resolve(real)


def _resolve_parent(path: str) -> str:
    folder, name = os.path.split(path)
    return _resolve(path) if name in ("", ".", "..") else os.path.join(_resolve(folder), name)


def _as_on_disk(path: str) -> str:
    """The path with accents composed or decomposed as they are in the names on disk."""
    if path.isascii() or os.path.lexists(path):
        return path
    found = ""
    for name in Path(path).parts:
        spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        paths = [os.path.join(found, spelling) for spelling in spellings]
        found = next(filter(os.path.lexists, paths), paths[0])
    return found


def _is_git_folder(folder: Path) -> bool:
    """A `.git` file or link can give that role to a folder of any name."""
    return all(os.path.lexists(folder / name) for name in ("HEAD", "objects", "refs"))
