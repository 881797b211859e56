"""Changes to files that people wrote: shown first, backed up, and made whole or not at all."""

import difflib
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

from ferrum.client.errors import (
    InvalidArgumentError,
    LimitExceededError,
    PermissionDeniedError,
    UnavailableError,
)
from ferrum.core.text import Text, decode

# Claude Code keeps its history in the file that lists its servers.
_MAX_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class TextFile:
    """A file as it was when read. One that doesn't exist reads as empty."""

    path: Path
    data: bytes | None
    stored: Text
    line_end: str = "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        if not os.path.exists(path):
            return cls(path, None, Text(""))
        if not path.is_file():
            raise InvalidArgumentError(f"{path} is not a regular file")
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise PermissionDeniedError(f"can't read {path}: {error.strerror}") from error
        if len(data) > _MAX_BYTES:
            raise LimitExceededError(f"{path} is larger than the limit of 64 MiB")
        if (stored := decode(data)) is None:
            raise InvalidArgumentError(f"{path} is a binary file, not text")
        ends = set(re.findall(r"\r\n?|\n", stored.content))
        return cls(path, data, stored, ends.pop() if len(ends) == 1 else "\n")

    @property
    def text(self) -> str:
        """With LF line ends, unless the file mixes several kinds."""
        return self.stored.content.replace(self.line_end, "\n")

    def encode(self, text: str) -> bytes:
        """`text` in this file's encoding and with its line ends."""
        try:
            return self.stored._replace(content=text.replace("\n", self.line_end)).encode()
        except UnicodeEncodeError as error:
            raise InvalidArgumentError(
                f"{self.path} is in {self.stored.encoding}, which can't hold "
                f"{error.object[error.start]!a}; use another name, or save the file as UTF-8"
            ) from None


@dataclass(frozen=True)
class Change:
    """A file's new text, or None to delete it."""

    file: TextFile
    text: str | None
    backups: Path | None = None
    """The folder for a copy of the file as it was. None makes no copy."""

    @property
    def needed(self) -> bool:
        return self._data != self.file.data

    @property
    def diff(self) -> str:
        name = str(self.file.path)
        old, new = self.file.text.splitlines(), (self.text or "").splitlines()
        return "".join(
            f"{line}\n" for line in difflib.unified_diff(old, new, name, name, n=0, lineterm="")
        )

    def apply(self) -> Path | None:
        """Make the change, through a link if the file is one. Returns the backup's path."""
        data, target = self._data, Path(os.path.realpath(self.file.path))
        if self.file.data is not None and not _is_writable(target):
            raise PermissionDeniedError(f"{target} is read-only; make it writable first")
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(target.parent):
            if TextFile.read(target).data != self.file.data:
                raise UnavailableError(
                    f"another program has just changed {self.file.path}; run the command again"
                )
            backup = self._back_up()
            if data is None:
                target.unlink()
            else:
                replace_file(target, data)
        return backup

    @property
    def _data(self) -> bytes | None:
        return None if self.text is None else self.file.encode(self.text)

    def _back_up(self) -> Path | None:
        if self.backups is None or self.file.data is None:
            return None
        self.backups.mkdir(mode=0o700, parents=True, exist_ok=True)
        stem = f"{self.file.path.name}.{time.strftime('%Y%m%d-%H%M%S')}"
        names = (self.backups / f"{stem}-{number}.bak" for number in count(1))
        backup = next(name for name in names if not os.path.lexists(name))
        replace_file(backup, self.file.data)
        return backup


def _is_writable(file: Path) -> bool:
    return os.access(file, os.W_OK) and bool(file.stat().st_mode & stat.S_IWUSR)


def replace_file(target: Path, data: bytes) -> None:
    """A new file is its owner's alone; one that exists keeps its mode and owner."""
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".ferrum-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if target.exists():
            if sys.platform != "win32":
                with suppress(PermissionError):
                    os.chown(draft, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps out another Ferrum, and leaves no lock file in another program's folder."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS can't lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
