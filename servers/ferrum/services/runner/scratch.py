"""Each job's private folder, removed when the job ends or, if its process died, by a later job."""

import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ferrum.client.errors import PreconditionError
from ferrum.core.trees import remove_tree

IDLE_PREFIX = "idle-"
"""Begins the name of a folder in the root that is kept between jobs."""


def scratch_root() -> Path:
    """The folder of all this user's jobs.

    It isn't in the data folder, because tools search a tree's parents for settings and modules,
    and because a socket's path must be short.
    """
    root = Path(os.path.realpath(tempfile.gettempdir()), f"ferrum-{os.geteuid()}-jobs")
    root.mkdir(mode=0o700, exist_ok=True)
    found = root.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PreconditionError(f"{root} is not a private folder of yours; remove it or set TMPDIR")
    return root


@contextmanager
def scratch_folder() -> Iterator[Path]:
    root = scratch_root()
    _sweep(root)
    folder = Path(tempfile.mkdtemp(prefix="", dir=root))
    with locked(folder, fcntl.LOCK_EX):
        try:
            (folder / "home").mkdir()
            yield folder
        finally:
            remove_tree(folder)


@contextmanager
def empty_tree() -> Iterator[Path]:
    """A folder to stand in for a workspace."""
    with scratch_folder() as folder:
        (tree := folder / "tree").mkdir()
        yield tree


def _sweep(root: Path) -> None:
    for folder in root.iterdir():
        with suppress(OSError):
            # An empty folder may be one whose maker is about to lock it.
            if not folder.name.startswith(IDLE_PREFIX) and any(folder.iterdir()):
                with locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    remove_tree(folder)


@contextmanager
def locked(folder: Path, how: int) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, how)
        yield
    finally:
        os.close(handle)
