"""Which paths a repository tracks, read from its index so that no program runs."""

import os
import re
import stat
import struct
from bisect import bisect_left
from functools import cached_property, lru_cache
from pathlib import Path

from ferrum.services.runner.stamps import stamp

_MAX_INDEX_BYTES = 256 * 1024**2
_STATUS_BYTES = 40
_EXTENDED, _LENGTH = 0x4000, 0xFFF


class Tracked:
    """The index of the repository at `top`. One that can't be read tracks nothing."""

    def __init__(self, top: Path) -> None:
        self._top = top

    def holds(self, path: str) -> bool:
        """Whether the absolute `path` is tracked, or is a folder with something tracked in it."""
        paths, wanted = self._paths, os.fsencode(path.removeprefix(os.path.join(self._top, "")))
        at, below = bisect_left(paths, wanted), bisect_left(paths, wanted + b"/")
        return paths[at : at + 1] == [wanted] or (
            below < len(paths) and paths[below].startswith(wanted + b"/")
        )

    @cached_property
    def _paths(self) -> list[bytes]:
        git = self._top / ".git"
        try:
            if git.is_file():
                git = self._top / os.fsdecode(_read(git).strip().removeprefix(b"gitdir: "))
            return _paths_in(git / "index", stamp((git / "index").stat()))
        except (OSError, ValueError):
            return []


@lru_cache(maxsize=8)
def _paths_in(index: Path, _stamp: int) -> list[bytes]:
    content = _read(index)
    # The index doesn't say whether its hashes are SHA-1 or SHA-256, but only one of them parses.
    for hash_bytes in (20, 32):
        try:
            paths, rest = _parse(content, hash_bytes)
            if split := re.match(rb"link.{4}(.{%d})" % hash_bytes, rest, re.DOTALL):
                shared = index.with_name(f"sharedindex.{split[1].hex()}")
                paths += _parse(_read(shared), hash_bytes)[0] if any(split[1]) else []
        except (ValueError, IndexError, struct.error):
            continue
        return sorted(paths)
    return []


def _parse(content: bytes, hash_bytes: int) -> tuple[list[bytes], bytes]:
    """The paths, and the extensions that follow them. See gitformat-index(5)."""
    magic, version, count = struct.unpack_from(">4sII", content)
    if magic != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    paths, path, start = [], b"", 12
    for _ in range(count):
        at = start + _STATUS_BYTES + hash_bytes
        flags = content[at] << 8 | content[at + 1]
        at += 4 if flags & _EXTENDED else 2
        if version == 4:
            dropped, at = _number(content, at)
            end = content.index(0, at)
            path, start = path[: len(path) - dropped] + content[at:end], end + 1
        else:
            end = content.index(0, at)
            path, start = content[at:end], start + (end - start + 8 & ~7)
        if min(len(path), _LENGTH) != flags & _LENGTH or len(path) > 2 * _LENGTH:
            raise ValueError("not an entry")
        paths.append(path)
    return paths, content[start:]


def _number(content: bytes, start: int) -> tuple[int, int]:
    number = -1
    for at in range(start, start + 4):
        number = (number + 1) << 7 | content[at] & 0x7F
        if content[at] < 0x80:
            return number, at + 1
    raise ValueError("not a length")


def _read(file: Path) -> bytes:
    found = file.stat()
    if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_INDEX_BYTES:
        raise ValueError("not one of git's files")
    return file.read_bytes()
