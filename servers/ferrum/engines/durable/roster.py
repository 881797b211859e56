"""The processes that take work from the queues, and which of them are alive."""

import math
import os
import secrets
import time
from dataclasses import dataclass

import filelock
from sqlalchemy import Column, Connection, Double, Integer, MetaData, Table, Text, select

from ferrum.client import FerrumError
from ferrum.core.database import Database, Transaction
from ferrum.core.nodes import node_name
from ferrum.core.settings import Settings

WORKER, SERVER, DAEMON = "worker", "server", "daemon"
"""A server is the daemon of a `ferrum serve`. A plain daemon does only its own node's work."""


def _members(connection: Connection) -> None:
    Table(
        "members",
        MetaData(),
        Column("id", Text, primary_key=True),
        Column("node", Text, nullable=False),
        Column("role", Text, nullable=False),
        Column("pid", Integer, nullable=False),
        Column("heard_at", Double, nullable=False),
    ).create(connection)


MIGRATIONS = (_members,)


@dataclass(frozen=True)
class Member:
    id: str
    node: str
    role: str
    pid: int


class Roster:
    """Within a node a lock file shows who lives. Between nodes, only a heartbeat can."""

    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "roster", MIGRATIONS)
        self._locks, self._silence = settings.folder("members"), settings.silence_seconds
        self.id, self.node = secrets.token_hex(8), node_name(settings)
        self._lock = filelock.FileLock(self._locks / self.id, thread_local=False)
        self._last_beat = time.monotonic()
        self._cut_off_at = -math.inf

    async def beat(self, role: str) -> list[Member]:
        """Say that this process lives, strike off those that don't, and list the rest."""
        if not self._lock.is_locked:
            self._lock.acquire()
        try:
            return await self._database.write(lambda transaction: self._beat(transaction, role))
        except FerrumError:
            self._cut_off_at = time.monotonic()
            raise

    async def living(self) -> list[Member]:
        return await self._database.read(self._living)

    async def aclose(self) -> None:
        def write(transaction: Transaction) -> None:
            transaction.sql.execute(transaction.tables["members"].delete().filter_by(id=self.id))

        try:
            if self._lock.is_locked:
                self._lock.release()
                await self._database.write(write)
                (self._locks / self.id).unlink(missing_ok=True)
        finally:
            self._database.close()

    def _beat(self, transaction: Transaction, role: str) -> list[Member]:
        now, members = time.monotonic(), transaction.tables["members"]
        if now - self._last_beat > self._silence / 2:
            self._cut_off_at = now
        self._last_beat = now
        news = {"role": role, "heard_at": transaction.backend.clock()}
        own = transaction.backend.insert(members).values(
            id=self.id, node=self.node, pid=os.getpid(), **news
        )
        transaction.sql.execute(own.on_conflict_do_update(index_elements=["id"], set_=news))
        living = self._living(transaction)
        dead = members.delete().where(members.c.id.not_in([member.id for member in living]))
        for id in transaction.sql.scalars(dead.returning(members.c.id)):
            (self._locks / id).unlink(missing_ok=True)
        return living

    def _living(self, transaction: Transaction) -> list[Member]:
        columns = transaction.tables["members"].c
        silent_for = transaction.backend.clock() - columns.heard_at
        query = select(columns.id, columns.node, columns.role, columns.pid, silent_for)
        # What has kept this process from the database may have kept the others from it too.
        in_doubt = time.monotonic() - self._cut_off_at < self._silence
        return [
            Member(id, *rest)
            for id, *rest, seconds in transaction.sql.execute(query.order_by(columns.id))
            if self._lives(id, has_spoken=in_doubt or seconds < self._silence)
        ]

    def _lives(self, id: str, *, has_spoken: bool) -> bool:
        if not (file := self._locks / id).exists():
            return has_spoken
        try:
            with filelock.FileLock(file, blocking=False):
                return False
        except filelock.Timeout:
            return True
