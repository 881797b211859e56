"""Machines, their snapshots and the action log. A change and its entry commit together."""

from dataclasses import fields, replace
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, func, select

from ferrum.client import LimitExceededError
from ferrum.core.database import Database, Transaction
from ferrum.core.paging import Page
from ferrum.core.settings import Settings
from ferrum.core.times import now
from ferrum.services.machines.machine import Entry, Machine, Snapshot, State
from ferrum.services.machines.migrations import MIGRATIONS

_LOG_SHOWN = 50
_QUOTA_SETTINGS = {"machines": "FERRUM_MAX_MACHINES", "snapshots": "FERRUM_MAX_MACHINE_SNAPSHOTS"}


class Store:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "machines", MIGRATIONS)
        self._quotas = {
            "machines": settings.max_machines,
            "snapshots": settings.max_machine_snapshots,
        }

    async def add(self, machine: Machine) -> bool:
        """With its creation begun. False if there is one with its id already."""

        def write(transaction: Transaction) -> bool:
            is_new = self._add(transaction, "machines", machine)
            if is_new:
                _open_entry(transaction, machine, "create", machine.owner)
            return is_new

        return await self._database.write(write)

    async def begin(
        self, machine: Machine, action: str, task: str, principal: str, note: str = ""
    ) -> Machine | None:
        """None if the machine has changed since it was read."""

        def write(transaction: Transaction) -> Machine | None:
            if changed := _compare_and_set(transaction, machine, task=task, used_at_us=now()):
                _close_entry(transaction, machine, f"{action} took over")
                _open_entry(transaction, machine, action, principal, note)
            return changed

        return await self._database.write(write)

    async def settle(self, machine: Machine, note: str = "", **values: Any) -> Machine | None:
        """End its task or, if it has none, record what was found. None as for `begin`."""

        def write(transaction: Transaction) -> Machine | None:
            if changed := _compare_and_set(transaction, machine, task="", **values):
                if not machine.task:
                    _open_entry(transaction, machine, "reconcile", "")
                _close_entry(transaction, changed, note)
            return changed

        return await self._database.write(write)

    async def touch(self, id: str) -> None:
        await self._update("machines", id, used_at_us=now())

    async def get(self, id: str) -> Machine:
        return (await self.machines(id=id))[0]

    async def machines(
        self, *, live: bool = False, page: Page | None = None, **equal: str
    ) -> list[Machine]:
        """Newest first."""

        def read(transaction: Transaction) -> list[Machine]:
            table = transaction.tables["machines"]
            query = select(table).filter_by(**equal)
            if live:
                query = query.where(table.c.state != State.DELETED)
            if page:
                query = page.of_numbered(query, table.c.number)
            else:
                query = query.order_by(table.c.number.desc())
            return list(map(_machine, transaction.sql.execute(query).mappings()))

        return await self._database.read(read)

    async def log(self, id: str) -> list[Entry]:
        def read(transaction: Transaction) -> list[Entry]:
            table = transaction.tables["actions"]
            query = select(*(table.c[one.name] for one in fields(Entry)))
            query = query.where(table.c.machine_id == id).order_by(table.c.number.desc())
            rows = transaction.sql.execute(query.limit(_LOG_SHOWN)).mappings()
            return [Entry(**row) for row in rows][::-1]

        return await self._database.read(read)

    async def forget_deleted(self, before_us: int) -> None:
        def write(transaction: Transaction) -> None:
            machines, actions = transaction.tables["machines"], transaction.tables["actions"]
            old = machines.c.state == State.DELETED, machines.c.used_at_us < before_us
            ids = select(machines.c.id).where(*old)
            transaction.sql.execute(actions.delete().where(actions.c.machine_id.in_(ids)))
            transaction.sql.execute(machines.delete().where(*old))

        await self._database.write(write)

    async def add_snapshot(self, snapshot: Snapshot) -> None:
        await self._database.write(lambda within: self._add(within, "snapshots", snapshot))

    async def finish_snapshot(self, id: str, image: str) -> None:
        await self._update("snapshots", id, image=image)

    async def remove_snapshot(self, id: str) -> None:
        await self._database.write(
            lambda within: within.sql.execute(within.tables["snapshots"].delete().filter_by(id=id))
        )

    async def snapshots(self, **equal: str) -> list[Snapshot]:
        def read(transaction: Transaction) -> list[Snapshot]:
            table = transaction.tables["snapshots"]
            query = select(table).filter_by(**equal).order_by(table.c.number.desc())
            return [Snapshot(**row) for row in transaction.sql.execute(query).mappings()]

        return await self._database.read(read)

    def close(self) -> None:
        self._database.close()

    async def _update(self, table: str, id: str, **values: object) -> None:
        await self._database.write(
            lambda within: within.sql.execute(
                within.tables[table].update().filter_by(id=id), values
            )
        )

    def _add(self, transaction: Transaction, kind: str, record: Machine | Snapshot) -> bool:
        table, sql = transaction.tables[kind], transaction.sql
        if sql.execute(select(table.c.id).filter_by(id=record.id)).first():
            return False
        counted: list[ColumnElement[bool]] = [table.c.owner == record.owner]
        if kind == "machines":
            counted.append(table.c.state != State.DELETED)
        if sql.execute(select(func.count()).where(*counted)).scalar_one() >= self._quotas[kind]:
            raise LimitExceededError(
                f"the quota of {self._quotas[kind]} {kind} is used up; "
                f"delete one, or raise {_QUOTA_SETTINGS[kind]}"
            )
        sql.execute(table.insert(), {k: v for k, v in vars(record).items() if k != "number"})
        return True


def _compare_and_set(transaction: Transaction, machine: Machine, **values: Any) -> Machine | None:
    values["version"] = machine.version + 1
    same = transaction.tables["machines"].update().filter_by(id=machine.id, version=machine.version)
    is_changed = transaction.sql.execute(same.values(values)).rowcount
    return replace(machine, **values) if is_changed else None


def _open_entry(
    transaction: Transaction, machine: Machine, action: str, principal: str, note: str = ""
) -> None:
    entry = Entry(
        action=action,
        principal=principal,
        state_before=machine.state,
        state_after="",
        note=note,
        started_at_us=now(),
        ended_at_us=None,
    )
    transaction.sql.execute(
        transaction.tables["actions"].insert(), vars(entry) | {"machine_id": machine.id}
    )


def _close_entry(transaction: Transaction, machine: Machine, note: str) -> None:
    update = transaction.tables["actions"].update()
    update = update.filter_by(machine_id=machine.id, ended_at_us=None)
    values = {"state_after": machine.state, "ended_at_us": now()} | ({"note": note} if note else {})
    transaction.sql.execute(update.values(values))


def _machine(row: RowMapping) -> Machine:
    return replace(Machine(**row), state=State(row["state"]))
