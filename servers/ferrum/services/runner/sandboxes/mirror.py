"""Toolchain folders for a tree that isn't where they expect it, made without mounting anything.

A mirror is a folder of links into the real one. Only what names the project's path is made anew,
to name the tree under test: an editable install's files, a script's first line, a workspace link.
"""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

_MAX_REWRITTEN_BYTES = 256 * 1024
_OPENED = ("bin", "lib", "lib64", "lib*/py*", "lib*/py*/site-packages", ".bin", "@*")
_REWRITTEN = ("pyvenv.cfg", "bin/*", "*.pth", "*.egg-link", "*/site-packages/_*.py", ".bin/*")
# Tools write to these, which they can if they make them afresh.
_DROPPED = (".cache", ".vite*", "*/site-packages/__pycache__")


class Mirror:
    def __init__(self, moves: dict[Path, Path]) -> None:
        """`moves` gives the new place of each folder whose path must be replaced."""
        self._moves = {os.fsencode(old): os.fsencode(new) for old, new in moves.items()}
        longest_first = sorted(self._moves, key=len, reverse=True)
        paths = b"|".join(map(re.escape, longest_first))
        self._paths = re.compile(rb"(?<![\w./-])(?:" + paths + rb""")(?=[/'"\r\n]|$)""")

    def reflect(self, folder: Path, mirror: Path, inside: str = "") -> None:
        mirror.mkdir()
        with os.scandir(folder) as entries:
            for entry in entries:
                path, image = inside + entry.name, mirror / entry.name
                if _is_one_of(_DROPPED, path):
                    continue
                if entry.is_symlink():
                    target = os.path.normpath(folder / os.readlink(entry))
                    os.symlink(self._moved(os.fsencode(target)), image)
                elif entry.is_dir() and _is_opened(path):
                    self.reflect(Path(entry), image, path + "/")
                elif (content := self._rewritten(entry, path)) is not None:
                    image.write_bytes(content)
                    image.chmod(entry.stat().st_mode & 0o777)
                else:
                    os.symlink(entry.path, image)

    def _rewritten(self, entry: os.DirEntry[str], path: str) -> bytes | None:
        if not entry.is_file() or not _is_one_of(_REWRITTEN, path):
            return None
        if entry.stat().st_size > _MAX_REWRITTEN_BYTES:
            return None
        content = Path(entry).read_bytes()
        return None if b"\0" in content else self._moved(content)

    def _moved(self, text: bytes) -> bytes:
        return self._paths.sub(lambda found: self._moves[found[0]], text)


def _is_opened(path: str) -> bool:
    alike = [pattern for pattern in _OPENED if pattern.count("/") == path.count("/")]
    return _is_one_of(tuple(alike), path)


def _is_one_of(patterns: tuple[str, ...], path: str) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns)
