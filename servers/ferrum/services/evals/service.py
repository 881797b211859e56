"""The evals servicer."""

import asyncio

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError
from ferrum.core.database import Database
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.engines.repository import repository_keys
from ferrum.services.evals import attempts, latest, scoring
from ferrum.services.evals.comparison import compare
from ferrum.services.evals.migrations import MIGRATIONS
from ferrum.services.evals.performance import Selected, told_apart
from ferrum.services.evals.transfer import transfer


class EvalsService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._database = Database(settings, "evals", MIGRATIONS)

    async def score_trajectory(
        self, request: pb.ScoreTrajectoryRequest, context: CallContext
    ) -> pb.ScoreTrajectoryResponse:
        calls, folder = await scoring.calls_of(request, self.clients(context).memory)
        if not folder and (context.roots or request.workspace):
            folder = str(choose_workspace(context, request.workspace))
        return await asyncio.to_thread(scoring.score, request, calls, folder)

    async def compute_transfer(
        self, request: pb.ComputeTransferRequest, context: CallContext
    ) -> pb.ComputeTransferResponse:
        return await asyncio.to_thread(transfer, request)

    async def record_transfer(
        self, request: pb.RecordTransferRequest, context: CallContext
    ) -> pb.RecordTransferResponse:
        key, *_ = await _keys(request.workspace, context)
        figures = await self.compute_transfer(request.matrix, context)
        await self._database.write(lambda t: latest.record(t, key, request, figures))
        return pb.RecordTransferResponse(figures=figures)

    async def get_transfer(
        self, request: pb.GetTransferRequest, context: CallContext
    ) -> pb.GetTransferResponse:
        keys = await _keys(request.workspace, context)
        return await self._database.read(lambda t: latest.get(t, keys))

    async def compare_setups(
        self, request: pb.CompareSetupsRequest, context: CallContext
    ) -> pb.CompareSetupsResponse:
        async def trials(setup: pb.Setup, field: str) -> list[tuple[str, pb.Trial]]:
            if not setup.HasField("rows"):
                return [("", trial) for trial in setup.trials]
            if setup.trials:
                raise InvalidArgumentError(
                    f"in `{field}`, give `trials` or `rows`, not both", field=field
                )
            keys = await _keys(request.workspace, context)
            return await self._database.read(lambda t: Selected(t, keys, setup.rows).trials())

        a, b = told_apart(await trials(request.a, "a"), await trials(request.b, "b"))
        return await asyncio.to_thread(compare, a, b)

    async def record_attempts(
        self, request: pb.RecordAttemptsRequest, context: CallContext
    ) -> pb.RecordAttemptsResponse:
        key, *_ = await _keys(request.workspace, context)
        await self._database.write(lambda t: attempts.record(t, key, request.attempts))
        return pb.RecordAttemptsResponse()

    async def query_performance(
        self, request: pb.QueryPerformanceRequest, context: CallContext
    ) -> pb.QueryPerformanceResponse:
        keys = await _keys(request.workspace, context)
        return await self._database.read(lambda t: Selected(t, keys, request.only).page(request))

    async def aclose(self) -> None:
        self._database.close()


async def _keys(workspace: str, context: CallContext) -> list[str]:
    return await repository_keys(choose_workspace(context, workspace), context)
