"""A backup is one zip file: every store as SQLite, and the files that can't be made again."""

import json
import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from ferrum.client import InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.client.home import private_folder
from ferrum.client.version import version
from ferrum.core.nodes import NAME_FILE
from ferrum.core.settings import Settings
from ferrum.host.data.copying import OccupiedError, copy, share_snapshots
from ferrum.host.data.stores import at_once, existing, open_store

_FORMAT, _MANIFEST = 1, "ferrum-backup.json"
_SNAPSHOTS = "snapshots/store.db"
_FILES = (
    NAME_FILE,
    "policy.toml",
    "a2a/*.pem",
    "signing/*.json",
    "dreams/*/*",
    "runs/**/*",
    "daemon/resume/*",
)


class DamagedError(InvalidArgumentError):
    """The file can't be read as a backup."""


def back_up(settings: Settings, file: Path) -> dict[str, int]:
    """Returns the rows of each store. The file appears whole or not at all."""
    if os.path.lexists(file):
        raise PreconditionError(f"{file} is there already; name a new file")
    if not file.parent.is_dir():
        raise NotFoundError(f"there is no folder {file.parent}")
    if not (names := existing(settings)):
        raise PreconditionError("nothing is stored; check FERRUM_HOME and FERRUM_DATABASE_URL")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder:
        stage = replace(settings, home=Path(folder, "data"), database_url="")
        rows = copy(settings, stage, names)
        if not settings.database_url and (settings.home / _SNAPSHOTS).exists():
            _copy_database(settings.home / _SNAPSHOTS, stage.folder("snapshots") / "store.db")
        about = {"format": _FORMAT, "ferrum": version(), "made_at": datetime.now(UTC).isoformat()}
        with (draft := Path(folder, "draft")).open("wb") as output:
            draft.chmod(0o600)
            with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zip:
                zip.writestr(_MANIFEST, json.dumps(about | {"rows": rows}, indent=2))
                _add(zip, stage.home, ("db/*.sqlite3", _SNAPSHOTS))
                _add(zip, settings.home, _FILES)
            output.flush()
            os.fsync(output)
        draft.rename(file)
    return rows


def restore(
    settings: Settings, file: Path, only: Sequence[str], *, set_aside: bool
) -> tuple[dict[str, int], list[str]]:
    """Returns the rows of each store, and where the data that was in the way now is."""
    with unpacked(settings, file) as stage:
        names = existing(stage)
        if missing := [name for name in only if name not in names]:
            raise NotFoundError(f"{file} has no {missing[0]!r}, only {', '.join(names)}")
        names = [name for name in names if name in only or not only]
        with at_once(stage, names):
            pass  # a backup that can't be opened must fail before anything is set aside
        moved = [_set_aside(settings, name) for name in existing(settings, names) if set_aside]
        try:
            rows = copy(stage, settings, names)
        except OccupiedError as error:
            raise PreconditionError(
                f"{error}; restore into a new data folder or database, or give --replace"
            ) from None
        if not only:
            moved += _restore_files(stage.home, settings.home)
            if settings.database_url and "runner" in names:
                share_snapshots(settings)
    return rows, moved


@contextmanager
def unpacked(settings: Settings, file: Path) -> Iterator[Settings]:
    """The backup as a data folder."""
    with tempfile.TemporaryDirectory(dir=private_folder(settings.home), prefix="backup-") as folder:
        try:
            with zipfile.ZipFile(file) as zip:
                if (format := int(json.loads(zip.read(_MANIFEST))["format"])) > _FORMAT:
                    raise PreconditionError(f"{file} has format {format}; upgrade Ferrum")
                size = sum(entry.file_size for entry in zip.infolist())
                if size > shutil.disk_usage(folder).free:
                    raise PreconditionError(f"{settings.home} lacks {size:,} bytes to unpack it in")
                zip.extractall(folder)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError) as error:
            raise DamagedError(f"{file} is damaged, or no backup: {error}") from None
        yield replace(settings, home=Path(folder), database_url="")


def _files(home: Path, patterns: Sequence[str]) -> list[Path]:
    found = (file for pattern in patterns for file in sorted(home.glob(pattern)))
    return [file.relative_to(home) for file in found if file.is_file()]


def _add(zip: zipfile.ZipFile, home: Path, patterns: Sequence[str]) -> None:
    for name in _files(home, patterns):
        try:
            zip.write(home / name, name)
        except FileNotFoundError:
            continue  # pruned meanwhile


def _copy_database(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)
    except sqlite3.Error as error:
        raise PreconditionError(f"{source} can't be copied: {error}") from error


def _set_aside(settings: Settings, name: str) -> str:
    with open_store(settings, name) as database:
        return database.set_aside()


def _restore_files(stage: Path, home: Path) -> list[str]:
    """A file that is in the way is kept beside its place."""
    moved = []
    suffix = f".replaced-{datetime.now(UTC):%Y%m%d%H%M%S}"
    if (stage / _SNAPSHOTS).exists() and (home / _SNAPSHOTS).exists():
        folder = (home / _SNAPSHOTS).parent  # which has that database's log too
        moved.append(str(folder.rename(f"{folder}{suffix}")))
    for name in _files(stage, (*_FILES, _SNAPSHOTS)):
        new, place = stage / name, home / name
        if place.exists():
            if place.read_bytes() == new.read_bytes():
                continue
            moved.append(str(place.rename(f"{place}{suffix}")))
        place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        new.chmod(0o600)
        new.rename(place)
    return moved
