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
def copied_index(original: Path) -> Iterator[Path]:
    """A copy that is thrown away."""
    with tempfile.TemporaryDirectory(prefix="ferrum-index-") as folder:
        copy = Path(folder, "index")
        # Git compares the index's own time with its files' to see which entries it can't trust.
        with suppress(FileNotFoundError):
            shutil.copy2(original, copy)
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
        with copied_index(git.git_dir / "index") as copy:
            index = LockedIndex(copy)
            try:
                yield index
            finally:
                if index.keep:
                    shutil.copy2(copy, lock)
                    os.replace(lock, git.git_dir / "index")
                    release.pop_all()


async def set_entries(git: Git, index: Path, entries: list[tuple[str, str, str]]) -> None:
    """Give paths a mode and an object each; the mode 000000 removes one. No file is read."""
    lines = os.fsencode("".join(f"{mode} {id}\t{path}\0" for mode, id, path in entries))
    await git.run(
        "update-index", "--no-split-index", "-z", "--index-info", stdin=lines, index=index
    )


async def empty_object(git: Git, kind: str) -> str:
    """The id of the empty blob or tree, which depends on the repository's hash function."""
    return await git.text("hash-object", "-t", kind, "--stdin")


async def _acquire(lock: Path) -> None:
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            return lock.touch(exist_ok=False)
        await asyncio.sleep(0.02)
    raise UnavailableError(f"another git command holds {lock}; if none is running, remove the file")
