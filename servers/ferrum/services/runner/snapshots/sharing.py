"""Copies of snapshots in the database, from which any node can replay a job.

A folder's listing is there only while all that it leads to is, so what a folder holds is looked at
only if the folder is new.
"""

import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Double,
    LargeBinary,
    MetaData,
    Table,
    Text,
    select,
)

from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.services.runner.snapshots.database import read_object
from ferrum.services.runner.snapshots.objects import Snapshot, checked, decode
from ferrum.services.runner.snapshots.restoring import restore

_BATCH_KEYS = 500
_BATCH_BYTES = 8 * 1024**2
_GRACE_SECONDS = 600
"""For a copy to be finished, and for its job's record to be stored."""


def _snapshots(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "objects",
        schema,
        Column("key", LargeBinary, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
    Table(
        "snapshots",
        schema,
        Column("digest", Text, primary_key=True),
        Column("top", LargeBinary, nullable=False),
        Column("left_out", Text, nullable=False),
        Column("whole", Boolean, nullable=False),
        Column("begun_at", Double, nullable=False),
    )
    schema.create_all(connection)


MIGRATIONS = (_snapshots,)


class Shared:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "snapshots", MIGRATIONS)

    def add(self, local: sqlite3.Connection, digest: str, top: bytes, left_out: str) -> None:
        def begin(transaction: Transaction) -> bool:
            snapshots, again = transaction.tables["snapshots"], {"begun_at": time.time()}
            row = {"digest": digest, "top": top, "left_out": left_out, "whole": False, **again}
            insert = transaction.backend.insert(snapshots).values(row)
            upsert = insert.on_conflict_do_update(index_elements=["digest"], set_=again)
            return bool(transaction.sql.scalar(upsert.returning(snapshots.c.whole)))

        def finish(transaction: Transaction) -> None:
            update = transaction.tables["snapshots"].update().filter_by(digest=digest)
            transaction.sql.execute(update.values(top=top, whole=True))

        if not self._database.write_blocking(begin):
            for batch in _batches(local, self._lacking(local, top)):
                self._database.write_blocking(partial(_put, batch))
            self._database.write_blocking(finish)

    def restore(self, digest: str, into: Path) -> Snapshot | None:
        def read(transaction: Transaction) -> Snapshot | None:
            query = select(transaction.tables["snapshots"]).filter_by(digest=digest, whole=True)
            if row := transaction.sql.execute(query).first():
                return restore(partial(_read, transaction), digest, row.top, row.left_out, into)
            return None

        return self._database.read_blocking(read)

    def collect(self, kept: Collection[str], newest_first: Sequence[str], cap: int) -> None:
        self._database.write_blocking(partial(_collect, kept, newest_first, cap))

    def close(self) -> None:
        self._database.close()

    def _lacking(self, local: sqlite3.Connection, top: bytes) -> list[bytes]:
        """Each after all that it leads to."""
        files: set[bytes] = set()
        levels = [self._absent({top})]
        while levels[-1]:
            entries = [entry for key in levels[-1] for entry in decode(read_object(local, key))]
            files.update(entry.key for entry in entries if not entry.is_folder)
            levels.append(self._absent({entry.key for entry in entries if entry.is_folder}))
        folders = (key for level in reversed(levels) for key in level)
        return list(dict.fromkeys([*self._absent(files), *folders]))

    def _absent(self, keys: set[bytes]) -> set[bytes]:
        def read(transaction: Transaction) -> set[bytes]:
            key = transaction.tables["objects"].c.key
            queries = (select(key).where(key.in_(some)) for some in _chunks(list(keys)))
            return keys.difference(*(transaction.sql.scalars(query) for query in queries))

        return self._database.read_blocking(read) if keys else keys


def _chunks(keys: list[bytes]) -> Iterator[list[bytes]]:
    return (keys[at : at + _BATCH_KEYS] for at in range(0, len(keys), _BATCH_KEYS))


def _batches(local: sqlite3.Connection, keys: list[bytes]) -> Iterator[list[dict[str, bytes]]]:
    batch, size = [], 0
    for key in keys:
        batch.append({"key": key, "content": (content := read_object(local, key))})
        if (size := size + len(content)) > _BATCH_BYTES or key == keys[-1]:
            yield batch
            batch, size = [], 0


def _put(rows: list[dict[str, bytes]], transaction: Transaction) -> None:
    insert = transaction.backend.insert(transaction.tables["objects"])
    transaction.sql.execute(insert.on_conflict_do_nothing(), rows)


def _read(transaction: Transaction, key: bytes) -> bytes:
    query = select(transaction.tables["objects"].c.content).filter_by(key=key)
    return checked(key, transaction.sql.scalar(query))


def _collect(
    kept: Collection[str], newest_first: Sequence[str], cap: int, transaction: Transaction
) -> None:
    snapshots, objects = transaction.tables["snapshots"], transaction.tables["objects"]
    rows = transaction.sql.execute(select(snapshots)).all()
    recent = [row for row in rows if row.begun_at > time.time() - _GRACE_SECONDS]
    if not all(row.whole for row in recent):
        return  # that copy relies on objects which nothing leads to yet
    tops = {row.digest: row.top for row in rows if row.whole}
    needed = dict.fromkeys([*kept, *{row.digest for row in recent}.difference(newest_first)])
    sizes: dict[bytes, int] = {}
    for digest in filter(tops.__contains__, dict.fromkeys([*needed, *newest_first])):
        more = _reach(transaction, tops[digest], sizes)
        if digest not in needed and sum(more.values()) > cap:
            break
        cap -= sum(more.values())
        sizes |= more
    for digest in (row.digest for row in rows if tops.get(row.digest) not in sizes):
        transaction.sql.execute(snapshots.delete().filter_by(digest=digest))
    unused = set(transaction.sql.scalars(select(objects.c.key))) - sizes.keys()
    for some in _chunks(list(unused)):
        transaction.sql.execute(objects.delete().where(objects.c.key.in_(some)))


def _reach(transaction: Transaction, top: bytes, known: Collection[bytes]) -> dict[bytes, int]:
    """The sizes of the objects that a folder leads to, but for the known ones."""
    sizes: dict[bytes, int] = {}
    folders = [top]
    while folders:
        if (key := folders.pop()) not in known and key not in sizes:
            sizes[key] = len(listing := _read(transaction, key))
            for entry in decode(listing):
                if entry.is_folder:
                    folders.append(entry.key)
                elif entry.key not in known:
                    sizes[entry.key] = entry.size
    return sizes
