"""What was added to a library, and the files that are there now."""

import os
import re
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from ferrum.client import InvalidArgumentError, NotFoundError
from ferrum.engines.ignoring import enter, inherited, is_ignored, repository_top
from ferrum.services.knowledge.documents import stamp_of
from ferrum.services.knowledge.reach import Reach

MAX_FILES = 200_000

_CLUTTER = re.compile(
    r"\..*|node_modules|__pycache__|__MACOSX|site-packages|package-lock\.json|pnpm-lock\.yaml"
    r"|go\.sum|~\$.*|.*(~|\.(lock|min\.js|min\.css|map|svg|log|bak|tmp|orig|crdownload|part))",
    re.IGNORECASE | re.DOTALL,
)
_KEPT = "its documents are kept until it is back, or removed from the library"


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    MOUNT = "mount"
    """A folder that was a mount point, which is left empty when its disk is unplugged."""
    EXCLUDED = "excluded"
    """Removed from within a folder that is still followed."""


@dataclass(frozen=True)
class Source:
    library: str
    path: Path
    kind: Kind

    @classmethod
    def at(cls, library: str, path: Path) -> "Source":
        if os.path.isdir(path):
            return cls(library, path, Kind.MOUNT if os.path.ismount(path) else Kind.FOLDER)
        if os.path.isfile(path):
            return cls(library, path, Kind.FILE)
        if os.path.exists(path):
            raise InvalidArgumentError(f"{path} is neither a file nor a folder", field="path")
        raise NotFoundError(f"{path} does not exist", field="path")


def is_under(path: Path, tops: Collection[Path]) -> bool:
    return path in tops or any(parent in tops for parent in path.parents)


@dataclass
class Survey:
    """The files of some sources of one library. It follows no link."""

    reach: Reach
    excluded: Collection[Path]
    files: dict[Path, str] = field(default_factory=dict)
    """Each with its stamp."""
    unknown: dict[Path, str] = field(default_factory=dict)
    """What couldn't be looked into, and why. Nothing under it is known to be gone."""
    skipped: int = 0

    def take(self, sources: Iterable[Source]) -> None:
        for source in sources:
            try:
                self._visit(source)
            except OSError as error:
                self.unknown[source.path] = f"{error.strerror}; {_KEPT}"

    def _visit(self, source: Source) -> None:
        path = source.path
        if Path(os.path.realpath(path)) != path:
            self.unknown[path] = f"it is now a link, so add the place that it leads to; {_KEPT}"
        elif not path.exists():
            if source.kind != Kind.FILE or not path.parent.is_dir():
                self.unknown[path] = f"it is missing; {_KEPT}"
        elif source.kind == Kind.MOUNT and not os.path.ismount(path):
            self.unknown[path] = f"its disk is not mounted; {_KEPT}"
        elif stat.S_ISDIR((status := path.stat()).st_mode):
            self._walk(path)
        else:
            self.files[path] = stamp_of(status)

    def _walk(self, top: Path) -> None:
        pending = [(top, inherited(top, repository_top(top) or top))]
        while pending:
            folder, layers = pending.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = list(listing)
            except OSError as error:
                self.unknown[folder] = f"{error.strerror}; {_KEPT}"
                continue
            layers = enter(layers, str(folder))
            for entry in entries:
                path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
                if path in self.excluded or is_ignored(layers, entry.name, is_folder):
                    continue
                if _CLUTTER.fullmatch(entry.name):
                    self.skipped += 0 if is_folder else 1
                elif not is_folder:
                    self._note(path)
                elif not (self.reach.is_private(path) or os.path.exists(path / "pyvenv.cfg")):
                    pending.append((path, layers))
            if len(self.files) > MAX_FILES:
                self.files = {p: s for p, s in self.files.items() if not p.is_relative_to(top)}
                self.unknown[top] = f"it has more than {MAX_FILES:,} files; add smaller folders"
                return

    def _note(self, path: Path) -> None:
        try:
            status = path.lstat()
        except FileNotFoundError:
            return
        except OSError as error:
            self.unknown[path] = str(error.strerror)
            return
        if stat.S_ISREG(status.st_mode):
            self.files[path] = stamp_of(status)
        else:
            self.skipped += 1
