"""The experiments servicer."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.client import CallContext, Channel, PermissionDeniedError
from ferrum.client.context import OPERATOR
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.services.experiments import report, suites
from ferrum.services.experiments.experiments import Experiments
from ferrum.services.experiments.history import from_history
from ferrum.services.experiments.store import Store

_REPORTED, _COMMITS = 10, 50


class ExperimentsService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._store = Store(settings)
        self._experiments = Experiments(settings, self.clients, self._store)

    async def start_experiment(
        self, request: pb.StartExperimentRequest, context: CallContext
    ) -> pb.StartExperimentResponse:
        state = await self._experiments.start(request, _within(request.workspace, context))
        return pb.StartExperimentResponse(experiment=state)

    async def get_experiment(
        self, request: pb.GetExperimentRequest, context: CallContext
    ) -> pb.GetExperimentResponse:
        context = _within(request.workspace, context)
        state = await self._experiments.find(request.id, context, request.wait_seconds)
        return pb.GetExperimentResponse(experiment=state)

    async def stop_experiment(
        self, request: pb.StopExperimentRequest, context: CallContext
    ) -> pb.StopExperimentResponse:
        if not request.everywhere:
            stopped = await self._experiments.stop(request.id, _within(request.workspace, context))
        elif OPERATOR in context.scopes:
            stopped = await self._experiments.stop_all()
        else:
            raise PermissionDeniedError(
                "only an operator may stop everybody's experiments; leave out `everywhere`",
                field="everywhere",
            )
        return pb.StopExperimentResponse(stopped=stopped)

    async def list_experiments(
        self, request: pb.ListExperimentsRequest, context: CallContext
    ) -> pb.ListExperimentsResponse:
        context, page = _within(request.workspace, context), Page.of(request)
        found = await self._experiments.latest(context, page.limit + 1, before_us=page.position)
        shown, token = page.cut(found, lambda state: state.started_at.ToMicroseconds())
        for state in shown:
            for name in ("notes", "comparisons", "matrix", "transfer"):
                state.ClearField(name)
        return pb.ListExperimentsResponse(experiments=shown, next_page_token=token)

    async def get_report(
        self, request: pb.GetReportRequest, context: CallContext
    ) -> pb.GetReportResponse:
        context = _within(request.workspace, context)
        ids = request.ids or [one.id for one in await self._experiments.latest(context, _REPORTED)]
        found = [await self._experiments.find(id, context) for id in ids]
        return pb.GetReportResponse(html=await report.page(self.clients(context), found))

    async def get_suite(
        self, request: pb.GetSuiteRequest, context: CallContext
    ) -> pb.GetSuiteResponse:
        folder = choose_workspace(context, request.workspace)
        found = await asyncio.to_thread(suites.load, request.suite, folder, context)
        return pb.GetSuiteResponse(exercises=found)

    async def make_suite(
        self, request: pb.MakeSuiteRequest, context: CallContext
    ) -> AsyncGenerator[pb.MakeSuiteResponse, None]:
        ferrum = self.clients(_within(request.workspace, context))
        async with aclosing(from_history(ferrum, request.last or _COMMITS)) as commits:
            async for commit in commits:
                yield commit

    @property
    def busy(self) -> bool:
        return self._experiments.operations.busy

    async def end_work(self) -> None:
        await self._experiments.operations.aclose()

    async def aclose(self) -> None:
        self._store.close()


def _within(workspace: str, context: CallContext) -> CallContext:
    return context.within(choose_workspace(context, workspace))
