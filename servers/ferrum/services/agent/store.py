"""Runs, and the outcomes of their tasks."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.message import Message
from sqlalchemy import bindparam, select

from ferrum.api.agent.v1.agent_pb2 import Run, Task
from ferrum.client import CallContext, from_json, to_json
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.services.agent.migrations import MIGRATIONS

M = TypeVar("M", bound=Message)


@dataclass(frozen=True)
class Owner:
    """Who started a run, and where."""

    principal: str
    repository: str
    folder_uri: str

    def admits(self, context: CallContext) -> bool:
        roots = tuple(root.as_uri().rstrip("/") + "/" for root in context.roots)
        return context.principal == self.principal and f"{self.folder_uri}/".startswith(roots)


class RunStore:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "agent", MIGRATIONS)

    async def add(self, run: Run, owner: Owner, fingerprints: Sequence[str]) -> None:
        row, task_rows = _rows(run)

        def insert(transaction: Transaction) -> None:
            runs, tasks = transaction.tables["runs"], transaction.tables["tasks"]
            now = time.time_ns() // 1000
            transaction.sql.execute(runs.insert(), row | vars(owner) | {"started_at_us": now})
            transaction.sql.execute(
                tasks.insert().values(run_id=run.id),
                [
                    task | {"position": position, "fingerprint": fingerprints[position]}
                    for position, task in enumerate(task_rows)
                ],
            )

        await self._database.write(insert)

    async def save(self, run: Run) -> None:
        row, task_rows = _rows(run)

        def update(transaction: Transaction) -> None:
            runs, tasks = transaction.tables["runs"], transaction.tables["tasks"]
            # A save whose caller was cancelled can still arrive, after the one that ends the run.
            still_running = runs.update().filter_by(id=run.id, status="running")
            if transaction.sql.execute(still_running, row).rowcount:
                transaction.sql.execute(
                    tasks.update().filter_by(run_id=run.id, id=bindparam("task_id")),
                    [task | {"task_id": task["id"]} for task in task_rows],
                )

        await self._database.write(update)

    async def get(self, id: str) -> tuple[Run, Owner] | None:
        def read(transaction: Transaction) -> tuple[Run, Owner] | None:
            runs, tasks = transaction.tables["runs"], transaction.tables["tasks"]
            row = transaction.sql.execute(select(runs).filter_by(id=id)).mappings().first()
            if row is None:
                return None
            query = select(tasks).filter_by(run_id=id).order_by(tasks.c.position)
            run = _message(row, Run)
            run.tasks.extend(_message(t, Task) for t in transaction.sql.execute(query).mappings())
            return run, Owner(row["principal"], row["repository"], row["folder_uri"])

        return await self._database.read(read)

    async def verified(self, repository: str, fingerprint: str) -> list[Task]:
        """The work on a task that was verified in a repository, the latest first."""

        def read(transaction: Transaction) -> list[Task]:
            runs, tasks = transaction.tables["runs"], transaction.tables["tasks"]
            query = select(tasks).filter_by(fingerprint=fingerprint, status="verified").join(runs)
            query = query.where(tasks.c.branch != "")
            query = query.where(runs.c.repository == repository).order_by(
                runs.c.started_at_us.desc()
            )
            return [_message(row, Task) for row in transaction.sql.execute(query).mappings()]

        return await self._database.read(read)

    def close(self) -> None:
        self._database.close()


def _rows(run: Run) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    row = to_json(run)
    del row["activity"]
    # A test's output can hold the one character that PostgreSQL's text can't.
    return row, [task | {"reason": task["reason"].replace("\0", "")} for task in row.pop("tasks")]


def _message(row: Mapping[Any, Any], kind: type[M]) -> M:
    return from_json({k: v for k, v in row.items() if k in kind.DESCRIPTOR.fields_by_name}, kind)
