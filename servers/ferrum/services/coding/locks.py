"""Keeps the changes of one file in sequence, across threads and processes."""

import os
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ferrum.client.errors import UnavailableError
from ferrum.services.coding.paths import Place

WAIT_SECONDS = 30.0
# Paths share a fixed number of lock files, so none ever has to be removed.
_LOCK_FILES = 64


@contextmanager
def locked(folder: Path, places: Iterable[Place]) -> Iterator[None]:
    """Hold the locks of `places`, whose files are in `folder`."""
    by_number = {_number(place.path): place for place in places}
    with ExitStack() as held:
        # Taken in one order by everyone, they can't deadlock.
        for number in sorted(by_number):
            lock = FileLock(folder / f"{number}.lock", WAIT_SECONDS, poll_interval=0.005)
            try:
                held.enter_context(lock)
            except Timeout:
                raise UnavailableError(
                    f"another call has been changing {by_number[number].name} for "
                    f"{WAIT_SECONDS:g} seconds; try again"
                ) from None
        yield


def _number(path: Path) -> int:
    spelling = unicodedata.normalize("NFC", str(path)).casefold()
    return zlib.crc32(os.fsencode(spelling)) % _LOCK_FILES
