"""The workflows. They are the truth, and the queue only says when to work one."""

import json
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.api.team.v1.team_pb2 import ListWorkflowsRequest, ListWorkflowsResponse, SubmitRequest
from ferrum.client import CallContext, LimitExceededError, NotFoundError
from ferrum.core.database import Database, Transaction
from ferrum.core.paging import Page
from ferrum.core.settings import Settings
from ferrum.services.team.migrations import MIGRATIONS
from ferrum.services.team.record import ACTIVE, ENDED, Record, Sheet, short

MAX_UNFINISHED = 1000
EVENTS_A_PAGE = 200
_LAST_SEQUENCE = 2**31 - 1
_WEBHOOK_FAULT = "webhook-fault"


class SupersededError(Exception):
    """Someone else has changed the workflow, as by calling it off."""


class Store:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "team", MIGRATIONS)

    async def add(self, record: Record) -> Record:
        """Or gives the one that has its id already."""

        def write(transaction: Transaction) -> Record:
            workflows = transaction.tables["workflows"]
            unfinished = workflows.c.state.in_((*ACTIVE, pb.STATE_AWAITING_APPROVAL))
            count = transaction.sql.scalars(select(func.count()).where(unfinished)).one()
            if count >= MAX_UNFINISHED:
                raise LimitExceededError(
                    f"{MAX_UNFINISHED:,} workflows are unfinished; decide on some, or cancel them",
                    reason="rate",
                )
            transaction.insert_if_new(
                workflows,
                id=record.workflow.id,
                version=0,
                principal=record.context.principal,
                context_id=record.workflow.context_id,
                request=record.request.SerializeToString(),
                context=record.context.without_secrets().to_bytes(),
                **_row(record),
            )
            if not (stored := _find(transaction, record.workflow.id)).version:
                return _save(transaction, record)
            return stored

        return await self._database.write(write)

    async def get(self, id: str) -> Record:
        return await self._database.read(lambda transaction: _find(transaction, id))

    async def save(self, record: Record) -> None:
        """With its new events and papers, all or none. It may be changed further meanwhile."""
        copy = deepcopy(record)
        record.events, record.papers = [], {}
        events, papers = copy.events, copy.papers
        try:
            await self._database.write(lambda transaction: _save(transaction, copy))
        except Exception:
            record.events, record.papers = events + record.events, papers | record.papers
            raise
        record.version = copy.version
        if copy.workflow.HasField("approval"):
            record.workflow.approval.id = copy.workflow.approval.id

    async def change(self, id: str, edit: Callable[[Record, Transaction], None]) -> Record:
        def write(transaction: Transaction) -> Record:
            record = _find(transaction, id)
            edit(record, transaction)
            return _save(transaction, record) if record.events else record

        return await self._database.write(write)

    async def paper(self, id: str, name: str) -> bytes | None:
        def read(transaction: Transaction) -> bytes | None:
            papers = transaction.tables["papers"]
            query = select(papers.c.content).filter_by(workflow=id, name=name)
            return transaction.sql.scalars(query).first()

        return await self._database.read(read)

    async def events(
        self, id: str, after: int, limit: int | None = EVENTS_A_PAGE
    ) -> list[pb.Event]:
        def read(transaction: Transaction) -> list[pb.Event]:
            events = transaction.tables["events"].c
            later = events.sequence > min(after, _LAST_SEQUENCE)
            query = select(events.event).where(events.workflow == id, later)
            found = transaction.sql.scalars(query.order_by(events.sequence).limit(limit))
            return list(map(pb.Event.FromString, found))

        return await self._database.read(read)

    async def page(
        self, request: ListWorkflowsRequest, page: Page, principal: str | None
    ) -> ListWorkflowsResponse:
        """Those of one submitter, or of all."""

        def read(transaction: Transaction) -> ListWorkflowsResponse:
            columns = transaction.tables["workflows"].c
            which = [columns.changed_at_us >= request.changed_since.ToMicroseconds()]
            if principal is not None:
                which.append(columns.principal == principal)
            if request.states:
                which.append(columns.state.in_(request.states))
            if request.context_id:
                which.append(columns.context_id == request.context_id)
            total = transaction.sql.scalars(select(func.count()).where(*which)).one()
            query = select(columns.number, columns.workflow).where(*which)
            found = transaction.sql.execute(page.of_numbered(query, columns.number)).all()
            rows, token = page.cut(found, lambda row: row.number)
            return ListWorkflowsResponse(
                workflows=[_outline(row.workflow) for row in rows],
                next_page_token=token,
                total=total,
            )

        return await self._database.read(read)

    async def waiting(self) -> list[pb.ApprovalRequest]:
        def read(transaction: Transaction) -> list[pb.ApprovalRequest]:
            columns = transaction.tables["workflows"].c
            query = select(columns.workflow).where(columns.state == pb.STATE_AWAITING_APPROVAL)
            found = transaction.sql.scalars(query.order_by(columns.changed_at_us))
            return [pb.Workflow.FromString(one).approval for one in found]

        return await self._database.read(read)

    async def question(self, id: str) -> pb.ApprovalRequest:
        def read(transaction: Transaction) -> pb.ApprovalRequest:
            if named := re.fullmatch(r"([a-z]+)-([0-9]{1,15})", id):
                questions = transaction.tables["questions"]
                query = select(questions.c.request).filter_by(number=int(named[2]))
                found = pb.ApprovalRequest.FromString(transaction.sql.scalar(query) or b"")
                if found.kind == named[1]:
                    found.id = id
                    return found
            raise NotFoundError(f"there is no approval {id!r}; `ferrum approvals` lists them")

        return await self._database.read(read)

    async def due(self) -> list[Record]:
        return await self._where(lambda columns: columns.due)

    async def not_ended(self) -> list[Record]:
        return await self._where(lambda columns: columns.state.not_in(ENDED))

    async def with_undelivered(self, changed_since: float) -> list[Record]:
        since = int(changed_since * 1e6)
        return await self._where(lambda c: c.undelivered.is_not(None) & (c.changed_at_us >= since))

    async def ended(self, ids: Sequence[str]) -> Sequence[str]:
        def read(transaction: Transaction) -> Sequence[str]:
            columns = transaction.tables["workflows"].c
            query = select(columns.id).where(columns.id.in_(ids), columns.state.in_(ENDED))
            return transaction.sql.scalars(query.where(~columns.due)).all()

        return await self._database.read(read) if ids else ()

    async def turn(self, id: str) -> int:
        def read(transaction: Transaction) -> int:
            sheet = select(transaction.tables["workflows"].c.sheet).filter_by(id=id)
            return int(json.loads(transaction.sql.scalars(sheet).one())["turn"])

        return await self._database.read(read)

    async def remove_ended(self, before: float) -> int:
        """What a person was asked, and what they decided, stays."""

        def write(transaction: Transaction) -> int:
            workflows = transaction.tables["workflows"]
            old = workflows.c.state.in_(ENDED) & (workflows.c.changed_at_us < int(before * 1e6))
            ids = select(workflows.c.id).where(old, ~workflows.c.due)
            for table in (transaction.tables["events"], transaction.tables["papers"]):
                transaction.sql.execute(table.delete().where(table.c.workflow.in_(ids)))
            return transaction.sql.execute(workflows.delete().where(old, ~workflows.c.due)).rowcount

        return await self._database.write(write)

    async def first_undelivered(self, id: str) -> int | None:
        """The number of the first event that the webhook lacks, if it lacks any."""

        def read(transaction: Transaction) -> int | None:
            query = select(transaction.tables["workflows"].c.undelivered).filter_by(id=id)
            return transaction.sql.scalars(query).first()

        return await self._database.read(read)

    async def mark_delivered(self, id: str, sequence: int) -> None:
        """The webhook has the events up to this one."""

        def write(transaction: Transaction) -> None:
            is_last = sequence >= _find(transaction, id).workflow.events
            update = transaction.tables["workflows"].update().filter_by(id=id)
            transaction.sql.execute(update, {"undelivered": None if is_last else sequence + 1})
            _drop_paper(transaction, id, _WEBHOOK_FAULT)

        await self._database.write(write)

    async def mark_refused(self, id: str, fault: str) -> None:
        """It is kept beside the workflow, since a change to that would end the turn under way."""
        await self._database.write(
            lambda transaction: _put_paper(transaction, id, _WEBHOOK_FAULT, short(fault).encode())
        )

    async def webhook_fault(self, id: str) -> str:
        """Empty if the last delivery succeeded."""
        return (await self.paper(id, _WEBHOOK_FAULT) or b"").decode()

    def close(self) -> None:
        self._database.close()

    async def _where(self, condition: Callable[[Any], ColumnElement[bool]]) -> list[Record]:
        def read(transaction: Transaction) -> list[Record]:
            workflows = transaction.tables["workflows"]
            query = select(workflows).where(condition(workflows.c)).order_by(workflows.c.number)
            return list(map(_record, transaction.sql.execute(query)))

        return await self._database.read(read)


def _find(transaction: Transaction, id: str) -> Record:
    query = select(transaction.tables["workflows"]).filter_by(id=id)
    if not (row := transaction.sql.execute(query).first()):
        raise unknown(id)
    return _record(row)


def unknown(id: str) -> NotFoundError:
    return NotFoundError(f"there is no workflow {id!r}; `ferrum team list` shows yours")


def _save(transaction: Transaction, record: Record) -> Record:
    tables, sql, id = transaction.tables, transaction.sql, record.workflow.id
    if (asked := record.workflow.approval).kind and not asked.id:
        insert = tables["questions"].insert().values(request=asked.SerializeToString())
        asked.id = f"{asked.kind}-{sql.scalar(insert.returning(tables['questions'].c.number))}"
    values = _row(record) | {"version": record.version + 1}
    if record.request.webhook and record.events:
        first = record.events[0].sequence
        values["undelivered"] = func.coalesce(tables["workflows"].c.undelivered, first)
    update = tables["workflows"].update().filter_by(id=id, version=record.version)
    if not sql.execute(update.values(values)).rowcount:
        raise SupersededError
    for event in record.events:
        row = {"workflow": id, "sequence": event.sequence, "event": event.SerializeToString()}
        sql.execute(tables["events"].insert(), row)
    for name, content in record.papers.items():
        _put_paper(transaction, id, name, content)
    record.version += 1
    record.events, record.papers = [], {}
    return record


def _put_paper(transaction: Transaction, id: str, name: str, content: bytes) -> None:
    _drop_paper(transaction, id, name)
    row = {"workflow": id, "name": name, "content": content}
    transaction.sql.execute(transaction.tables["papers"].insert(), row)


def _drop_paper(transaction: Transaction, id: str, name: str) -> None:
    papers = transaction.tables["papers"]
    transaction.sql.execute(papers.delete().filter_by(workflow=id, name=name))


def _row(record: Record) -> dict[str, Any]:
    return {
        "state": record.workflow.state,
        "changed_at_us": record.workflow.changed_at.ToMicroseconds(),
        "due": record.due,
        "workflow": record.workflow.SerializeToString(),
        "sheet": json.dumps(asdict(record.sheet)),
    }


def _record(row: Row[Any]) -> Record:
    return Record(
        workflow=pb.Workflow.FromString(row.workflow),
        request=SubmitRequest.FromString(row.request),
        context=CallContext.from_bytes(row.context),
        sheet=Sheet(**json.loads(row.sheet)),
        due=row.due,
        version=row.version,
    )


def _outline(stored: bytes) -> pb.Workflow:
    workflow = pb.Workflow.FromString(stored)
    del workflow.steps[:], workflow.reviews[:], workflow.notes[:]
    workflow.goal, workflow.document = short(workflow.goal, 500), ""
    if workflow.HasField("approval"):
        workflow.approval.description = ""
    return workflow
