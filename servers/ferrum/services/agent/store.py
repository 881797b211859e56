"""Runs, the outcomes of their tasks, and the work from which they can be resumed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from google.protobuf.message import Message
from sqlalchemy import Select, select

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import CallContext, from_json, to_json
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.services.agent.migrations import MIGRATIONS
from ferrum.services.agent.progress import conclude
from ferrum.services.agent.texts import storable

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


@dataclass(frozen=True)
class Terms:
    """What a run needs to be resumed."""

    request: pb.StartRunRequest
    deadline: float | None
    daemon: str
    """The node whose daemon works it."""
    plan_secret: str


@dataclass(frozen=True)
class StoredRun:
    run: pb.Run
    owner: Owner
    terms: Terms
    fingerprints: Mapping[str, str]


@dataclass(kw_only=True)
class Checkpoint:
    """How far the work on a task has come."""

    attempts: int = 0
    patch: bytes = b""
    start: str = ""
    """The tree that `patch` applies to."""
    tests: Sequence[str] = ()
    effort: str = ""
    """A digest of the executor and the start. An equal effort can be expected to fail alike."""


@dataclass(frozen=True)
class Record:
    """What one run made of a task."""

    run_id: str
    task: pb.Task
    fingerprint: str
    effort: str


class RunStore:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "agent", MIGRATIONS)

    async def add(self, stored: StoredRun) -> None:
        run = stored.run

        def insert(transaction: Transaction) -> None:
            row = _run_row(run) | _terms_row(stored.terms) | vars(stored.owner)
            row["started_at_us"] = run.started_at.ToMicroseconds()
            transaction.sql.execute(transaction.tables["runs"].insert(), row)
            transaction.sql.execute(
                transaction.tables["tasks"].insert().values(run_id=run.id),
                [
                    _task_row(task) | {"position": at, "fingerprint": stored.fingerprints[task.id]}
                    for at, task in enumerate(run.tasks)
                ],
            )

        await self._database.write(insert)

    async def reopen(self, run: pb.Run, terms: Terms) -> bool:
        """False if someone else has just resumed it."""

        def update(transaction: Transaction) -> bool:
            runs = transaction.tables["runs"]
            ended = runs.update().where(runs.c.id == run.id, runs.c.status != "running")
            row = _terms_row(terms) | {"status": "running"}
            return bool(transaction.sql.execute(ended, row).rowcount) and _save(transaction, run)

        return await self._database.write(update)

    async def save(self, run: pb.Run) -> None:
        await self._database.write(lambda transaction: _save(transaction, run))

    async def save_task(self, run_id: str, task: pb.Task) -> None:
        row = _task_row(task)
        await self._database.write(lambda transaction: _set(transaction, run_id, task.id, row))

    async def save_checkpoint(self, run_id: str, task_id: str, checkpoint: Checkpoint) -> None:
        row = asdict(checkpoint)
        row["own_tests"] = list(row.pop("tests"))
        await self._database.write(lambda transaction: _set(transaction, run_id, task_id, row))

    async def checkpoint(self, run_id: str, task_id: str) -> Checkpoint:
        def read(transaction: Transaction) -> Checkpoint:
            query = select(transaction.tables["tasks"]).filter_by(run_id=run_id, id=task_id)
            row = transaction.sql.execute(query).one()
            return Checkpoint(
                attempts=row.attempts,
                patch=row.patch or b"",
                start=row.start,
                tests=row.own_tests,
                effort=row.effort,
            )

        return await self._database.read(read)

    async def claim(self, run_id: str, task_id: str) -> str:
        """Mark a task as being worked; or name the run that is working it in that repository."""

        def write(transaction: Transaction) -> str:
            runs, tasks = transaction.tables["runs"], transaction.tables["tasks"]
            both = select(runs.c.repository, tasks.c.fingerprint).join_from(runs, tasks)
            own = transaction.sql.execute(both.where(runs.c.id == run_id, tasks.c.id == task_id))
            repository, fingerprint = own.one()
            rivals = select(runs.c.id).filter_by(repository=repository, status="running")
            rivals = rivals.join(tasks).where(
                tasks.c.fingerprint == fingerprint, tasks.c.status == "running"
            )
            if not (rival := transaction.sql.scalar(rivals.where(runs.c.id != run_id))):
                _set(transaction, run_id, task_id, {"status": "running"})
            return rival or ""

        return await self._database.write(write)

    async def abandon(self, error: str, **which: str) -> None:
        """End runs that no daemon is working, which frees their claims."""

        def write(transaction: Transaction) -> None:
            query = select(transaction.tables["runs"]).filter_by(status="running", **which)
            for stored in _load(transaction, query):
                conclude(stored.run, pb.RUN_STATUS_CANCELLED, error)
                _save(transaction, stored.run)

        await self._database.write(write)

    async def find(self, limit: int = 1, before_us: int = 0, /, **which: str) -> list[StoredRun]:
        """The latest runs whose columns have these values."""

        def read(transaction: Transaction) -> list[StoredRun]:
            runs = transaction.tables["runs"]
            query = select(runs).filter_by(**which).order_by(runs.c.started_at_us.desc())
            query = query.where(runs.c.started_at_us < before_us) if before_us else query
            return _load(transaction, query.limit(limit))

        return await self._database.read(read)

    async def places(self, owner: Owner) -> list[tuple[str, str]]:
        """The other folders in which a principal has run a repository, each with its node."""

        def read(transaction: Transaction) -> list[tuple[str, str]]:
            runs = transaction.tables["runs"]
            query = select(runs.c.folder_uri, runs.c.daemon).distinct()
            query = query.filter_by(principal=owner.principal, repository=owner.repository)
            rows = transaction.sql.execute(query.where(runs.c.folder_uri != owner.folder_uri))
            return [(folder_uri, daemon) for folder_uri, daemon in rows]

        return await self._database.read(read)

    async def move(self, owner: Owner, folder_uri: str, daemon: str) -> None:
        """The runs of one of its other `places` become the owner's."""

        def write(transaction: Transaction) -> None:
            which = vars(owner) | {"folder_uri": folder_uri, "daemon": daemon}
            update = transaction.tables["runs"].update().filter_by(**which)
            transaction.sql.execute(update.values(folder_uri=owner.folder_uri))

        await self._database.write(write)

    async def records(self, repository: str, **which: str) -> list[Record]:
        """The tasks of a repository's runs whose columns have these values, the latest first."""

        def read(transaction: Transaction) -> list[Record]:
            runs = transaction.tables["runs"]
            query = (
                _tasks(transaction).filter_by(**which).join(runs).filter_by(repository=repository)
            )
            rows = transaction.sql.execute(query.order_by(runs.c.started_at_us.desc())).mappings()
            return [
                Record(row["run_id"], _message(row, pb.Task), row["fingerprint"], row["effort"])
                for row in rows
            ]

        return await self._database.read(read)

    def close(self) -> None:
        self._database.close()


def _save(transaction: Transaction, run: pb.Run) -> bool:
    for task in run.tasks:
        _set(transaction, run.id, task.id, _task_row(task))
    still_running = transaction.tables["runs"].update().filter_by(id=run.id, status="running")
    return bool(transaction.sql.execute(still_running, _run_row(run)).rowcount)


def _set(transaction: Transaction, run_id: str, task_id: str, row: Mapping[str, Any]) -> None:
    # A write whose caller was cancelled can still arrive, after the one that ends the run.
    runs, tasks = transaction.tables["runs"], transaction.tables["tasks"]
    running = select(runs.c.id).filter_by(id=run_id, status="running").scalar_subquery()
    transaction.sql.execute(tasks.update().filter_by(run_id=running, id=task_id), row)


def _tasks(transaction: Transaction) -> Select[Any]:
    return select(*(column for column in transaction.tables["tasks"].c if column.name != "patch"))


def _load(transaction: Transaction, query: Select[Any]) -> list[StoredRun]:
    found = []
    for row in transaction.sql.execute(query).mappings().all():
        of_run = _tasks(transaction).filter_by(run_id=row["id"]).order_by("position")
        tasks = transaction.sql.execute(of_run).mappings().all()
        run = _message(row, pb.Run)
        run.started_at.FromMicroseconds(row["started_at_us"])
        run.tasks.extend(_message(task, pb.Task) for task in tasks)
        request = pb.StartRunRequest.FromString(row["request"])
        terms = Terms(request, row["deadline"], row["daemon"], row["plan_secret"])
        owner = Owner(row["principal"], row["repository"], row["folder_uri"])
        found.append(StoredRun(run, owner, terms, {t["id"]: t["fingerprint"] for t in tasks}))
    return found


def _run_row(run: pb.Run) -> dict[str, Any]:
    elsewhere = ("activity", "spent", "started_at", "tasks")
    row = {k: v for k, v in to_json(run).items() if k not in elsewhere}
    return row | {"error": storable(run.error)}


def _terms_row(terms: Terms) -> dict[str, Any]:
    return vars(terms) | {"request": terms.request.SerializeToString()}


def _task_row(task: pb.Task) -> dict[str, Any]:
    row = {k: v for k, v in to_json(task).items() if k not in ("activity", "spent")}
    return row | {"reason": storable(task.reason)}


def _message(row: Mapping[Any, Any], kind: type[M]) -> M:
    return from_json({k: v for k, v in row.items() if k in kind.DESCRIPTOR.fields_by_name}, kind)
