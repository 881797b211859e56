"""The knowledge servicer."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError, PermissionDeniedError
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.knowledge.answering import PASSAGES, answer
from ferrum.services.knowledge.indexing import Indexing
from ferrum.services.knowledge.listing import list_documents
from ferrum.services.knowledge.reach import Reach, View
from ferrum.services.knowledge.searching import search
from ferrum.services.knowledge.sources import Source
from ferrum.services.knowledge.store import Store
from ferrum.services.knowledge.work import Work

_DEFAULT_RESULTS = 10
_DEFAULT_DOCUMENTS = 50


class KnowledgeService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._store = Store(settings)
        self._work = Work()

    def add_source(
        self, request: pb.AddSourceRequest, context: CallContext
    ) -> AsyncGenerator[pb.AddSourceResponse, None]:
        reach = self._reach(context)
        library = reach.library(request.library)
        source = Source.at(library, reach.locate(request.path, request.workspace))
        return self._work.begin(
            lambda progress: Indexing(self._store, reach, progress).add(source),
            pb.AddSourceResponse,
            context,
        )

    def sync_sources(
        self, request: pb.SyncSourcesRequest, context: CallContext
    ) -> AsyncGenerator[pb.SyncSourcesResponse, None]:
        reach = self._reach(context)
        view = reach.view(request.library)
        return self._work.begin(
            lambda progress: Indexing(self._store, reach, progress).sync(view),
            pb.SyncSourcesResponse,
            context,
        )

    async def search_passages(
        self, request: pb.SearchPassagesRequest, context: CallContext
    ) -> pb.SearchPassagesResponse:
        reach = self._reach(context)
        library, query = reach.library(request.library), _words(request.query, "query")
        found = await search(self._store, reach, library, query, request.limit or _DEFAULT_RESULTS)
        return pb.SearchPassagesResponse(
            results=[passage for passage, _ in found.passages], mode=found.mode, note=found.note
        )

    def ask_question(
        self, request: pb.AskQuestionRequest, context: CallContext
    ) -> AsyncGenerator[pb.AskQuestionResponse, None]:
        if context.read_only:
            raise PermissionDeniedError(
                "this token is read-only, and asking may spend money or download a model; "
                "use `knowledge_search`"
            )
        reach = self._reach(context)
        library, question = reach.library(request.library), _words(request.question, "question")
        # The work may outlive this call, and with it the call's deadline and patience.
        inference = self.clients(replace(context, deadline=None, patience=None)).inference

        async def ask(progress: Progress) -> pb.Answer:
            progress.message = "searching"
            found = await search(self._store, reach, library, question, PASSAGES)
            return await answer(question, found, inference, progress)

        return self._work.begin(ask, pb.AskQuestionResponse, context)

    async def list_documents(
        self, request: pb.ListDocumentsRequest, context: CallContext
    ) -> pb.ListDocumentsResponse:
        view = self._reach(context).view(request.library)
        return await list_documents(self._store, view, Page.of(request, _DEFAULT_DOCUMENTS))

    async def remove_source(
        self, request: pb.RemoveSourceRequest, context: CallContext
    ) -> pb.RemoveSourceResponse:
        reach = self._reach(context)
        library, path = reach.library(request.library), reach.spell(request.path, request.workspace)
        # A source that has since become a link is still known by its old path.
        known = await self._store.sources(View(frozenset({library}), (path,)))
        if not (known and reach.touches(path)):
            path = reach.locate(request.path, request.workspace)
        removed = await self._store.remove(library, path)
        return pb.RemoveSourceResponse(removed=removed, erased=await self._store.database.scrub())

    async def wait_operation(
        self, request: pb.WaitOperationRequest, context: CallContext
    ) -> AsyncGenerator[pb.WaitOperationResponse, None]:
        if request.cancel:
            await self._work.cancel(request.id, context)
        states = self._work.follow(request.id, pb.WaitOperationResponse, context)
        async with aclosing(states):
            async for state in states:
                yield state

    @property
    def busy(self) -> bool:
        return self._work.busy

    async def end_work(self) -> None:
        await self._work.aclose()

    async def aclose(self) -> None:
        self._store.close()

    def _reach(self, context: CallContext) -> Reach:
        return Reach(context, self.settings.home.resolve())


def _words(text: str, field: str) -> str:
    if not text.strip():
        raise InvalidArgumentError(f"`{field}` is blank; give it some words", field=field)
    return text.strip()
