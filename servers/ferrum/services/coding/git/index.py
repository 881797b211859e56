"""Work on a copy of git's index, so that the real one changes only at the end, or never."""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ferrum.client.errors import UnavailableError
from ferrum.engines.git import Git

LOCK_WAIT_SECONDS = 15.0


@contextmanager
def copied_index(git: Git) -> Iterator[Path]:
    """A copy that is thrown away."""
    with tempfile.TemporaryDirectory(prefix="ferrum-index-") as folder:
        copy = Path(folder, "index")
        # Git compares the index's own time with its files' to see which entries it can't trust.
        with suppress(FileNotFoundError):
            shutil.copy2(git.git_dir / "index", copy)
        yield copy


@dataclass
class LockedIndex:
    """A copy to work on while nobody else can change the index."""

    copy: Path
    keep: bool = False
    """Whether the copy becomes the index in the end."""


@asynccontextmanager
async def locked_index(git: Git) -> AsyncIterator[LockedIndex]:
    """Hold git's own lock on the index."""
    lock = git.git_dir / "index.lock"
    await _acquire(lock)
    with ExitStack() as release:
        release.callback(lock.unlink)
        with copied_index(git) as copy:
            index = LockedIndex(copy)
            try:
                yield index
            finally:
                if index.keep:
                    shutil.copy2(copy, lock)
                    os.replace(lock, git.git_dir / "index")
                    release.pop_all()


async def _acquire(lock: Path) -> None:
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            return lock.touch(exist_ok=False)
        await asyncio.sleep(0.02)
    raise UnavailableError(f"another git command holds {lock}; if none is running, remove the file")
