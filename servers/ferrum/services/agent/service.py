"""The agent servicer."""

import shutil
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.agent.v1 import verify_pb2
from ferrum.api.inference.v1.inference_pb2 import PURPOSE_CODE
from ferrum.client import CallContext, Channel, NotFoundError, PreconditionError
from ferrum.core.operations import Operations
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.services.agent.executors.model import Model
from ferrum.services.agent.origin import Origin
from ferrum.services.agent.progress import Progress, conclude
from ferrum.services.agent.report import report, summary
from ferrum.services.agent.run import Run
from ferrum.services.agent.store import Owner, RunStore
from ferrum.services.agent.task_list import read_tasks
from ferrum.services.agent.verify.verifications import Verifications


class AgentService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._store = RunStore(settings)
        self._operations: Operations[None] = Operations("run")
        self._live: dict[str, Run] = {}
        self._verifications = Verifications(settings, self.clients)

    async def verify_change(
        self, request: verify_pb2.VerifyChangeRequest, context: CallContext
    ) -> verify_pb2.VerifyChangeResponse:
        return await self._verifications.verify(request, context)

    async def start_run(
        self, request: pb.StartRunRequest, context: CallContext
    ) -> pb.StartRunResponse:
        folder = choose_workspace(context, request.workspace)
        id = self._operations.new_id()
        # The run outlives this call, and with it the call's deadline and patience.
        context = replace(context.within(folder), run_id=id, deadline=None, patience=None)
        run = await self._prepare(await Origin.open(folder, context), request.model)
        if rivals := [other for other, live in self._live.items() if live.origin.folder == folder]:
            raise PreconditionError(
                f"{rivals[0]} is working {folder} already; wait for it, or stop it"
            )
        if not self._live:
            # One daemon serves a data folder, so any clone there was left by one that was killed.
            shutil.rmtree(run.clones, ignore_errors=True)
            self.settings.folder("clones")
        self._live[id] = run
        try:
            owner = Owner(context.principal, run.origin.key, folder.as_uri())
            await self._store.add(run.progress.run, owner, [task.fingerprint for task in run.tasks])
            self._operations.start(id, self._work(run), context)
        except BaseException:
            del self._live[id]
            raise
        return pb.StartRunResponse(run_id=id, notes=run.progress.run.notes)

    async def get_run(self, request: pb.GetRunRequest, context: CallContext) -> pb.GetRunResponse:
        progress = await self._find(request.run_id, context)
        if request.wait_seconds and request.run_id in self._live:
            await self._operations.wait(
                request.run_id, replace(context, patience=request.wait_seconds)
            )
        return pb.GetRunResponse(run=progress.snapshot())

    async def get_report(
        self, request: pb.GetReportRequest, context: CallContext
    ) -> pb.GetReportResponse:
        progress = await self._find(request.run_id, context)
        return pb.GetReportResponse(markdown=report(progress.run))

    async def watch_run(
        self, request: pb.WatchRunRequest, context: CallContext
    ) -> AsyncGenerator[pb.WatchRunResponse, None]:
        async with aclosing((await self._find(request.run_id, context)).watch()) as states:
            async for state in states:
                yield pb.WatchRunResponse(run=state, progress=summary(state))

    async def stop_run(
        self, request: pb.StopRunRequest, context: CallContext
    ) -> pb.StopRunResponse:
        progress = await self._find(request.run_id, context)
        if request.run_id in self._live:
            await self._operations.cancel(request.run_id, context)
        return pb.StopRunResponse(status=progress.run.status)

    @property
    def busy(self) -> bool:
        return self._operations.busy or self._verifications.busy

    async def end_work(self) -> None:
        await self._operations.aclose()
        await self._verifications.aclose()

    async def aclose(self) -> None:
        self._store.close()

    async def _prepare(self, origin: Origin, model_name: str) -> Run:
        """Find all that could be wrong before anything is begun."""
        tasks = read_tasks(origin.folder)
        described = await self.clients(origin.context).inference.describe_model(
            model=model_name, purpose=PURPOSE_CODE
        )
        state = pb.Run(
            id=origin.context.run_id, status=pb.RUN_STATUS_RUNNING, model=described.model
        )
        for task in tasks:
            state.tasks.add(id=task.id, title=task.title, status=pb.TASK_STATUS_PENDING)
        progress = Progress(state)
        model = Model(described, progress.report)
        state.notes.extend([*model.notes(), *await origin.notes()])
        clones = self.settings.folder("clones")
        return Run(origin, tasks, model, progress, self._store, self.clients, clones)

    async def _work(self, run: Run) -> None:
        try:
            await run.work()
        finally:
            del self._live[run.progress.run.id]

    async def _find(self, id: str, context: CallContext) -> Progress:
        # In this order: a run that is no longer live has been stored.
        live = self._live.get(id)
        stored = await self._store.get(id)
        if stored is None or not stored[1].admits(context):
            raise NotFoundError(f"there is no run {id!r} under the workspace roots")
        state, _ = stored
        if state.status == pb.RUN_STATUS_RUNNING and not live:
            conclude(state, pb.RUN_STATUS_CANCELLED, "its daemon was killed")
        return live.progress if live else Progress(state)
