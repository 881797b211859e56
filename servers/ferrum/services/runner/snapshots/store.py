"""The snapshot store. Every call blocks, and any number of threads and processes may share it."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from ferrum.client.errors import LimitExceededError, NotFoundError
from ferrum.core.settings import Settings
from ferrum.services.runner.snapshots import cache
from ferrum.services.runner.snapshots.collecting import Collected, collect
from ferrum.services.runner.snapshots.database import DamagedStoreError, Database, read_object
from ferrum.services.runner.snapshots.objects import DamageError, Snapshot
from ferrum.services.runner.snapshots.restoring import restore
from ferrum.services.runner.snapshots.scanning import Scan
from ferrum.services.runner.snapshots.sharing import Shared
from ferrum.services.runner.snapshots.taking import Take

# A tree that was slow to refuse is refused unseen for a while.
_SLOW_SECONDS = 0.25
_REFUSAL_SECONDS = 60


class Snapshots:
    """Each method raises PreconditionError if the disk is full or the store can't be opened."""

    def __init__(self, folder: Path, shared: Shared | None = None) -> None:
        self._database, self._shared = Database(folder), shared
        self._refused: dict[Path, tuple[float, str]] = {}

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """SQLite has shared snapshots only if they came with a backup of PostgreSQL."""
        is_shared = settings.database_url or (settings.home / "db/snapshots.sqlite3").exists()
        return cls(settings.home / "snapshots", Shared(settings) if is_shared else None)

    def take(
        self,
        tree: Path,
        leaves_out: Callable[[str], bool],
        cancelled: threading.Event | None = None,
    ) -> Snapshot:
        """Store the tree as it is now. Raises LimitExceededError; UnavailableError if cancelled."""
        started, spent = time.monotonic(), time.thread_time()
        until, reason = self._refused.get(tree, (0, ""))
        if started < until:
            raise LimitExceededError(reason)
        try:
            return self._take(tree, leaves_out, cancelled)
        except DamageError as damage:
            self._discard(damage.key)
            return self.take(tree, leaves_out, cancelled)
        except LimitExceededError as error:
            if time.thread_time() - spent > _SLOW_SECONDS:
                self._refused[tree] = time.monotonic() + _REFUSAL_SECONDS, str(error)
            raise

    def restore(self, digest: str, into: Path) -> Snapshot:
        """Write a snapshot into an empty folder. Raises NotFoundError, maybe with part written."""
        try:
            with self._database.open() as connection:
                query = "SELECT top, left_out FROM snapshots WHERE digest = ?"
                row = connection.execute(query, [digest]).fetchone()
                read = partial(read_object, connection)
                snapshot = restore(read, digest, row[0], row[1], into) if row else None
            if snapshot is None and self._shared:
                snapshot = self._shared.restore(digest, into)
        except DamageError as damage:
            self._discard(damage.key)
            raise NotFoundError(f"the snapshot {digest} is damaged") from None
        except DamagedStoreError as error:
            raise NotFoundError(str(error)) from error
        if snapshot is None:
            raise NotFoundError(f"the snapshot {digest} is no longer kept")
        return snapshot

    def share(self, digest: str | None = None) -> None:
        """Let other nodes restore that snapshot, or all. One that is damaged is passed over."""
        if not self._shared:
            return
        query = "SELECT digest, top, left_out FROM snapshots"
        if digest:
            query += " WHERE digest = :digest"
        with self._database.open() as connection:
            for row in connection.execute(query, {"digest": digest}).fetchall():
                with suppress(DamageError):
                    self._shared.add(connection, *row)

    def size(self) -> int:
        """Bytes on disk."""
        return self._database.size()

    def collect(self, kept: Iterable[str], newest_first: Iterable[str], cap: int) -> Collected:
        """Keep all of `kept`, then as many of `newest_first` as fit under `cap` bytes.

        A snapshot taken in the last hour that no collection has been told of stays too, since its
        job may still be running. This waits for the takes in progress, and new ones wait for it.
        """
        kept, newest_first = list(kept), list(newest_first)
        if self._shared:
            with suppress(DamageError):
                self._shared.collect(kept, newest_first, cap)
        if not self.size():
            return Collected(set(newest_first), 0)
        with self._database.open(alone=True) as connection:
            return collect(connection, self.size, kept, newest_first, cap)

    def close(self) -> None:
        self._database.close()
        if self._shared:
            self._shared.close()

    def _take(
        self, tree: Path, leaves_out: Callable[[str], bool], cancelled: threading.Event | None
    ) -> Snapshot:
        tree = tree.absolute()
        try:
            handle = os.open(tree, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise NotFoundError(f"{tree} can't be read for a snapshot: {error.strerror}") from error
        try:
            with self._database.open() as connection:
                if not (known := cache.recall(connection, os.fsencode(tree))):
                    cache.forget_missing_trees(connection)
                return Take(connection, Scan(tree, handle, leaves_out, known, cancelled)).snapshot()
        finally:
            os.close(handle)

    def _discard(self, key: bytes) -> None:
        """Remove a damaged object, so that the next take of its content stores it afresh."""
        with self._database.open(alone=True) as connection, connection:
            try:
                read_object(connection, key)  # which someone else may have repaired by now
            except DamageError:
                connection.execute("DELETE FROM objects WHERE key = ?", [key])
                connection.execute("DELETE FROM folders")
