"""The team servicer."""

import math
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path

from ferrum.api.metering.v1.metering_pb2 import Labels
from ferrum.api.team.v1 import team_pb2 as pb
from ferrum.api.team.v1.workflow_pb2 import STATE_ERROR
from ferrum.client import (
    CallContext,
    Channel,
    Ferrum,
    LimitExceededError,
    NotFoundError,
    PreconditionError,
)
from ferrum.client.context import OPERATOR
from ferrum.core.ids import id_for
from ferrum.core.nodes import Shift, is_here
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.engines.caps import set_caps
from ferrum.engines.git import Git
from ferrum.services.team import decisions, intake, scenarios, webhooks
from ferrum.services.team.case import trusted
from ferrum.services.team.record import ENDED, Record
from ferrum.services.team.roles.local import Local
from ferrum.services.team.roles.requests import Request
from ferrum.services.team.store import unknown
from ferrum.services.team.trace import as_markdown
from ferrum.services.team.workflows import Workflows

_PAGE, _MAX_PATCH_TEXT = 50, 50_000
_ID_LENGTH = len("team-") + 12
_SECONDS_TO_STOP = 30


class TeamService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._workflows = Workflows(settings, self.clients)
        self._store = self._workflows.store

    async def submit(self, request: pb.SubmitRequest, context: CallContext) -> pb.SubmitResponse:
        id = _id(request.request_id, context)
        try:
            record = await self._store.get(id)
        except NotFoundError:
            record = await self._admit(id, request, context)
            if request.dry_run:
                return pb.SubmitResponse(notes=record.workflow.notes)
            record = await self._workflows.add(record)
        intake.require_same(record, request, context)
        return pb.SubmitResponse(id=id, state=record.workflow.state, notes=record.workflow.notes)

    async def get_workflow(
        self, request: pb.GetWorkflowRequest, context: CallContext
    ) -> pb.GetWorkflowResponse:
        record = await self._own(request.id, context)
        if request.wait_seconds:
            wait = min(request.wait_seconds, context.patience or math.inf)
            record = await self._workflows.at_rest(record.workflow.id, wait)
        await webhooks.note_failure(self._store, record)
        return pb.GetWorkflowResponse(workflow=record.workflow)

    async def list_workflows(
        self, request: pb.ListWorkflowsRequest, context: CallContext
    ) -> pb.ListWorkflowsResponse:
        whose = None if OPERATOR in context.scopes else context.principal
        return await self._store.page(request, Page.of(request, _PAGE), whose)

    async def get_trace(
        self, request: pb.GetTraceRequest, context: CallContext
    ) -> pb.GetTraceResponse:
        id = (await self._own(request.id, context)).workflow.id
        if request.markdown:
            return pb.GetTraceResponse(markdown=await self._log(id, request.after))
        return pb.GetTraceResponse(events=await self._store.events(id, request.after))

    async def watch(
        self, request: pb.WatchRequest, context: CallContext
    ) -> AsyncGenerator[pb.WatchResponse, None]:
        id, seen = (await self._own(request.id, context)).workflow.id, request.after
        while True:
            news, record = self._workflows.news, await self._store.get(id)
            while seen < record.workflow.events:
                for event in await self._store.events(id, seen):
                    seen = event.sequence
                    yield pb.WatchResponse(event=event)
            if record.workflow.state in (*ENDED, STATE_ERROR) and not record.due:
                return
            await self._workflows.hear(news)

    async def get_context(
        self, request: pb.GetContextRequest, context: CallContext
    ) -> pb.GetContextResponse:
        record = await self._own(request.task_id, context)
        log = await self._log(record.workflow.id)
        return pb.GetContextResponse(workflow=record.workflow, shared=record.sheet.shared, log=log)

    async def get_patch(
        self, request: pb.GetPatchRequest, context: CallContext
    ) -> pb.GetPatchResponse:
        record = await self._own(request.id, context)
        name = record.sheet.patch_paper()
        patch = (await self._store.paper(record.workflow.id, name) or b"") if name else b""
        text = patch.decode(errors="replace")[:_MAX_PATCH_TEXT]
        return pb.GetPatchResponse(patch=patch, text=text)

    async def cancel(self, request: pb.CancelRequest, context: CallContext) -> pb.CancelResponse:
        id = (await self._own(request.id, context, supplies=False)).workflow.id
        await self._workflows.change(id, partial(decisions.cancel, context))
        record = await self._workflows.at_rest(id, _SECONDS_TO_STOP)
        return pb.CancelResponse(state=record.workflow.state)

    async def resume_workflow(
        self, request: pb.ResumeWorkflowRequest, context: CallContext
    ) -> pb.ResumeWorkflowResponse:
        record = await self._own(request.id, context)
        workflow = record.workflow
        await self._workflows.supply(record, context)
        self._workflows.posting.renew_keys(record, context)
        intake.check_amount(request.caps)
        # As the caller, and not on their behalf, since only an operator may raise a budget.
        caller = Ferrum(self._channel, replace(context, servers=None))
        await set_caps(caller.metering, request.caps, workflow.run)
        record = await self._workflows.change(
            workflow.id, partial(decisions.resume, request, context)
        )
        return pb.ResumeWorkflowResponse(state=record.workflow.state)

    async def list_approvals(
        self, request: pb.ListApprovalsRequest, context: CallContext
    ) -> pb.ListApprovalsResponse:
        if request.id:
            return pb.ListApprovalsResponse(
                approvals=[await self._store.question(_plain(request.id))]
            )
        return pb.ListApprovalsResponse(approvals=await self._store.waiting())

    async def decide(self, request: pb.DecideRequest, context: CallContext) -> pb.DecideResponse:
        asked = await self._store.question(_plain(request.id))
        record = await self._workflows.supply(await self._store.get(asked.workflow_id), context)
        # Only the commit that was asked about is ever merged, so another node can do without this.
        if request.approve and is_here(self.settings, record.workflow.node):
            await decisions.require_unchanged(record, asked)
        decide = partial(decisions.decide, asked, request, context)
        return pb.DecideResponse(
            workflow=(await self._workflows.change(asked.workflow_id, decide)).workflow
        )

    async def list_scenarios(
        self, request: pb.ListScenariosRequest, context: CallContext
    ) -> pb.ListScenariosResponse:
        return pb.ListScenariosResponse(scenarios=scenarios.listed())

    async def run_demo(
        self, request: pb.RunDemoRequest, context: CallContext
    ) -> pb.RunDemoResponse:
        name, id = scenarios.named(request.scenario), _id("", context)
        submission = scenarios.submission(name, request)
        if scripted := scenarios.is_scripted(submission):
            submission.notes.append(scenarios.SCRIPTED)
        within = await scenarios.furnish(name, self.settings.folder("scenarios") / id, context)
        record = await self._admit(id, submission, within)
        record.sheet.scenario = name if scripted else ""
        await self._workflows.add(record)
        record = await self._workflows.at_rest(id, context.patience or 86400)
        return pb.RunDemoResponse(
            workflow=record.workflow, scripted=scripted, log=await self._log(id)
        )

    async def answer(self, request: pb.AnswerRequest, context: CallContext) -> pb.AnswerResponse:
        asked = Request.from_json(request.request)
        async with AsyncExitStack() as stack:
            if asked.parcel and self.settings.database_url and OPERATOR in context.scopes:
                parcels = self._workflows.posting.parcels
                opening = parcels.opened(asked.parcel, context, context.roots)
                context = await stack.enter_async_context(opening)
            elif asked.base:
                context = context.within(await _holder_of(asked.base, context, request.workspace))
            else:
                context = replace(context, roots=context.roots[:1])
            ferrum = self.clients(replace(context, run_id=asked.run))
            ferrum = trusted(ferrum) if OPERATOR in context.scopes else ferrum
            local = Local(request.member, ferrum, self.settings)
            try:
                return pb.AnswerResponse(reply=await local.answer(asked))
            except LimitExceededError as error:
                if error.reason == "budget" and await _is_held_by_its_token(ferrum):
                    raise PreconditionError(str(error)) from error  # another worker can do it
                raise

    async def call_agent(
        self, request: pb.CallAgentRequest, context: CallContext
    ) -> pb.CallAgentResponse:
        from ferrum.services.team.calling import call_agent

        return await call_agent(self.settings, request, context.patience)

    @property
    def busy(self) -> bool:
        return self._workflows.busy

    async def resume(self) -> None:
        left = [*await self._store.due(), *await self._store.with_undelivered(0)]
        if any(is_here(self.settings, record.workflow.node) for record in left):
            await self._workflows.launcher.wake()

    async def join(self, shift: Shift) -> None:
        await self._workflows.launcher.wake(shift)

    async def prune(self, before: float) -> dict[str, int]:
        parcels = self._workflows.posting.parcels
        for parcel in {record.sheet.parcel for record in await self._store.not_ended()} - {""}:
            await parcels.keep(parcel)
        return {
            "workflows": await self._store.remove_ended(before),
            "copies of repositories": await parcels.packs.drop_unused(),
        }

    async def end_work(self) -> None:
        await self._workflows.aclose()

    async def aclose(self) -> None:
        self._store.close()

    async def _admit(self, id: str, request: pb.SubmitRequest, context: CallContext) -> Record:
        return await intake.admit(id, request, context, self.clients(context), self.settings)

    async def _own(self, id: str, context: CallContext, *, supplies: bool = True) -> Record:
        if (id := _plain(id)) in ("", "latest"):
            page = await self._store.page(pb.ListWorkflowsRequest(), Page(0, 1), context.principal)
            if not page.workflows:
                raise NotFoundError("you have submitted no workflow yet; see `ferrum team submit`")
            id = page.workflows[0].id
        record = await self._store.get(id)
        if record.context.principal == context.principal:
            return await self._workflows.supply(record, context) if supplies else record
        if OPERATOR not in context.scopes:
            raise unknown(id)
        return record

    async def _log(self, id: str, after: int = 0) -> str:
        return as_markdown(await self._store.events(id, after, None))


async def _holder_of(commit: str, context: CallContext, workspace: str) -> Path:
    """The workspace, or if none is named, the first root that has the commit."""
    roots = context.roots
    if workspace or not roots:
        roots = (choose_workspace(context, workspace),)
    for root in roots:
        git = await Git.open(root, context)
        if await git.succeeds("cat-file", "-e", "--end-of-options", f"{commit}^{{commit}}"):
            return root
    listed = " or ".join(map(str, roots))
    raise PreconditionError(f"the work starts from {commit}, which isn't in {listed}; fetch it")


async def _is_held_by_its_token(ferrum: Ferrum) -> bool:
    """Whether in each unit the budget with the least left is the caller's own."""
    budgets = (await ferrum.metering.list_budgets(binding=Labels())).budgets
    least = {one.unit: one for one in sorted(budgets, key=lambda one: -Decimal(one.left))}
    return bool(least) and all(one.labels.token for one in least.values())


def _id(request_id: str, context: CallContext) -> str:
    return id_for("team", request_id, context.principal)[:_ID_LENGTH]


def _plain(id: str) -> str:
    return id.strip().lower()
