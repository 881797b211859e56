"""How the processes of one data folder see and cancel each other's running jobs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock


class Presence:
    """A running job's process holds a lock on a file named for it."""

    def __init__(self, folder: Path, job_id: str) -> None:
        self._lock = folder / job_id
        self._cancellation = folder / f"{job_id}.cancel"

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with filelock.FileLock(self._lock, thread_local=False):
                yield
        finally:
            self._forget()

    def is_held(self) -> bool:
        try:
            with filelock.FileLock(self._lock, blocking=False):
                self._forget()
        except filelock.Timeout:
            return True
        return False

    def ask_to_cancel(self) -> None:
        self._cancellation.touch()

    @property
    def cancellation_asked(self) -> bool:
        return self._cancellation.exists()

    def _forget(self) -> None:
        self._lock.unlink(missing_ok=True)
        self._cancellation.unlink(missing_ok=True)
