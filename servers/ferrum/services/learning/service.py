"""The learning servicer."""

import asyncio
import hashlib
import json
from dataclasses import replace
from typing import TypeVar

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.learning.v1 import learning_pb2 as pb
from ferrum.client import CallContext, Channel
from ferrum.core.guardrails import is_secret_name
from ferrum.core.operations import Operations
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.learning import episodes
from ferrum.services.learning.files import Reach
from ferrum.services.learning.importing import LISTED, Import
from ferrum.services.learning.places import Place, Places
from ferrum.services.learning.traces import Redactor, to_atif

State = TypeVar("State", pb.ImportTracesResponse, pb.WaitImportResponse)

_SHORTEST_SECRET = 12


class LearningService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._imports = Operations[pb.Report]("import")
        self._progress: dict[str, Progress] = {}

    async def import_traces(
        self, request: pb.ImportTracesRequest, context: CallContext
    ) -> pb.ImportTracesResponse:
        reach = self._reach(context)
        paths = [reach.locate(path, request.workspace) for path in request.paths]
        # The work may outlive this call, and with it the call's deadline and patience.
        work = self._import(request, replace(context, deadline=None, patience=None))
        work.project = reach.locate(request.project, request.workspace) if request.project else None
        work.dry_run = request.dry_run
        work.limit = request.limit if request.HasField("limit") else LISTED
        id = self._imports.new_id()

        async def run() -> pb.Report:
            self._progress[id] = work.progress
            try:
                return await work.of_paths(paths, reach)
            finally:
                del self._progress[id]

        task = await self._imports.run(id, run(), context)
        return self._state(pb.ImportTracesResponse(id=id), task)

    async def wait_import(
        self, request: pb.WaitImportRequest, context: CallContext
    ) -> pb.WaitImportResponse:
        wait = self._imports.cancel if request.cancel else self._imports.wait
        return self._state(pb.WaitImportResponse(id=request.id), await wait(request.id, context))

    async def record_trace(
        self, request: pb.RecordTraceRequest, context: CallContext
    ) -> pb.RecordTraceResponse:
        source = hashlib.sha256(request.text.encode()).hexdigest()
        report = await self._import(request, context).of_text(request.text, source)
        return pb.RecordTraceResponse(report=report)

    async def export_trace(
        self, request: pb.ExportTraceRequest, context: CallContext
    ) -> pb.ExportTraceResponse:
        memory = self.clients(context).memory
        item = await episodes.fetch(memory, request.id, request.namespace, request.workspace)
        trace = await asyncio.to_thread(episodes.to_trace, item, _redactor(context))
        return pb.ExportTraceResponse(atif=json.dumps(to_atif(trace)))

    @property
    def busy(self) -> bool:
        return self._imports.busy

    async def end_work(self) -> None:
        await self._imports.aclose()

    def _reach(self, context: CallContext) -> Reach:
        return Reach(context, self.settings.home.resolve())

    def _import(
        self, request: pb.ImportTracesRequest | pb.RecordTraceRequest, context: CallContext
    ) -> Import:
        callers = Place(self.clients(context), request.namespace, request.workspace)
        places = Places(callers, self._reach(context))
        return Import(places=places, redactor=_redactor(context), domain=request.domain)

    def _state(self, state: State, task: asyncio.Task[pb.Report]) -> State:
        if not task.done():
            state.status = pb.STATUS_RUNNING
            state.progress.CopyFrom(self._progress.get(state.id, Progress()))
        elif task.cancelled():
            state.status = pb.STATUS_CANCELLED
        else:
            state.status = pb.STATUS_DONE
            state.report.CopyFrom(task.result())
        return state


def _redactor(context: CallContext) -> Redactor:
    """The caller's own keys are known, whatever their shape."""
    variables = {**context.variables, **context.for_agents, **context.providers}
    secrets = {value for name, value in variables.items() if is_secret_name(name)}
    known = sorted((one for one in secrets if len(one) >= _SHORTEST_SECRET), key=len, reverse=True)
    return Redactor(home=context.environment.get("HOME", ""), known=known)
