"""One job's copy of the workspace, and what the job did to it."""

import os
import stat
from array import array
from contextlib import suppress
from pathlib import Path

from ferrum.core.trees import remove_tree
from ferrum.services.runner.copies.refresh import Copied, Manifest
from ferrum.services.runner.stamps import stamp
from ferrum.services.runner.view import View
from ferrum.services.runner.walking import Entries, is_ordinary, opened, statuses, walk


class Copy:
    def __init__(self, view: View, folder: Path, manifest: Manifest) -> None:
        self._view, self.folder, self._manifest = view, folder, manifest
        self._strays: Entries | None = None
        """The outermost of all that isn't as it was copied, caches too, once that is known."""

    def collect(self) -> tuple[Entries, list[str]]:
        strays, removed = self._compare()
        written: Entries = {}
        leaves_out = self._view.leaves_out
        for path, found in strays.items():
            if is_ordinary(found) and not leaves_out(path):
                written[path] = found
                if stat.S_ISDIR(found.st_mode):
                    inside = walk(self.folder, leaves_out, start=path, unlock=True)
                    written.update(entry for entry in inside if is_ordinary(entry[1]))
        return written, removed

    def tidy(self) -> None:
        """Remove what the job wrote, so that an idle copy is no larger than its original."""
        strays = self._compare()[0] if self._strays is None else self._strays
        for path, found in strays.items():
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(found.st_mode):
                    remove_tree(self.folder / path)
                else:
                    os.unlink(self.folder / path)

    def _compare(self) -> tuple[Entries, list[str]]:
        strays: Entries = {}
        removed: list[str] = []
        surviving = {""}
        for path, was in self._manifest.items():
            found = self._listing(path, was) if path in surviving else {}
            if found is None:
                surviving.update(f"{path}{name}/" for name in was.folders)
                continue
            files = dict(zip(was.files, array("q", was.stamps), strict=True))
            folders = set(was.folders)
            for name, status in found.items():
                if name in folders and stat.S_ISDIR(status.st_mode):
                    surviving.add(f"{path}{name}/")
                elif files.get(name) != stamp(status):
                    strays[path + name] = status
            removed += [
                path + name
                for name in (*was.files, *was.folders)
                if name not in found or not is_ordinary(found[name])
            ]
        self._strays = strays
        return strays, removed

    def _listing(self, path: str, was: Copied) -> Entries | None:
        """What a folder holds now; None if that is what it held."""
        place = os.path.join(self.folder, path)
        if os.stat(place).st_mode & 0o700 != 0o700:
            os.chmod(place, 0o700)
        with opened(place) as handle:
            return None if was.is_untouched(handle) else statuses(os.listdir(handle), handle)
