"""Set-up steps: jobs that see only their inputs, and whose files later jobs can only read."""

import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ferrum.client import CallContext, NotFoundError
from ferrum.client.home import private_folder
from ferrum.core.trees import remove_tree
from ferrum.services.runner.toolchain import find_toolchain
from ferrum.services.runner.view import View, is_vacant
from ferrum.services.runner.walking import is_ordinary, walk

MAX_KEPT = 16
VARIABLE = "FERRUM_SET_UPS"


class SetUps:
    """Those of one checkout."""

    def __init__(self, data_folder: Path, checkout: Path) -> None:
        self._data_folder, self._checkout = data_folder.resolve(), checkout

    def has(self, name: str) -> bool:
        return self._folder(name).is_dir()

    def find(self, name: str) -> Path:
        try:
            os.utime(self._folder(name))
        except FileNotFoundError:
            raise NotFoundError(
                f"the set-up {name} isn't kept; run_tests makes it again", field="set_ups"
            ) from None
        return self._folder(name)

    def keep(self, name: str, layer: Path) -> None:
        """Take the files of an ended job. The set-ups used longest ago make way."""
        shelf = private_folder(self._data_folder, "set-ups")
        (draft := shelf / f"draft-{secrets.token_hex(6)}").mkdir()
        try:
            for path, found in walk(layer, lambda path: path == ".git", unlock=True):
                if stat.S_ISDIR(found.st_mode):
                    (draft / path).mkdir()
                elif is_ordinary(found):
                    shutil.move(layer / path, draft / path)
            draft.rename(self._folder(name))
        except OSError:
            remove_tree(draft)
            if not self.has(name):  # else another process was first
                raise
        with suppress(OSError):
            for old in sorted(shelf.iterdir(), key=os.path.getmtime)[:-MAX_KEPT]:
                # Renamed first, so that half of one is never taken for the whole.
                remove_tree(old.rename(shelf / f"gone-{secrets.token_hex(6)}"))

    def _folder(self, name: str) -> Path:
        key = hashlib.sha256(os.fsencode(f"{self._checkout}\0{name}")).hexdigest()[:32]
        return self._data_folder / "set-ups" / key


def bare(view: View) -> View:
    """For a set-up step, which makes its own environments and has no history to read."""
    view = _without(view, view.toolchain.folders)
    readable = [path for path in view.readable if not path.is_relative_to(view.checkout)]
    return replace(view, git=None, git_entry=None, readable=tuple(readable))


def furnished(view: View, set_up: Path, context: CallContext) -> View:
    """With a set-up's files readable, and its environments in place of the checkout's."""
    made = find_toolchain(set_up, set_up, context)
    kinds = {place.name for place in made.folders}
    view = _without(view, [place for place in view.borrowed if place.name in kinds])
    own = {
        place: set_up / place
        for place in made.folders
        if is_vacant(view.workspace / place)
        or (view.workspace == view.checkout and place in view.toolchain.folders)
    }
    venv = made.venv if made.venv in own.values() else view.toolchain.venv
    return replace(
        view,
        toolchain=replace(view.toolchain, venv=venv),
        borrowed=view.borrowed | own,
        readable=(*view.readable, set_up, *made.readable),
    )


def _without(view: View, places: Collection[Path]) -> View:
    gone = [view.checkout / place for place in places]
    venv = None if view.toolchain.venv in gone else view.toolchain.venv
    return replace(
        view,
        toolchain=replace(view.toolchain, venv=venv),
        borrowed={place: one for place, one in view.borrowed.items() if place not in places},
        readable=tuple(path for path in view.readable if not any(map(path.is_relative_to, gone))),
    )
