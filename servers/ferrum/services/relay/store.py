"""The jobs. They are the truth, and the queue only says when to work one."""

import math
import secrets
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import RowMapping, Select, Table, Update, bindparam, func, or_, select

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.client import CallContext, LimitExceededError
from ferrum.core.database import Database, Transaction
from ferrum.core.paging import Page
from ferrum.core.settings import Settings
from ferrum.core.times import now
from ferrum.engines.durable import COMMANDS, FETCHES, Due
from ferrum.services.relay.migrations import MIGRATIONS

UNFINISHED = (pb.STATUS_QUEUED, pb.STATUS_RUNNING)

MAX_UNFINISHED = 10_000

_CHANGING = ("status", "attempts", "due_at_us", "expires_at_us", "result", "travels")


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str
    life: str
    """Tells it from an expired job that had the same `request_id`."""
    request: pb.SubmitJobRequest
    context: CallContext
    status: pb.Status.ValueType = pb.STATUS_QUEUED
    attempts: int = 0
    submitted_at_us: int
    due_at_us: int = 0
    expires_at_us: int | None = None
    result: bytes = b""
    number: int = 0
    node: str = ""
    travels: bool = False
    parcel: str = ""
    """Its workspace, for another node."""

    @classmethod
    def new(cls, id: str, request: pb.SubmitJobRequest, context: CallContext) -> "Job":
        life = secrets.token_hex(4)
        return cls(id=id, life=life, request=request, context=context, submitted_at_us=now())

    @property
    def due(self) -> Due:
        """Its next attempt."""
        key = f"{self.id}/{self.life}/{self.attempts}/{self.travels:d}"
        lane = FETCHES if self.request.url else COMMANDS
        delay = (self.due_at_us - now()) / 1e6
        return Due(lane, key, self.node, self.travels, max(0, delay))


class Store:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "relay", MIGRATIONS)

    async def add(self, job: Job) -> Job:
        """Or gives the one that has its id already."""
        bare = job.context.without_secrets()
        row = vars(job) | {"request": job.request.SerializeToString(), "context": bare.to_bytes()}
        row["principal"] = bare.principal
        del row["number"]

        def write(transaction: Transaction) -> Job:
            jobs = transaction.tables["jobs"]
            if job.request.request_id:
                if earlier := _find(transaction, job.id):
                    return earlier
                transaction.sql.execute(jobs.delete().filter_by(id=job.id))
            if transaction.sql.scalars(_statements(jobs).unfinished).one() >= MAX_UNFINISHED:
                message = f"{MAX_UNFINISHED:,} jobs are unfinished; wait for some, or cancel them"
                raise LimitExceededError(message, reason="rate")
            transaction.sql.execute(jobs.insert(), row)
            return job

        return await self._database.write(write)

    async def get(self, id: str) -> Job | None:
        return await self._database.read(lambda transaction: _find(transaction, id))

    async def status(self, id: str) -> int | None:
        def read(transaction: Transaction) -> int | None:
            status: int | None = transaction.sql.scalar(
                _statements(transaction.tables["jobs"]).status, {"id": id}
            )
            return status

        return await self._database.read(read)

    async def replace(self, job: Job, changed: Job) -> None:
        await self.change(job, **{name: getattr(changed, name) for name in _CHANGING})

    async def change(self, job: Job, **values: object) -> bool:
        """False, and nothing is changed, if it has ended or has had another attempt meanwhile."""

        def write(transaction: Transaction) -> bool:
            which = {"the_id": job.id, "the_life": job.life, "the_attempts": job.attempts}
            update = _statements(transaction.tables["jobs"]).change
            return bool(transaction.sql.execute(update, which | values).rowcount)

        return await self._database.write(write)

    async def unfinished(self) -> list[Job]:
        def read(transaction: Transaction) -> list[Job]:
            jobs = transaction.tables["jobs"]
            query = _without_results(jobs).where(jobs.c.status.in_(UNFINISHED))
            rows = transaction.sql.execute(query.order_by(jobs.c.number))
            return list(map(_job, rows.mappings()))

        return await self._database.read(read)

    async def latest(self, principal: str, status: int, page: Page) -> list[Job]:
        def read(transaction: Transaction) -> list[Job]:
            jobs = transaction.tables["jobs"]
            query = _without_results(jobs).filter_by(principal=principal)
            query = query.where(or_(jobs.c.expires_at_us.is_(None), jobs.c.expires_at_us >= now()))
            if status:
                query = query.filter_by(status=status)
            rows = transaction.sql.execute(page.of_numbered(query, jobs.c.number))
            return list(map(_job, rows.mappings()))

        return await self._database.read(read)

    async def remove_expired(self) -> int:
        def write(transaction: Transaction) -> int:
            jobs = transaction.tables["jobs"]
            expired = jobs.delete().where(jobs.c.expires_at_us < now())
            return transaction.sql.execute(expired).rowcount

        return await self._database.write(write)

    def close(self) -> None:
        self._database.close()


class _Statements(NamedTuple):
    find: Select[Any]
    status: Select[Any]
    unfinished: Select[Any]
    change: Update


@lru_cache(4)
def _statements(jobs: Table) -> _Statements:
    """Building one costs more than running it."""
    same = (jobs.c[name] == bindparam(f"the_{name}") for name in ("id", "life", "attempts"))
    is_unfinished = or_(*(jobs.c.status == status for status in UNFINISHED))
    return _Statements(
        find=select(jobs).filter_by(id=bindparam("id")),
        status=select(jobs.c.status).filter_by(id=bindparam("id")),
        unfinished=select(func.count()).where(is_unfinished),
        change=jobs.update().where(*same, is_unfinished),
    )


def _find(transaction: Transaction, id: str) -> Job | None:
    query = _statements(transaction.tables["jobs"]).find
    row = transaction.sql.execute(query, {"id": id}).mappings().first()
    return _job(row) if row and (row["expires_at_us"] or math.inf) >= now() else None


def _without_results(jobs: Table) -> Select[Any]:
    return select(*(column for column in jobs.c if column.name != "result"))


def _job(row: RowMapping) -> Job:
    fields = {name: value for name, value in row.items() if name != "principal"}
    fields["request"] = pb.SubmitJobRequest.FromString(row["request"])
    fields["context"] = CallContext.from_bytes(row["context"])
    return Job(**fields)
