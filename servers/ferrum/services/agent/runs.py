"""The runs of one daemon: begun, resumed, found and stopped."""

import asyncio
import os
import secrets
import shutil
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote_to_bytes

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import (
    CallContext,
    Ferrum,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnavailableError,
)
from ferrum.client.context import OPERATOR
from ferrum.core.charsets import decode_mixed
from ferrum.core.nodes import is_here, node_name
from ferrum.core.operations import Operations
from ferrum.core.paging import Page
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.engines.caps import set_caps
from ferrum.engines.origin import Origin
from ferrum.engines.repository import repository_keys
from ferrum.services.agent import spending, terms
from ferrum.services.agent.chronicle import Chronicle
from ferrum.services.agent.executors.choice import choose_executor, require_right
from ferrum.services.agent.pauses import Clock, Pauses
from ferrum.services.agent.progress import Progress
from ferrum.services.agent.report import introduction
from ferrum.services.agent.run import Run
from ferrum.services.agent.settling import take_over
from ferrum.services.agent.sitting import Setup
from ferrum.services.agent.store import Owner, RunStore, StoredRun, Terms
from ferrum.services.agent.task_list import Task, read_tasks
from ferrum.services.agent.verify.baselines import Baselines

KEPT_RECORDS = 100
"""How many runs' transcripts are kept."""
_SECONDS_BETWEEN_READS = 1
_MAX_PATCH_TEXT = 50_000
_RESUMABLE = (pb.RUN_STATUS_CANCELLED, pb.RUN_STATUS_FAILED, pb.RUN_STATUS_PAUSED)


class Runs:
    def __init__(
        self, settings: Settings, clients: Callable[[CallContext], Ferrum], store: RunStore
    ) -> None:
        self._settings, self._clients, self._store = settings, clients, store
        self.operations: Operations[None] = Operations("run")
        self._live: dict[str, tuple[Run, CallContext]] = {}
        self._ended: set[str] = set()
        """Those whose end may not have been stored."""
        self._daemon = ""
        self._waking = asyncio.Lock()

    async def start(self, request: pb.StartRunRequest, context: CallContext) -> pb.Run:
        folder = choose_workspace(context, request.workspace)
        earlier = await self._to_resume(request, folder, context) if request.resume else None
        if earlier and earlier.run.status not in _RESUMABLE:
            return (await self.find(earlier.run.id, context)).snapshot()
        new_caps, request = request.caps, terms.completed(request, earlier)
        require_right(request, context)
        request.dream = request.dream or pb.Dreaming.Value(
            f"DREAMING_{self._settings.dream.upper()}"
        )
        id = earlier.run.id if earlier else self.operations.new_id()
        # The run outlives this call, and with it the call's deadline and patience.
        context = replace(context.nested().within(folder), run_id=id, deadline=None, patience=None)
        setup = await self._prepare(request, await Origin.open(folder, context), earlier)
        if request.dry_run:
            return await self._planned(setup)
        await set_caps(setup.ferrum.metering, new_caps, id)
        await self._launch(setup, earlier)
        return setup.progress.snapshot()

    async def find(self, id: str, context: CallContext) -> Progress:
        await self.wake()
        # In this order: a run that is no longer live has been stored.
        live = self._live.get(id)
        stored = await self._store.find(id=id)
        if not stored or not (OPERATOR in context.scopes or stored[0].owner.admits(context)):
            raise NotFoundError(
                f"there is no run {id!r} under the workspace roots; `agent_list` lists the runs",
                field="run_id",
            )
        progress = live[0].progress if live else Progress(stored[0].run)
        await spending.tally(self._clients(context).metering, progress.run)
        return progress

    async def latest_id(self, context: CallContext) -> str:
        folder = choose_workspace(context)
        if not (found := await self._latest(1, **await self._own(folder, context))):
            raise NotFoundError(
                f"there is no run in {folder} yet; start one with `agent_start` or `ferrum run`",
                field="run_id",
            )
        return found[0].run.id

    async def page(self, request: pb.ListRunsRequest, context: CallContext) -> pb.ListRunsResponse:
        which = {"status": "running"} if request.running else {}
        if not request.everywhere:
            which |= await self._own(choose_workspace(context, request.workspace), context)
        elif OPERATOR not in context.scopes:
            raise PermissionDeniedError(
                "only an operator may list everybody's runs; leave out `everywhere`",
                field="everywhere",
            )
        page = Page.of(request)
        found = await self._latest(page.limit + 1, page.position, **which)
        shown, token = page.cut(found, lambda stored: stored.run.started_at.ToMicroseconds())
        runs = [(await self.find(stored.run.id, context)).run for stored in shown]
        return pb.ListRunsResponse(runs=runs, next_page_token=token)

    async def task_ids(
        self, names: Sequence[str], workspace: str, run_id: str, context: CallContext
    ) -> list[str]:
        """A task goes by its id, its branch, or its place in a run, by default the latest: T1."""
        if run_id:
            runs = [(await self.find(run_id, context)).run]
        else:
            own = await self._own(choose_workspace(context, workspace), context)
            runs = [stored.run for stored in await self._latest(1, **own)]
        ids = [task.id for run in runs for task in run.tasks]
        numbered = {f"t{number}": id for number, id in enumerate(ids, start=1)}
        branches = {task.branch: task.id for run in runs for task in run.tasks if task.branch}
        given = (branches.get(name) or name.lower().removeprefix("ferrum/") for name in names)
        return [name if name in ids else numbered.get(name, name) for name in given]

    async def work_on(self, request: pb.GetWorkRequest, context: CallContext) -> pb.GetWorkResponse:
        """The latest work that the caller's runs left on a task."""
        (id,) = await self.task_ids([request.task], request.workspace, request.run_id, context)
        async for run_id, task in self._tried(id, request, context):
            if patch := (await self._store.checkpoint(run_id, id)).patch:
                text = decode_mixed(patch)[:_MAX_PATCH_TEXT]
                return pb.GetWorkResponse(run_id=run_id, task=task, patch=patch, text=text)
        raise NotFoundError(
            f"no run left work on a task {id!r}; `ferrum report` lists the tasks", field="task"
        )

    async def wait(self, id: str, seconds: float) -> None:
        if live := self._live.get(id):
            await self.operations.wait(id, replace(live[1], patience=seconds))
            return
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and await self._runs_elsewhere(id):  # noqa: ASYNC110
            await asyncio.sleep(min(left, _SECONDS_BETWEEN_READS))

    async def watch(self, id: str, context: CallContext) -> AsyncGenerator[pb.Run, None]:
        progress = await self.find(id, context)
        while progress.run.status == pb.RUN_STATUS_RUNNING and id not in self._live:
            yield progress.snapshot()
            await asyncio.sleep(_SECONDS_BETWEEN_READS)
            progress = await self.find(id, context)
        async with aclosing(progress.watch()) as states:
            async for state in states:
                yield state

    async def stop(self, id: str, context: CallContext) -> None:
        if live := self._live.get(id):
            await self.operations.cancel(id, live[1])
        else:
            # Another node ends it once it sees this. If that node is gone, its tasks are freed.
            await self._store.abandon(f"{context.principal} stopped it from elsewhere", id=id)

    async def wake(self) -> str:
        """One daemon serves a data folder, so what it finds unfinished was left by a killed one."""
        async with self._waking:
            if not self._daemon:
                node = node_name(self._settings)
                own = {"daemon": node} if self._settings.database_url else {}
                await self._store.abandon("its daemon was killed", **own)
                for clone in self._settings.folder("clones").glob("run-*"):
                    await asyncio.to_thread(shutil.rmtree, clone, ignore_errors=True)
                self._daemon = node
            for id in list(self._ended):
                await self._store.abandon("the database failed as it ended", id=id)
                self._ended.remove(id)
        return self._daemon

    async def _own(self, folder: Path, context: CallContext) -> dict[str, str]:
        """The columns of the caller's runs in a folder. They follow a repository that has moved."""
        with suppress(PermissionDeniedError):
            key, *_ = await repository_keys(folder, context)
            owner = Owner(context.principal, key, folder.as_uri())
            for folder_uri, node in await self._store.places(owner):
                if is_here(self._settings, node) and _is_gone(folder_uri):
                    await self._store.move(owner, folder_uri, node)
        return {"principal": context.principal, "folder_uri": folder.as_uri()}

    async def _latest(self, limit: int, before_us: int = 0, /, **which: str) -> list[StoredRun]:
        await self.wake()
        return await self._store.find(limit, before_us, **which)

    async def _tried(
        self, id: str, request: pb.GetWorkRequest, context: CallContext
    ) -> AsyncIterator[tuple[str, pb.Task]]:
        """What the caller's runs made of a task, the latest first."""
        if request.run_id:
            run = (await self.find(request.run_id, context)).run
            for task in (task for task in run.tasks if task.id == id):
                yield run.id, task
            return
        origin = await open_origin(request.workspace, context)
        for record in await self._store.records(origin.key, id=id):
            (stored,) = await self._store.find(id=record.run_id)
            if stored.owner.admits(context):
                yield record.run_id, record.task

    async def _runs_elsewhere(self, id: str) -> bool:
        return id not in self._live and bool(await self._store.find(id=id, status="running"))

    async def _to_resume(
        self, request: pb.StartRunRequest, folder: Path, context: CallContext
    ) -> StoredRun | None:
        which = {} if request.resume == "latest" else {"id": request.resume}
        if found := await self._latest(1, **await self._own(folder, context), **which):
            return found[0]
        if which or not (request.agent or request.agent_command or request.model):
            raise NotFoundError(
                f"{folder} has no run {which.get('id', 'yet')}, so none to resume; start a new one",
                field="resume",
            )
        return None

    async def _prepare(
        self, request: pb.StartRunRequest, origin: Origin, earlier: StoredRun | None
    ) -> Setup:
        """Find all that could be wrong before anything is begun."""
        tasks = read_tasks(origin.folder)
        ferrum = self._clients(origin.context)
        executor, notes = await choose_executor(ferrum, request)
        if earlier:
            origin = await origin.at(earlier.run.base_commit)
            state = terms.reopened(earlier, tasks)
        else:
            state = self._new_state(origin, tasks)
        state.model = executor.about.model
        state.executor.CopyFrom(executor.about)
        state.notes.extend(
            [introduction(executor.about), *notes, spending.caps_in_words(request, executor.about)]
        )
        state.notes.extend(await origin.notes())
        return Setup(
            request=request,
            ferrum=ferrum,
            origin=origin,
            tasks=tasks,
            executor=executor,
            progress=Progress(state),
            clients=self._clients,
            baselines=Baselines(self._settings, origin.folder, origin.context),
            clones=self._settings.home / "clones",
            clock=Clock(time.time() + request.caps.seconds if request.caps.seconds else None),
            pauses=Pauses(partial(spending.tokens_used, ferrum.metering, state.id)),
        )

    def _new_state(self, origin: Origin, tasks: Sequence[Task]) -> pb.Run:
        id = origin.context.run_id
        state = pb.Run(id=id, status=pb.RUN_STATUS_RUNNING, base_commit=origin.base)
        state.records = str(self._settings.folder("runs") / id)
        state.started_at.GetCurrentTime()
        for task in tasks:
            state.tasks.add(id=task.id, title=task.title, status=pb.TASK_STATUS_PENDING)
        return state

    async def _planned(self, setup: Setup) -> pb.Run:
        state, tasks = setup.progress.run, {task.id: task for task in setup.tasks}
        files = await setup.origin.files()
        for outcome in (one for one in state.tasks if one.status == pb.TASK_STATUS_PENDING):
            task = tasks[outcome.id]
            history = await self._store.records(setup.origin.key, fingerprint=task.fingerprint)
            if not await take_over(setup.origin, history, task, state, outcome):
                terms.foresee(task, files, outcome)
        state.status, state.id, state.records = pb.RUN_STATUS_PLANNED, "", ""
        return state

    async def _launch(self, setup: Setup, earlier: StoredRun | None) -> None:
        state, origin, daemon = setup.progress.run, setup.origin, await self.wake()
        secret = earlier.terms.plan_secret if earlier else secrets.token_hex(16)
        kept = Terms(setup.request, setup.clock.deadline, daemon, secret)
        if not earlier:
            owner = Owner(origin.context.principal, origin.key, origin.folder.as_uri())
            fingerprints = {task.id: task.fingerprint for task in setup.tasks}
            await self._store.add(StoredRun(state, owner, kept, fingerprints))
        elif not await self._store.reopen(state, kept):
            raise PreconditionError(f"{state.id} has just been resumed by someone else; watch it")
        run = Run(setup, self._store, Chronicle(setup.ferrum, state, secret))
        try:
            self._settings.folder("clones")
            self.operations.start(state.id, self._work(run), origin.context)
        except Exception as error:
            await self._store.abandon(str(error), id=state.id)
            raise
        self._live[state.id] = run, origin.context

    async def _work(self, run: Run) -> None:
        id = run.progress.run.id
        heeding = asyncio.create_task(self._heed_other_nodes(id))
        try:
            await run.work()
        finally:
            heeding.cancel()
            del self._live[id]
            self._ended.add(id)
        await asyncio.to_thread(self._drop_old_records)

    async def _heed_other_nodes(self, id: str) -> None:
        while self._settings.database_url:
            await asyncio.sleep(_SECONDS_BETWEEN_READS)
            with suppress(UnavailableError):
                if not await self._store.find(id=id, status="running"):
                    await self.operations.cancel(id, self._live[id][1])

    def _drop_old_records(self) -> None:
        folders = sorted(self._settings.folder("runs").glob("*-*/"), key=_age)
        for old in folders[:-KEPT_RECORDS]:
            if old.name not in self._live:
                shutil.rmtree(old, ignore_errors=True)


async def open_origin(workspace: str, context: CallContext) -> Origin:
    folder = choose_workspace(context, workspace)
    return await Origin.open(folder, context.within(folder))


def _is_gone(folder_uri: str) -> bool:
    return not os.path.lexists(unquote_to_bytes(folder_uri.removeprefix("file://")) + b"/.git")


def _age(folder: Path) -> float:
    return folder.stat().st_mtime if folder.exists() else 0
