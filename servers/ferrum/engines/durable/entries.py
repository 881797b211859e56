"""DBOS's own table, for what its API can't do: move waiting work, unless it has just been taken."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, column, select, table

from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings

WAITING, TAKEN = ("ENQUEUED", "DELAYED"), "PENDING"

_ENTRIES = table(
    "workflow_status", *map(column, ("workflow_uuid", "status", "queue_name", "executor_id"))
)


class Entry(NamedTuple):
    status: str
    queue: str
    taker: str


class Entries:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "durable", ())

    async def all(self) -> dict[str, Entry]:
        def read(transaction: Transaction) -> dict[str, Entry]:
            return {key: Entry(*rest) for key, *rest in transaction.sql.execute(select(_ENTRIES))}

        return await self._database.read(read)

    async def move(self, queues: Mapping[str, str]) -> None:
        """The entry of each key to its queue."""
        columns = _ENTRIES.c
        waits = (columns.status == WAITING[0]) | (columns.status == WAITING[1])
        update = _ENTRIES.update().where(columns.workflow_uuid == bindparam("key"), waits)
        if rows := [{"key": key, "queue_name": queue} for key, queue in queues.items()]:
            await self._database.write(lambda transaction: transaction.sql.execute(update, rows))

    def close(self) -> None:
        self._database.close()
