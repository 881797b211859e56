"""The learning servicer."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.learning.v1 import learning_pb2 as pb
from ferrum.api.learning.v1 import lessons_pb2 as lessons
from ferrum.client import CallContext, Channel
from ferrum.core.database import Database
from ferrum.core.guardrails import is_secret_name
from ferrum.core.operations import Operations
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.engines.namespaces import Addressed
from ferrum.services.learning import answers, episodes
from ferrum.services.learning.dreaming.cycle import Dream
from ferrum.services.learning.files import Reach, folders_of
from ferrum.services.learning.importing import LISTED, Import
from ferrum.services.learning.lessons import standing, wording
from ferrum.services.learning.lessons.fitting import recall
from ferrum.services.learning.lessons.library import Library
from ferrum.services.learning.migrations import MIGRATIONS
from ferrum.services.learning.places import Place, Places
from ferrum.services.learning.traces import Redactor, to_atif

T = TypeVar("T")
State = TypeVar(
    "State",
    pb.ImportTracesResponse,
    pb.WaitImportResponse,
    lessons.DreamResponse,
    lessons.WaitDreamResponse,
)

_SHORTEST_SECRET = 12


class LearningService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._imports = Operations[pb.Report]("import")
        self._dreams = Operations[lessons.DreamReport]("dream")
        self._database = Database(settings, "learning", MIGRATIONS)
        self._progress: dict[str, Progress] = {}

    async def import_traces(
        self, request: pb.ImportTracesRequest, context: CallContext
    ) -> pb.ImportTracesResponse:
        reach = self._reach(context)
        paths = [reach.locate(path, request.workspace, "paths") for path in request.paths]
        work = self._import(request, _unhurried(context))
        if request.project:
            project = reach.locate(request.project, request.workspace, "project")
            work.project = await folders_of(project, context)
        work.dry_run = request.dry_run
        work.limit = request.limit if request.HasField("limit") else LISTED
        id = self._imports.new_id()
        showing = self._showing(id, work.progress, partial(work.of_paths, paths, reach))
        task = await self._imports.run(id, showing, context)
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

    async def dream(
        self, request: lessons.DreamRequest, context: CallContext
    ) -> lessons.DreamResponse:
        id = self._dreams.new_id()
        library = await self._library(request, _unhurried(context))
        dream = Dream(id, library, request, _redactor(context))
        task = await self._dreams.run(id, self._showing(id, dream.progress, dream.run), context)
        return self._state(lessons.DreamResponse(id=id), task)

    async def wait_dream(
        self, request: lessons.WaitDreamRequest, context: CallContext
    ) -> lessons.WaitDreamResponse:
        wait = self._dreams.cancel if request.cancel else self._dreams.wait
        task = await wait(request.id, context)
        return self._state(lessons.WaitDreamResponse(id=request.id), task)

    async def recall_lessons(
        self, request: lessons.RecallLessonsRequest, context: CallContext
    ) -> lessons.RecallLessonsResponse:
        library = await self._library(request, context)
        found = await library.visit(lambda shelf: recall(shelf, request))
        return lessons.RecallLessonsResponse(lessons=found, briefing=wording.briefing(found))

    async def record_outcome(
        self, request: lessons.RecordOutcomeRequest, context: CallContext
    ) -> lessons.RecordOutcomeResponse:
        library = await self._library(request, context)
        changed = await library.visit(lambda shelf: standing.count(shelf, request))
        return lessons.RecordOutcomeResponse(changed=changed)

    async def list_lessons(
        self, request: lessons.ListLessonsRequest, context: CallContext
    ) -> lessons.ListLessonsResponse:
        library = await self._library(request, context)
        return await library.visit(partial(answers.page, library, request))

    async def explain_lesson(
        self, request: lessons.ExplainLessonRequest, context: CallContext
    ) -> lessons.ExplainLessonResponse:
        library = await self._library(request, context)
        return await answers.explain(library, request.id, _redactor(context))

    async def decide_lesson(
        self, request: lessons.DecideLessonRequest, context: CallContext
    ) -> lessons.DecideLessonResponse:
        lesson = await answers.decide(await self._library(request, context), request)
        return lessons.DecideLessonResponse(lesson=lesson)

    async def export_lessons(
        self, request: lessons.ExportLessonsRequest, context: CallContext
    ) -> lessons.ExportLessonsResponse:
        library = await self._library(request, context)
        every = await library.visit(lambda shelf: shelf.lessons.values())
        active = [lesson for lesson in every if lesson.state == lessons.LESSON_STATE_ACTIVE]
        return lessons.ExportLessonsResponse(markdown=wording.exported(active), lessons=len(active))

    @property
    def busy(self) -> bool:
        return self._imports.busy or self._dreams.busy

    async def end_work(self) -> None:
        await self._imports.aclose()
        await self._dreams.aclose()

    async def aclose(self) -> None:
        self._database.close()

    async def _library(self, request: Addressed, context: CallContext) -> Library:
        journals = self.settings.folder("dreams")
        return await Library.open(self._database, journals, self.clients(context), request)

    async def _showing(self, id: str, progress: Progress, work: Callable[[], Awaitable[T]]) -> T:
        self._progress[id] = progress
        try:
            return await work()
        finally:
            del self._progress[id]

    def _reach(self, context: CallContext) -> Reach:
        return Reach(context, self.settings.home.resolve())

    def _import(
        self, request: pb.ImportTracesRequest | pb.RecordTraceRequest, context: CallContext
    ) -> Import:
        callers = Place(self.clients(context), request.namespace, request.workspace)
        places = Places(callers, self._reach(context))
        return Import(places=places, redactor=_redactor(context), domain=request.domain)

    def _state(self, state: State, task: asyncio.Task[Any]) -> State:
        if not task.done():
            state.status = lessons.STATUS_RUNNING
            state.progress.CopyFrom(self._progress.get(state.id, Progress()))
        elif task.cancelled():
            state.status = lessons.STATUS_CANCELLED
        else:
            state.status = lessons.STATUS_DONE
            state.report.CopyFrom(task.result())
        return state


def _unhurried(context: CallContext) -> CallContext:
    """For work that may outlive its call, and with it the call's deadline and patience."""
    return replace(context, deadline=None, patience=None)


def _redactor(context: CallContext) -> Redactor:
    """The caller's own keys are known, whatever their shape."""
    variables = {**context.variables, **context.for_agents, **context.providers}
    secrets = {value for name, value in variables.items() if is_secret_name(name)}
    known = sorted((one for one in secrets if len(one) >= _SHORTEST_SECRET), key=len, reverse=True)
    return Redactor(home=context.environment.get("HOME", ""), known=known)
