"""The persona servicer."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError, PermissionDeniedError
from ferrum.client.context import AGENT, OPERATOR
from ferrum.core.database import Database
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.engines.retrieval import Corpus
from ferrum.services.persona import assets, skills
from ferrum.services.persona.context import ContextBuilder
from ferrum.services.persona.decisions import Decisions
from ferrum.services.persona.history import History
from ferrum.services.persona.interactions import Interactions
from ferrum.services.persona.migrations import MIGRATIONS
from ferrum.services.persona.rewriter import Rewriter
from ferrum.services.persona.values import Key, namespace_named

T = TypeVar("T")

_DEFAULT_MAX_TOKENS = 4000


class _Named(Protocol):
    namespace: str
    name: str


class PersonaService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._database = Database(settings, "persona", MIGRATIONS)
        self._corpus = Corpus(self._database, settings)
        self._decisions = Decisions(self._database, self._corpus)
        self._interactions = Interactions(self._database, self._corpus)
        self._contexts = ContextBuilder(self._database, self._corpus, self._interactions)
        self._rewriter = Rewriter(self._database)

    async def build_context(
        self, request: pb.BuildContextRequest, context: CallContext
    ) -> pb.BuildContextResponse:
        budget = request.max_tokens or _DEFAULT_MAX_TOKENS
        return await self._contexts.build(namespace_named(request.namespace), request.task, budget)

    async def list_assets(
        self, request: pb.ListAssetsRequest, context: CallContext
    ) -> pb.ListAssetsResponse:
        namespace, page = namespace_named(request.namespace), Page.of(request)
        return await self._database.read(
            lambda tx: assets.in_force(tx, namespace, request.kind, page)
        )

    async def get_asset(
        self, request: pb.GetAssetRequest, context: CallContext
    ) -> pb.GetAssetResponse:
        person = _admits_unapproved(request, context)
        return await self._read(
            _key(request, request.kind),
            lambda history: assets.get(history, request.version, for_person=person),
        )

    async def diff_versions(
        self, request: pb.DiffVersionsRequest, context: CallContext
    ) -> pb.DiffVersionsResponse:
        person = _admits_unapproved(request, context)
        old, new = request.from_version, request.to_version
        diff = await self._read(
            _key(request, request.kind),
            lambda history: assets.diff(history, old, new, for_person=person),
        )
        return pb.DiffVersionsResponse(diff=diff)

    async def propose(self, request: pb.ProposeRequest, context: CallContext) -> pb.ProposeResponse:
        key = _key(request, request.kind)
        version = await self._database.write(lambda tx: assets.propose(tx, key, request, context))
        return pb.ProposeResponse(version=version.number, state=version.state)

    async def use_skill(
        self, request: pb.UseSkillRequest, context: CallContext
    ) -> pb.UseSkillResponse:
        if request.bundled:
            if AGENT not in context.scopes:
                raise PermissionDeniedError(
                    "only a person can put a skill in force", field="bundled"
                )
            install = partial(skills.install, _key(request), request.bundled, context)
            await self._database.write(install)
        return await self._change(_key(request), skills.use)

    async def record_feedback(
        self, request: pb.RecordFeedbackRequest, context: CallContext
    ) -> pb.RecordFeedbackResponse:
        response, draft = await self._change(
            _key(request), lambda history: skills.record(history, request, context)
        )
        if draft:
            self._rewriter.start(draft, self.clients(context))
        return response

    async def log_interaction(
        self, request: pb.LogInteractionRequest, context: CallContext
    ) -> pb.LogInteractionResponse:
        id = await self._interactions.log(namespace_named(request.namespace), request, context)
        return pb.LogInteractionResponse(id=id)

    async def search_interactions(
        self, request: pb.SearchInteractionsRequest, context: CallContext
    ) -> pb.SearchInteractionsResponse:
        namespace, page = namespace_named(request.namespace), Page.of(request)
        if request.query.strip():
            return await self._interactions.search(namespace, request.query, page)
        return await self._interactions.latest(namespace, page)

    async def forget_interactions(
        self, request: pb.ForgetInteractionsRequest, context: CallContext
    ) -> pb.ForgetInteractionsResponse:
        if bool(request.ids) == request.everything:
            raise InvalidArgumentError(
                "give either the `ids` to forget or `everything`", field="ids"
            )
        ids = None if request.everything else request.ids
        return await self._interactions.forget(namespace_named(request.namespace), ids)

    async def set_asset(
        self, request: pb.SetAssetRequest, context: CallContext
    ) -> pb.SetAssetResponse:
        key = _key(request, request.kind)
        words = await self._database.read(lambda tx: assets.words_of(tx, key, request))
        return pb.SetAssetResponse(asset=await self._decisions.set(key, words, context))

    async def list_proposals(
        self, request: pb.ListProposalsRequest, context: CallContext
    ) -> pb.ListProposalsResponse:
        return await self._decisions.pending(request, context)

    async def decide(self, request: pb.DecideRequest, context: CallContext) -> pb.DecideResponse:
        return pb.DecideResponse(asset=await self._decisions.decide(request, context))

    async def roll_back(
        self, request: pb.RollBackRequest, context: CallContext
    ) -> pb.RollBackResponse:
        key = _key(request, request.kind)
        asset = await self._decisions.roll_back(key, request.version, context)
        return pb.RollBackResponse(asset=asset)

    async def remove_asset(
        self, request: pb.RemoveAssetRequest, context: CallContext
    ) -> pb.RemoveAssetResponse:
        erased = await self._decisions.remove(_key(request, request.kind))
        return pb.RemoveAssetResponse(erased=erased)

    async def configure_skill(
        self, request: pb.ConfigureSkillRequest, context: CallContext
    ) -> pb.ConfigureSkillResponse:
        skill = await self._change(
            _key(request), lambda history: skills.configure(history, request)
        )
        return pb.ConfigureSkillResponse(skill=skill)

    async def list_feedback(
        self, request: pb.ListFeedbackRequest, context: CallContext
    ) -> pb.ListFeedbackResponse:
        page = Page.of(request)
        return await self._read(_key(request), lambda history: skills.list_feedback(history, page))

    async def draft_revision(
        self, request: pb.DraftRevisionRequest, context: CallContext
    ) -> pb.DraftRevisionResponse:
        draft = await self._change(
            _key(request), lambda history: skills.draft_now(history, context)
        )
        if draft.version.author == pb.AUTHOR_TEMPLATE:
            rewriting = self._rewriter.start(draft, self.clients(context))
            await asyncio.wait([rewriting], timeout=context.patience)
        number = draft.version.number
        proposal = await self._read(
            draft.key, lambda history: history.as_proposal(history.version(number, unapproved=True))
        )
        return pb.DraftRevisionResponse(proposal=proposal)

    @property
    def busy(self) -> bool:
        return self._rewriter.busy

    async def end_work(self) -> None:
        await self._rewriter.aclose()

    async def aclose(self) -> None:
        await self.end_work()
        self._corpus.close()
        self._database.close()

    async def _read(self, key: Key, work: Callable[[History], T]) -> T:
        return await self._database.read(lambda tx: work(History.of(tx, key)))

    async def _change(self, key: Key, work: Callable[[History], T]) -> T:
        return await self._database.write(lambda tx: work(History.of(tx, key)))


def _key(request: _Named, kind: pb.Kind.ValueType = pb.KIND_SKILL) -> Key:
    return Key.of(request.namespace, kind, request.name)


def _admits_unapproved(
    request: pb.GetAssetRequest | pb.DiffVersionsRequest, context: CallContext
) -> bool:
    if request.include_unapproved and OPERATOR not in context.scopes:
        raise PermissionDeniedError(
            f"reading unapproved versions needs the {OPERATOR} scope", field="include_unapproved"
        )
    return request.include_unapproved
