"""Files in and out, as tar archives through the machine's own tar. Its word isn't trusted."""

import asyncio
import itertools
import os
import posixpath
import secrets
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.client import (
    DeadlineExceededError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.core.clipping import Clipped
from ferrum.services.machines.commands import from_home
from ferrum.services.machines.drivers.base import Command, Driver, in_thread
from ferrum.services.machines.machine import Machine

T = TypeVar("T")

MAX_BYTES = 2 << 30
MAX_ENTRIES = 200_000
_SECONDS = 1800
_NAMED = 20


@dataclass(frozen=True)
class Copier:
    driver: Driver
    machine: Machine
    workspace: Path
    data_folder: Path

    async def copy_in(self, path: str, to: str) -> pb.CopyInResponse:
        source = self._inside(self.workspace / path, "path")
        if not source.exists():
            raise NotFoundError(f"there is no {path} in the workspace", field="path")
        name = "." if source == self.workspace else Path(os.path.normpath(path)).name
        with tempfile.TemporaryFile() as archive:
            packed = await _on_disk(lambda: self._pack(source, name, archive))
            archive.seek(0)
            script = 'mkdir -p "$1" && cd "$1" && tar -xof -'
            await self._shell(script, [_operand(to)], archive, lambda _: None)
        return packed

    async def copy_out(self, path: str, to: str, overwrite: bool) -> pb.CopyOutResponse:
        target = self._inside(self.workspace / to, "to")
        folder, name = posixpath.split(posixpath.normpath(from_home(path)))
        with tempfile.TemporaryFile() as archive, tempfile.TemporaryFile() as nothing:
            limit = asyncio.timeout(None)

            def keep(data: bytes) -> None:
                if archive.tell() <= MAX_BYTES:
                    archive.write(data)
                elif not limit.expired():
                    limit.reschedule(0)

            with suppress(TimeoutError):
                async with limit:
                    operands = [_operand(folder), f"./{name}"]
                    await self._shell('cd "$1" && tar -cf - "$2"', operands, nothing, keep)
            _check_limits(0, archive.tell())
            archive.seek(0)
            return await _on_disk(lambda: self._unpack(archive, target, overwrite))

    async def _shell(
        self, script: str, operands: list[str], stdin: IO[bytes], stdout: Callable[[bytes], None]
    ) -> None:
        said, argv = Clipped(1000), ["sh", "-c", script, "sh", *operands]
        command = Command(argv=argv, stdin=stdin, stdout=stdout, stderr=said.add, seconds=_SECONDS)
        try:
            async with asyncio.timeout(_SECONDS):
                code = await self.driver.run(self.machine, command)
        except TimeoutError:
            raise DeadlineExceededError(f"the copy didn't end in {_SECONDS} s") from None
        # GNU tar's 1 is for a file that grew as it was read, as a log does.
        if code and not (code == 1 and "changed as we read it" in said.text()):
            kind = NotFoundError if "No such file" in said.text() else PreconditionError
            raise kind(f"the copy failed in the machine: {said.text().strip()}")

    def _pack(self, source: Path, name: str, archive: IO[bytes]) -> pb.CopyInResponse:
        packed, entries = pb.CopyInResponse(), itertools.count(1)

        def admit(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
            if entry.isdev() or source / os.path.relpath(entry.name, name) == self.data_folder:
                return None
            if not entry.isdir():
                packed.files += 1
            packed.bytes += entry.size
            _check_limits(next(entries), packed.bytes)
            return entry

        with tarfile.open(fileobj=archive, mode="w") as tar:
            # The folder that it goes to keeps its own mode.
            for one in sorted(source.iterdir()) if name == "." else [source]:
                tar.add(one, one.name if name == "." else name, filter=admit)
        return packed

    def _unpack(self, archive: IO[bytes], target: Path, overwrite: bool) -> pb.CopyOutResponse:
        """All is checked before anything is written."""
        copied, planned = pb.CopyOutResponse(), {}
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            entries = list(itertools.islice(tar, MAX_ENTRIES + 1))
            marks = (one.name for one in entries if posixpath.basename(one.name) == "pyvenv.cfg")
            is_closed = partial(self._is_closed, {self._inside(target / n).parent for n in marks})
            for entry in entries:
                _check_limits(len(entries), copied.bytes)
                named = Path(os.path.normpath(target / entry.name))
                place = self._inside(named)
                shown = ascii(str(PurePosixPath(entry.name)))[1:-1]
                content = tar.getmember(entry.linkname) if entry.islnk() else entry
                if is_closed(place) or not (content.isfile() or entry.isdir()):
                    is_top = place.parent == target or not is_closed(place.parent)
                    if is_top and len(copied.left_out) < _NAMED:
                        copied.left_out.append(shown)
                    continue
                _require_room(named, shown, entry, overwrite)
                planned[place] = content
                if content.isfile():
                    copied.files += 1
                copied.bytes += content.size
            _check_limits(0, copied.bytes)
            for place, entry in planned.items():
                _write(place, tar.extractfile(entry), entry.mode)
        return copied

    def _is_closed(self, new_environments: set[Path], place: Path) -> bool:
        """Whether it is in git's folder or an environment, whose files run outside any sandbox."""
        depth = len(place.relative_to(self.workspace).parts)
        return any(
            one.name.lower() in (".git", "node_modules")
            or one in new_environments
            or (one / "pyvenv.cfg").exists()
            for one in (place, *place.parents)[:depth]
        )

    def _inside(self, path: Path, field: str = "") -> Path:
        real = Path(os.path.realpath(path))
        in_data = real.is_relative_to(self.data_folder)
        if not real.is_relative_to(self.workspace):
            raise PermissionDeniedError(f"{str(path)!r} is outside the workspace", field=field)
        if in_data and not self.workspace.parent.is_relative_to(self.data_folder):
            raise PermissionDeniedError(f"{str(path)!r} is Ferrum's own data", field=field)
        return real


def _require_room(place: Path, shown: str, entry: tarfile.TarInfo, overwrite: bool) -> None:
    if not os.path.lexists(place) or (entry.isdir() and place.is_dir()):
        return
    if entry.isdir() or place.is_symlink() or not place.is_file():
        raise PreconditionError(f"{shown} is another kind of file here, so nothing was copied")
    if not overwrite:
        raise PreconditionError(
            f"{shown} exists, so nothing was copied; set `overwrite` to replace it"
        )


def _write(place: Path, content: IO[bytes] | None, mode: int) -> None:
    """A file is replaced whole or not at all. Without content it is a folder."""
    (place.parent if content else place).mkdir(parents=True, exist_ok=True)
    if content:
        draft = place.with_name(f".ferrum-{secrets.token_hex(6)}")
        try:
            # What was private, here or in the machine, stays so.
            is_shared = mode & 0o044 and (not place.exists() or place.stat().st_mode & 0o044)
            usual = 0o777 if mode & 0o100 else 0o666
            draft.touch(usual if is_shared else usual & 0o700, exist_ok=False)
            with draft.open("wb") as file:
                shutil.copyfileobj(content, file)
            draft.replace(place)
        finally:
            draft.unlink(missing_ok=True)


async def _on_disk(work: Callable[[], T]) -> T:
    try:
        return await in_thread(work)
    except (OSError, KeyError, tarfile.TarError, RecursionError) as error:
        raise PreconditionError(f"the copy failed: {error}") from error


def _operand(path: str) -> str:
    """So that no program takes it for an option."""
    return posixpath.join(".", from_home(path))


def _check_limits(entries: int, size: int) -> None:
    if entries > MAX_ENTRIES or size > MAX_BYTES:
        raise LimitExceededError(
            f"one copy takes at most {MAX_ENTRIES:,} files and {MAX_BYTES >> 30} GiB; "
            "copy it in parts"
        )
