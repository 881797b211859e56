"""The agent servicer."""

import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.agent.v1 import exercise_pb2, verify_pb2
from ferrum.client import (
    CallContext,
    Channel,
    PermissionDeniedError,
)
from ferrum.client.context import AGENT
from ferrum.core.nodes import place_for
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.services.agent import scratch
from ferrum.services.agent.exercises import Exercising
from ferrum.services.agent.merging import Merging
from ferrum.services.agent.report import opening, report, summary
from ferrum.services.agent.runs import Runs, open_origin
from ferrum.services.agent.store import RunStore
from ferrum.services.agent.verify.baselines import Baselines
from ferrum.services.agent.verify.verifications import Verifications


class AgentService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._store = RunStore(settings)
        self._runs = Runs(settings, self.clients, self._store)
        self._verifications = Verifications(settings, self.clients)

    async def verify_change(
        self, request: verify_pb2.VerifyChangeRequest, context: CallContext
    ) -> verify_pb2.VerifyChangeResponse:
        return await self._verifications.verify(request, context)

    async def start_run(
        self, request: pb.StartRunRequest, context: CallContext
    ) -> pb.StartRunResponse:
        run = await self._runs.start(request, context)
        return pb.StartRunResponse(run_id=run.id, notes=opening(run), run=run)

    async def get_run(self, request: pb.GetRunRequest, context: CallContext) -> pb.GetRunResponse:
        id = request.run_id
        if id == "latest":
            id = await self._runs.latest_id(context)
        progress = await self._runs.find(id, context)
        if request.wait_seconds:
            await self._runs.wait(id, request.wait_seconds)
            progress = await self._runs.find(id, context)
        return pb.GetRunResponse(run=progress.snapshot())

    async def get_report(
        self, request: pb.GetReportRequest, context: CallContext
    ) -> pb.GetReportResponse:
        progress = await self._runs.find(request.run_id, context)
        return pb.GetReportResponse(markdown=report(progress.run))

    async def watch_run(
        self, request: pb.WatchRunRequest, context: CallContext
    ) -> AsyncGenerator[pb.WatchRunResponse, None]:
        async with aclosing(self._runs.watch(request.run_id, context)) as states:
            async for state in states:
                yield pb.WatchRunResponse(run=state, progress=summary(state))

    async def stop_run(
        self, request: pb.StopRunRequest, context: CallContext
    ) -> pb.StopRunResponse:
        await self._runs.find(request.run_id, context)
        await self._runs.stop(request.run_id, context)
        progress = await self._runs.find(request.run_id, context)
        return pb.StopRunResponse(status=progress.run.status)

    async def list_runs(
        self, request: pb.ListRunsRequest, context: CallContext
    ) -> pb.ListRunsResponse:
        return await self._runs.page(request, context)

    async def get_work(
        self, request: pb.GetWorkRequest, context: CallContext
    ) -> pb.GetWorkResponse:
        return await self._runs.work_on(request, context)

    async def merge_tasks(
        self, request: pb.MergeTasksRequest, context: CallContext
    ) -> pb.MergeTasksResponse:
        origin = await open_origin(request.workspace, context)
        baselines = Baselines(self.settings, origin.folder, origin.context)
        merging = Merging(origin, self._store, self.clients, baselines)
        folder = await place_for(self.settings, "verifying", secrets.token_hex(6))
        ids = await self._runs.task_ids(request.tasks, request.workspace, "", context)
        return await merging.merge(ids, folder, accept_suspect=request.accept_suspect)

    async def work_exercise(
        self, request: pb.WorkExerciseRequest, context: CallContext
    ) -> pb.WorkExerciseResponse:
        return await (await self._exercising(request, context)).work()

    async def consult(self, request: pb.ConsultRequest, context: CallContext) -> pb.ConsultResponse:
        work = pb.WorkExerciseRequest(
            exercise=request.exercise, terms=request.terms, patch=request.patch
        )
        return await (await self._exercising(work, context)).consult()

    async def lay_out_exercise(
        self, request: pb.LayOutExerciseRequest, context: CallContext
    ) -> pb.LayOutExerciseResponse:
        if AGENT not in context.scopes:
            raise PermissionDeniedError("only Ferrum's own servers may have an exercise laid out")
        work = pb.WorkExerciseRequest(exercise=request.exercise, without=request.without)
        folder = await (await self._exercising(work, context)).lay_out()
        return pb.LayOutExerciseResponse(folder=str(folder))

    async def check_exercises(
        self, request: exercise_pb2.CheckExercisesRequest, context: CallContext
    ) -> exercise_pb2.CheckExercisesResponse:
        context = context.within(choose_workspace(context, request.workspace))
        for exercise in request.exercises:
            await scratch.check(exercise, context)
        return exercise_pb2.CheckExercisesResponse()

    @property
    def busy(self) -> bool:
        return self._runs.operations.busy or self._verifications.busy

    async def end_work(self) -> None:
        await self._runs.operations.aclose()
        await self._verifications.aclose()

    async def aclose(self) -> None:
        self._store.close()

    async def _exercising(
        self, request: pb.WorkExerciseRequest, context: CallContext
    ) -> Exercising:
        folder = await place_for(self.settings, "clones", f"exercise-{secrets.token_hex(6)}")
        return Exercising(self.settings, self.clients, request, context, folder)
