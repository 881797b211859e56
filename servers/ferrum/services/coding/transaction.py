"""Changes to files that happen all together or not at all."""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ferrum.client.errors import PermissionDeniedError, UnavailableError
from ferrum.services.coding import files
from ferrum.services.coding.paths import Place, missing


@dataclass(frozen=True)
class Version:
    """What a file holds, or is to hold."""

    data: bytes
    source: Path | None = None
    """The file on disk whose mode, owner and extended attributes it has."""
    executable: bool | None = None
    """Set to change that part of the mode."""


class Transaction:
    """Gathers new versions in memory; `commit` writes them. The caller holds the files' locks."""

    def __init__(self) -> None:
        self._stored: dict[Path, Version | None] = {}
        self._changed: dict[Path, tuple[Place, Version | None]] = {}

    def stored(self, place: Place) -> Version | None:
        """The file as it is on disk, or None if there is none."""
        if place.path not in self._stored:
            self._stored[place.path] = None
            if os.path.lexists(place.path):
                data = files.read_bytes(place, files.stat_file(place))
                self._stored[place.path] = Version(data, place.path)
        return self._stored[place.path]

    def read(self, place: Place) -> Version | None:
        """The file with the changes so far."""
        return self._changed[place.path][1] if place.path in self._changed else self.stored(place)

    def existing(self, place: Place) -> Version:
        """As `read`, for a file that must exist."""
        if (version := self.read(place)) is None:
            raise missing(place.name)
        return version

    def write(self, place: Place, version: Version | None) -> None:
        """Give a file a new version, or with None delete it."""
        if self.stored(place) and not _is_writable(place.path):
            raise PermissionDeniedError(f"{place.name} is read-only; make it writable first")
        self._changed[place.path] = place, version

    def commit(self) -> None:
        """Write every change. If one fails, the others are undone."""
        changes = [pair for path, pair in self._changed.items() if pair[1] != self._stored[path]]
        drafts: dict[Path, Path] = {}
        backups: list[Path] = []
        with ExitStack() as undo:
            # Whatever can run out of space comes before the first visible change.
            for place, version in changes:
                if version:
                    with _writing(place):
                        drafts[place.path] = _draft(place.path, version, undo)
            for number, (place, _) in enumerate(changes, 1):
                existed = self._stored[place.path] is not None
                with _writing(place):
                    # The last change needs no way back, since nothing after it can fail.
                    if existed and number < len(changes):
                        backups.append(_back_up(place.path, undo))
                    _install(drafts.get(place.path), place.path)
                if not existed:
                    undo.callback(place.path.unlink)
            undo.pop_all()
        for backup in backups:
            backup.unlink()
        for place, version in changes:
            if version is None:
                _remove_empty_parents(place)


@contextmanager
def _writing(place: Place) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = PermissionDeniedError if isinstance(error, PermissionError) else UnavailableError
        raise kind(f"can't write {place.name}: {error.strerror}; nothing was changed") from error


def _is_writable(path: Path) -> bool:
    # The mode is checked too because for root every file is writable.
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)


def _beside(path: Path) -> Path:
    return path.with_name(f".ferrum-{secrets.token_hex(6)}.tmp")


def _draft(path: Path, version: Version, undo: ExitStack) -> Path:
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, folder)
    draft = _beside(path)
    # The draft of a private file must not be readable by others even for a moment.
    mode = 0o600 if version.source else 0o666
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        undo.callback(draft.unlink, missing_ok=True)
        file.write(version.data)
        file.flush()
        os.fsync(file.fileno())
    if version.source:
        _copy_attributes(version.source, draft)
    if version.executable is not None:
        mode = stat.S_IMODE(draft.stat().st_mode)
        draft.chmod(mode | (mode & 0o444) >> 2 if version.executable else mode & ~0o111)
    return draft


def _copy_attributes(source: Path, draft: Path) -> None:
    if sys.platform != "win32":
        status = source.stat()
        # Only root may give a file away, but a member of its group can keep the group.
        with suppress(OSError):
            os.chown(draft, -1, status.st_gid)
            os.chown(draft, status.st_uid, -1)
    shutil.copystat(source, draft)
    os.utime(draft)


def _back_up(path: Path, undo: ExitStack) -> Path:
    backup = _beside(path)
    # Renaming one name of a file onto another leaves both.
    undo.callback(backup.unlink, missing_ok=True)
    try:
        os.link(path, backup)
    except OSError:  # a file system without hard links
        shutil.copy2(path, backup)
    undo.callback(os.replace, backup, path)
    return backup


def _install(draft: Path | None, path: Path) -> None:
    if draft:
        os.replace(draft, path)
    else:
        path.unlink()


def _remove_empty_parents(place: Place) -> None:
    for folder in place.path.parents:
        if place.workspace in folder.parents:
            _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
