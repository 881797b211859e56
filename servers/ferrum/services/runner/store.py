"""The records of jobs."""

import os
import shlex
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote_to_bytes

from sqlalchemy import ColumnElement, Table, false, func, or_, select, true

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, NotFoundError
from ferrum.client.context import OPERATOR
from ferrum.core.database import Database, Transaction
from ferrum.core.nodes import is_here, node_name
from ferrum.core.paging import Page
from ferrum.core.settings import Settings
from ferrum.services.runner.migrations import MIGRATIONS

_SUMMARY_CHARACTERS = 200
_DELETED_AT_ONCE = 500


@dataclass(frozen=True)
class Entry:
    """What retention needs to know of a job."""

    id: str
    checkout: Path
    snapshot: str
    evidence_for: list[str]
    size: int
    is_here: bool


class JobStore:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._database = Database(settings, "runner", MIGRATIONS)

    async def save(self, record: pb.JobRecord) -> int:
        """Add a record, or replace that of the job while it ran. Returns its number in the log."""

        def write(transaction: Transaction) -> int:
            jobs = transaction.tables["jobs"]
            packed = zlib.compress(record.SerializeToString(), 1)
            state = {
                "snapshot": record.input_digest,
                "size": len(packed),
                "summary": _summary(record).SerializeToString(),
                "record": packed,
            }
            # No upsert: on PostgreSQL it would use up a number, and collecting goes by those.
            update = jobs.update().filter_by(id=record.job_id).values(state)
            if number := transaction.sql.scalar(update.returning(jobs.c.number)):
                return int(number)
            insert = jobs.insert().values(
                id=record.job_id,
                principal=record.principal,
                workspace=_uri(record.site.workspace),
                checkout=_uri(record.site.stands_for or record.site.checkout),
                evidence_for="",
                node=node_name(self._settings),
                heard_at=transaction.backend.clock(),
                **state,
            )
            return int(transaction.sql.scalar(insert.returning(jobs.c.number)))

        return await self._database.write(write)

    async def pulse(self, id: str) -> bool:
        """Tell other nodes that the job still runs. Returns whether one has asked to cancel it."""

        def write(transaction: Transaction) -> bool:
            jobs = transaction.tables["jobs"]
            update = jobs.update().filter_by(id=id).values(heard_at=transaction.backend.clock())
            return bool(transaction.sql.scalar(update.returning(jobs.c.cancellation_asked)))

        return await self._database.write(write)

    async def is_heard_elsewhere(self, id: str) -> bool:
        """Whether another node has lately said that it runs the job."""

        def read(transaction: Transaction) -> bool:
            jobs = transaction.tables["jobs"].c
            lately = jobs.heard_at > transaction.backend.clock() - self._settings.silence_seconds
            node = transaction.sql.scalar(select(jobs.node).where(jobs.id == id, lately))
            return not is_here(self._settings, node or "")

        return bool(self._settings.database_url) and await self._database.read(read)

    async def ran_here(self, id: str) -> bool:
        def read(transaction: Transaction) -> bool:
            jobs = transaction.tables["jobs"]
            node = transaction.sql.scalar(select(jobs.c.node).filter_by(id=id))
            return is_here(self._settings, node or "")

        return await self._database.read(read)

    async def ask_to_cancel(self, id: str) -> None:
        def write(transaction: Transaction) -> None:
            update = transaction.tables["jobs"].update().filter_by(id=id)
            transaction.sql.execute(update.values(cancellation_asked=True))

        await self._database.write(write)

    async def has(self, id: str) -> bool:
        def read(transaction: Transaction) -> bool:
            jobs = transaction.tables["jobs"]
            return bool(transaction.sql.scalar(select(jobs.c.id).filter_by(id=id)))

        return await self._database.read(read)

    async def get(self, id: str, context: CallContext) -> pb.JobRecord:
        def read(transaction: Transaction) -> pb.JobRecord:
            jobs = transaction.tables["jobs"]
            query = select(jobs.c.record, jobs.c.evidence_for).filter_by(id=id)
            if (row := transaction.sql.execute(query.where(_own(jobs, context))).first()) is None:
                raise _unknown(id)
            record = pb.JobRecord.FromString(zlib.decompress(row.record))
            record.evidence_for[:] = _branches(row.evidence_for)
            return record

        return await self._database.read(read)

    async def newest(self, page: Page, context: CallContext) -> tuple[list[pb.JobSummary], str]:
        """A page of the jobs under the caller's roots, and the next page's token."""

        def read(transaction: Transaction) -> tuple[list[pb.JobSummary], str]:
            jobs = transaction.tables["jobs"]
            query = select(jobs.c.number, jobs.c.summary, jobs.c.evidence_for)
            query = query.where(
                _own(jobs, context), _under(jobs, context) if context.roots else true()
            )
            found = transaction.sql.execute(page.of_numbered(query, jobs.c.number)).all()
            rows, token = page.cut(found, lambda row: row.number)
            summaries = [pb.JobSummary.FromString(row.summary) for row in rows]
            for summary, row in zip(summaries, rows, strict=True):
                summary.evidence_for[:] = _branches(row.evidence_for)
            return summaries, token

        return await self._database.read(read)

    async def keep(self, ids: Collection[str], branch: str, context: CallContext) -> None:
        """A job that is gone, as the run of a cached baseline may be, costs no other its mark."""

        def write(transaction: Transaction) -> set[str]:
            jobs = transaction.tables["jobs"]
            query = select(jobs.c.id, jobs.c.evidence_for).where(jobs.c.id.in_(ids))
            found = transaction.sql.execute(query.where(_own(jobs, context))).all()
            for id, earlier in found:
                branches = "\n".join(dict.fromkeys([*_branches(earlier), branch]))
                transaction.sql.execute(jobs.update().filter_by(id=id), {"evidence_for": branches})
            return set(ids) - {row.id for row in found}

        if missing := await self._database.write(write):
            raise _unknown(min(missing))

    async def entries(self) -> list[Entry]:
        """Every job, newest first."""

        def read(transaction: Transaction) -> list[Entry]:
            jobs = transaction.tables["jobs"].c
            query = select(jobs.id, jobs.checkout, jobs.snapshot, jobs.evidence_for, jobs.size)
            rows = transaction.sql.execute(
                query.add_columns(jobs.node).order_by(jobs.number.desc())
            )
            return [
                Entry(
                    id, _path(uri), snapshot, _branches(kept), size, is_here(self._settings, node)
                )
                for id, uri, snapshot, kept, size, node in rows
            ]

        return await self._database.read(read)

    async def drop(self, ids: Sequence[str]) -> None:
        def write(transaction: Transaction) -> None:
            jobs = transaction.tables["jobs"]
            for start in range(0, len(ids), _DELETED_AT_ONCE):
                some = ids[start : start + _DELETED_AT_ONCE]
                transaction.sql.execute(jobs.delete().where(jobs.c.id.in_(some)))

        await self._database.write(write)

    def close(self) -> None:
        self._database.close()


def _own(jobs: Table, context: CallContext) -> ColumnElement[bool]:
    if OPERATOR in context.scopes:
        return true()
    return (jobs.c.principal == context.principal) & _under(jobs, context)


def _under(jobs: Table, context: CallContext) -> ColumnElement[bool]:
    # Not LIKE, which in SQLite ignores letter case.
    prefixes = [_uri(bytes(root)) for root in context.roots]
    places = (jobs.c.workspace, jobs.c.checkout)
    return or_(false(), *(func.substr(c, 1, len(p)) == p for p in prefixes for c in places))


def _branches(stored: str) -> list[str]:
    """One to a line: tasks that start from the same tree share the run of its tests."""
    return stored.split("\n") if stored else []


def _uri(path: bytes) -> str:
    return Path(os.fsdecode(path)).as_uri().rstrip("/") + "/"


def _path(uri: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(uri.removeprefix("file://"))))


def _unknown(id: str) -> NotFoundError:
    """The same words whether the job is missing or another's, so that they reveal neither."""
    return NotFoundError(
        f"there is no job {id!r} that you can see: a job is visible only to the caller that ran "
        "it, with its workspace under that caller's roots, and old records make way for new ones; "
        "list_jobs shows yours"
    )


def _summary(record: pb.JobRecord) -> pb.JobSummary:
    result = record.result
    command = shlex.join(word[:_SUMMARY_CHARACTERS] for word in record.request.argv[:100])
    if len(command) > _SUMMARY_CHARACTERS:
        command = command[: _SUMMARY_CHARACTERS - 1] + "…"
    return pb.JobSummary(
        job_id=record.job_id,
        started_at=record.started_at,
        command=command,
        status=result.status,
        exit_code=result.exit_code if result.HasField("exit_code") else None,
        seconds=result.seconds,
        checkout=record.checkout,
    )
