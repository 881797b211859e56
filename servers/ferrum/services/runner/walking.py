"""Looking through a tree without following its links."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

Entries = dict[str, os.stat_result]
"""Files, links and folders by their path in the tree, each folder before what it holds."""


def walk(
    top: Path, leaves_out: Callable[[str], bool], start: str = "", unlock: bool = False
) -> Iterator[tuple[str, os.stat_result]]:
    """Everything under `top`. `unlock` opens folders that a job closed."""
    pending = [start]
    while pending:
        folder = pending.pop()
        place, prefix = os.path.join(top, folder), os.path.join(folder, "")
        try:
            if unlock:
                os.chmod(place, 0o700)
            with opened(place) as handle:
                found = statuses(wanted(sorted(os.listdir(handle)), prefix, leaves_out), handle)
        except OSError:
            continue
        for name, status in found.items():
            yield prefix + name, status
            if stat.S_ISDIR(status.st_mode):
                pending.append(prefix + name)


@contextmanager
def opened(path: str | Path, top: int | None = None, inode: int | None = None) -> Iterator[int]:
    """An open folder. With `inode`, the very one that was listed, not one that a link leads to."""
    handle = os.open(path or ".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=top)
    try:
        if inode is not None and os.fstat(handle).st_ino != inode:
            raise FileNotFoundError(f"{path} was replaced")
        yield handle
    finally:
        os.close(handle)


def wanted(names: Iterable[str], prefix: str, leaves_out: Callable[[str], bool]) -> list[str]:
    return [name for name in names if not leaves_out(prefix + name)]


def statuses(names: Iterable[str], folder: int) -> Entries:
    """The status of each name in an open folder, less those that have vanished."""
    found = {}
    for name in names:
        try:  # noqa: SIM105 - `suppress` would add a quarter to the time
            found[name] = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            pass
    return found


def signature(found: os.stat_result) -> tuple[int, ...]:
    """What differs once a file has been written to or replaced. All folders are alike."""
    if stat.S_ISDIR(found.st_mode):
        return ()
    return (found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def is_ordinary(found: os.stat_result) -> bool:
    return stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
