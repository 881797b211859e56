"""The jobs. They are the truth, and the queue only says when to work one."""

import math
import secrets
import time
from dataclasses import dataclass
from functools import cache

from sqlalchemy import RowMapping, Select, Table, Update, bindparam, or_, select

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.client import CallContext
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.services.relay.migrations import MIGRATIONS

UNFINISHED = (pb.STATUS_QUEUED, pb.STATUS_RUNNING)

_SWEPT = 500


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

    @classmethod
    def new(cls, id: str, request: pb.SubmitJobRequest, context: CallContext) -> "Job":
        life = secrets.token_hex(4)
        return cls(id=id, life=life, request=request, context=context, submitted_at_us=now())

    def key(self, attempt: int) -> str:
        return f"{self.id}/{self.life}/{attempt}"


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
            if not job.request.request_id:
                transaction.sql.execute(jobs.insert(), row)
                return job
            transaction.sql.execute(
                jobs.delete().filter_by(id=job.id).where(jobs.c.expires_at_us < now())
            )
            transaction.insert_if_new(jobs, **row)
            return _find(transaction, job.id) or job

        return await self._database.write(write)

    async def get(self, id: str) -> Job | None:
        return await self._database.read(lambda transaction: _find(transaction, id))

    async def change(self, job: Job, **values: object) -> bool:
        """False, and nothing is changed, if it has ended or has had another attempt meanwhile."""

        def write(transaction: Transaction) -> bool:
            which = {"the_id": job.id, "the_life": job.life, "the_attempts": job.attempts}
            update = _statements(transaction.tables["jobs"])[1]
            return bool(transaction.sql.execute(update, which | values).rowcount)

        return await self._database.write(write)

    async def unfinished(self) -> list[Job]:
        def read(transaction: Transaction) -> list[Job]:
            jobs = transaction.tables["jobs"]
            query = _without_results(jobs).where(jobs.c.status.in_(UNFINISHED))
            return list(
                map(_job, transaction.sql.execute(query.order_by(jobs.c.number)).mappings())
            )

        return await self._database.read(read)

    async def latest(self, principal: str, status: int, before: int, limit: int) -> list[Job]:
        def read(transaction: Transaction) -> list[Job]:
            jobs = transaction.tables["jobs"]
            query = _without_results(jobs).filter_by(principal=principal)
            query = query.where(or_(jobs.c.expires_at_us.is_(None), jobs.c.expires_at_us >= now()))
            query = query.filter_by(status=status) if status else query
            query = query.where(jobs.c.number < before) if before else query
            query = query.order_by(jobs.c.number.desc()).limit(limit)
            return list(map(_job, transaction.sql.execute(query).mappings()))

        return await self._database.read(read)

    async def expired(self) -> list[Job]:
        def read(transaction: Transaction) -> list[Job]:
            jobs = transaction.tables["jobs"]
            query = _without_results(jobs).where(jobs.c.expires_at_us < now()).limit(_SWEPT)
            return list(map(_job, transaction.sql.execute(query).mappings()))

        return await self._database.read(read)

    async def remove(self, expired: list[Job]) -> None:
        def write(transaction: Transaction) -> None:
            jobs = transaction.tables["jobs"]
            which = jobs.c.id.in_([job.id for job in expired]), jobs.c.expires_at_us < now()
            transaction.sql.execute(jobs.delete().where(*which))

        await self._database.write(write)

    def close(self) -> None:
        self._database.close()


def now(later: float = 0) -> int:
    return time.time_ns() // 1000 + int(later * 1e6)


@cache
def _statements(jobs: Table) -> tuple[Select[*tuple[object, ...]], Update]:
    """Building one costs more than running it."""
    same = (jobs.c[name] == bindparam(f"the_{name}") for name in ("id", "life", "attempts"))
    is_unfinished = or_(*(jobs.c.status == status for status in UNFINISHED))
    return select(jobs).where(jobs.c.id == bindparam("id")), jobs.update().where(
        *same, is_unfinished
    )


def _find(transaction: Transaction, id: str) -> Job | None:
    query = _statements(transaction.tables["jobs"])[0]
    row = transaction.sql.execute(query, {"id": id}).mappings().first()
    return _job(row) if row and (row["expires_at_us"] or math.inf) >= now() else None


def _without_results(jobs: Table) -> Select[*tuple[object, ...]]:
    return select(*(column for column in jobs.c if column.name != "result"))


def _job(row: RowMapping) -> Job:
    fields = {name: value for name, value in row.items() if name != "principal"}
    fields["request"] = pb.SubmitJobRequest.FromString(row["request"])
    fields["context"] = CallContext.from_bytes(row["context"])
    return Job(**fields)
