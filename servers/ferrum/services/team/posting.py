"""Which process works a workflow, and with what.

Workers plan and implement. The node that has the repository verifies, delivers and merges.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import CallContext, Ferrum, FerrumError, PreconditionError
from ferrum.core.database import OUTAGE
from ferrum.core.failures import explain
from ferrum.core.nodes import Shift, is_here
from ferrum.core.settings import Settings
from ferrum.engines.durable import ENDINGS, TURNS, WEBHOOKS, Due
from ferrum.engines.durable.hosting import Launcher
from ferrum.engines.origin import Origin
from ferrum.engines.parcels import Parcels
from ferrum.services.team.case import trusted
from ferrum.services.team.intake import local_members, members, secrets_of
from ferrum.services.team.record import ACTIVE, ENDED, Record
from ferrum.services.team.roles.local import Local

_ANYWHERE = (pb.STATE_PLANNING, pb.STATE_EXECUTING, pb.STATE_ITERATING)
_SECRETS = ("providers", "variables", "for_agents", "placements")


class DeclinedError(Exception):
    """This process can't work it, though the one that it was submitted to may."""


class Posting:
    def __init__(
        self, settings: Settings, clients: Callable[[CallContext], Ferrum], launcher: Launcher
    ) -> None:
        self._settings, self._clients, self._launcher = settings, clients, launcher
        self.parcels = Parcels(settings)
        self.secrets: dict[str, CallContext] = {}
        """By workflow. They are never stored."""

    @property
    def shift(self) -> Shift | None:
        return self._launcher.shift

    def turn(self, record: Record) -> Due:
        workflow, sheet = record.workflow, record.sheet
        in_reach = not (self._settings.database_url and record.context.roots)
        is_packed = bool(sheet.parcel) and workflow.base_commit in sheet.parcel
        travels = not sheet.stays and (in_reach or (is_packed and workflow.state in _ANYWHERE))
        # A merge or a cancellation mustn't wait behind workflows whose roles are slow.
        lane = ENDINGS if workflow.state in (pb.STATE_MERGING, *ENDED) else TURNS
        return Due(lane, f"{workflow.id}/{sheet.turn}", workflow.node, travels)

    def delivery(self, record: Record) -> Due:
        """One node sends all of its events, so that they stay in order."""
        workflow = record.workflow
        return Due(
            WEBHOOKS, f"{workflow.id}/events/{workflow.events}", workflow.node, travels=False
        )

    async def pack(self, record: Record, *, has_help: bool) -> None:
        """Let other nodes have the repository, if they are going to need it."""
        workflow, sheet, context = record.workflow, record.sheet, record.context
        # Whoever answers a mailbox may start only later.
        is_wanted = has_help or any(member.mailbox for member in members(workflow.setup))
        if (
            not (self._settings.database_url and context.roots and workflow.state in ACTIVE)
            or not is_wanted
            or not is_here(self._settings, workflow.node)
            or workflow.kind == pb.KIND_ANSWER
            or (sheet.parcel and workflow.base_commit in sheet.parcel)
            or sheet.stays
        ):
            return
        try:
            commit = workflow.base_commit or (await Origin.open(context.roots[0], context)).base
            sheet.parcel = await self.parcels.send(context, commit)
        except FerrumError as error:
            if error.reason == OUTAGE:
                raise
            record.stay(f"its folder can't be sent to workers: {error}")

    def take_keys(self, record: Record, caller: CallContext) -> None:
        """One that needed none gets none, or it would turn to a hosted model or a paid login."""
        if not record.sheet.keys:
            providers, for_agents = _keyless(caller.providers), _keyless(caller.for_agents)
            caller = replace(caller, providers=providers, for_agents=for_agents)
        self.secrets[record.workflow.id] = caller

    def renew_keys(self, record: Record, caller: CallContext) -> None:
        """With its submitter's present ones, since those that are held may be why it stopped."""
        held, keys = self.secrets.get(record.workflow.id), {*record.sheet.keys}
        is_submitter = caller.principal == record.context.principal
        if held and is_submitter and keys and keys <= secrets_of(caller):
            renewed = replace(held, providers=caller.providers, for_agents=caller.for_agents)
            self.secrets[record.workflow.id] = renewed

    def has_keys(self, record: Record) -> bool:
        own = secrets_of(self.shift.context) if self.shift else set()
        return record.workflow.id in self.secrets or own.issuperset(record.sheet.keys)

    @asynccontextmanager
    async def context(self, record: Record) -> AsyncIterator[CallContext]:
        """Raises DeclinedError."""
        context, at_home = self._with_keys(record), is_here(self._settings, record.workflow.node)
        async with AsyncExitStack() as stack:
            try:
                if not at_home:
                    context = await self._abroad(record, context, stack)
                if not at_home or (self.shift and self.shift.is_worker):
                    await self._require_roles(record, context)
            except (FerrumError, OSError) as error:
                if explain(error).reason == OUTAGE:
                    raise
                raise DeclinedError(str(explain(error))) from error
            yield context

    def _with_keys(self, record: Record) -> CallContext:
        context = record.context
        if held := self.secrets.get(record.workflow.id):
            return replace(context, **{name: getattr(held, name) for name in _SECRETS})
        if not (self.shift and self.has_keys(record)):
            return context
        # A key that it didn't need would change which model is the strongest.
        own = self.shift.context
        providers = own.providers if record.sheet.keys else {}
        return replace(context, providers=providers, for_agents=own.for_agents)

    async def _abroad(
        self, record: Record, context: CallContext, stack: AsyncExitStack
    ) -> CallContext:
        if self.shift is None:
            raise PreconditionError("it does only its own work")
        context = self.shift.on_behalf_of(context)
        if not context.roots:
            return context
        opening = self.parcels.opened(record.sheet.parcel, context, self.shift.context.roots)
        return await stack.enter_async_context(opening)

    async def _require_roles(self, record: Record, context: CallContext) -> None:
        if record.workflow.state not in ACTIVE or record.workflow.state == pb.STATE_MERGING:
            return
        if not self.has_keys(record):
            raise PreconditionError(f"it lacks {', '.join(record.sheet.keys)}")
        for member in local_members(record.workflow.setup):
            await Local(member, trusted(self._clients(context)), self._settings).introduce()


def _keyless(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: one for name, one in variables.items() if not name.endswith(("_KEY", "_TOKEN"))}
