"""All that can be found wrong with a submission, before anything is begun."""

import os
import re
from dataclasses import replace

from ferrum.api.agent.v1.agent_pb2 import Caps, WorkExerciseResponse
from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.api.team.v1.team_pb2 import SubmitRequest
from ferrum.client import CallContext, Ferrum, InvalidArgumentError, PreconditionError, to_json
from ferrum.client.context import AGENT, OPERATOR
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.engines.addresses import networks, require_permitted, web_url
from ferrum.engines.caps import set_caps
from ferrum.engines.origin import Origin
from ferrum.services.team.case import trusted, whole_ledger
from ferrum.services.team.record import Record, Sheet
from ferrum.services.team.roles import replies
from ferrum.services.team.roles.asking import described
from ferrum.services.team.roles.local import Local
from ferrum.services.team.roles.requests import Request
from ferrum.services.team.stages.merging import checked_out

_MAX_GOAL = 50_000
_DEFAULTS = pb.Setup(memory=pb.MEMORY_PERSISTENT, rounds=3, fan_out=4, reply_seconds=3600)
_FIRST_SHAPE = {
    "implementer": pb.SHAPE_SINGLE_AGENT,
    "planner": pb.SHAPE_PLANNER_EXECUTOR,
    "reviewer": pb.SHAPE_REVIEWER_LOOP,
}


async def admit(
    id: str, request: SubmitRequest, caller: CallContext, ferrum: Ferrum, settings: Settings
) -> Record:
    _check(request)
    if request.webhook:
        await require_permitted(web_url(request.webhook, "webhook"), networks(settings.fetch_allow))
    context = replace(ferrum.context, deadline=None, patience=None)
    context = replace(context, scopes=context.scopes - {AGENT})
    if context.roots or request.workspace or request.kind == pb.KIND_CODE:
        context = context.within(choose_workspace(context, request.workspace))
    own_run = not context.run_id or request.caps.usd or request.caps.tokens
    context = replace(context, run_id=id if own_run else context.run_id)
    in_git = bool(context.roots) and os.path.lexists(context.roots[0] / ".git")
    workflow = pb.Workflow(
        id=id,
        goal=request.goal,
        kind=request.kind or (pb.KIND_CODE if in_git else pb.KIND_DOCUMENT),
        repository=str(context.roots[0]) if context.roots else "",
        run=context.run_id,
        submitter=caller.principal,
        context_id=request.context_id or id,
        measures=pb.Measures(rounds=1),
    )
    workflow.submitted_at.GetCurrentTime()
    _fill_in(workflow, request.setup)
    record = Record(workflow, request, context, Sheet(seconds=request.caps.seconds))
    first = pb.STATE_EXECUTING if workflow.kind == pb.KIND_ANSWER else pb.STATE_PLANNING
    record.move(first, "it was submitted")
    record.tell("message", "issue", request.goal, sender=caller.principal, to="team")
    for note in request.notes:
        record.note(note)
    if workflow.kind == pb.KIND_CODE:
        await _find_the_start(record)
    ferrum = ferrum.using(context)
    # The agent server decides for anyone who isn't an operator, as it would for a run.
    await _meet(record, trusted(ferrum) if {OPERATOR, AGENT} & caller.scopes else ferrum, settings)
    if not request.dry_run:
        await set_caps(whole_ledger(ferrum), request.caps, workflow.run)
    return record


def require_same(earlier: Record, request: SubmitRequest, caller: CallContext) -> None:
    """Raises InvalidArgumentError unless `request` is a retry of that submission."""
    first = earlier.request
    same = (first.goal, first.kind, first.setup) == (request.goal, request.kind, request.setup)
    if not (same and all(map(caller.reaches, earlier.context.roots))):
        raise InvalidArgumentError(
            "this `request_id` was used for another goal, team or repository; use a new one",
            field="request_id",
        )


def secrets_of(context: CallContext) -> set[str]:
    """The names of the caller's variables that are never stored."""
    variables = (*context.providers, *context.for_agents)
    return {name for name in variables if name.endswith(("_KEY", "_TOKEN", "_URL", "_HOST"))}


def members(setup: pb.Setup) -> list[pb.Member]:
    return [getattr(setup, role) for role in _roles(setup)]


def local_members(setup: pb.Setup) -> list[pb.Member]:
    """Those who play a role on the machine that works the workflow, each once."""
    distinct = {member.SerializeToString(): member for member in members(setup)}
    return [member for member in distinct.values() if not (member.a2a or member.mailbox)]


def _roles(setup: pb.Setup) -> list[str]:
    roles = [role for role, shape in _FIRST_SHAPE.items() if shape <= setup.shape]
    if setup.HasField("integrator"):
        roles.append("integrator")
    if setup.approve_plan and "planner" not in roles:
        roles.append("planner")  # a person may send any plan back
    return roles


def check_amount(caps: Caps) -> None:
    if caps.usd and not re.fullmatch(r"[0-9]*\.?[0-9]+", caps.usd):
        raise InvalidArgumentError(
            f"`caps.usd` is {caps.usd!r}; give dollars, as in 2.50", field="caps.usd"
        )


def _check(request: SubmitRequest) -> None:
    if request.kind == pb.KIND_ANSWER:
        Request.from_json(request.goal)
    elif not request.goal.strip() or len(request.goal) > _MAX_GOAL:
        raise InvalidArgumentError(f"a goal has 1 to {_MAX_GOAL:,} characters", field="goal")
    check_amount(request.caps)
    try:
        if request.steps:
            replies.steps_of(list(map(to_json, request.steps)))
    except replies.MalformedError as error:
        raise InvalidArgumentError(str(error), field="steps") from None


def _fill_in(workflow: pb.Workflow, given: pb.Setup) -> None:
    setup = workflow.setup
    setup.CopyFrom(_DEFAULTS)
    is_code = workflow.kind == pb.KIND_CODE
    setup.shape = pb.SHAPE_APPROVAL_GATE if is_code else pb.SHAPE_REVIEWER_LOOP
    setup.MergeFrom(given)
    if workflow.kind == pb.KIND_ANSWER:
        setup.shape = pb.SHAPE_SINGLE_AGENT
    for role in _FIRST_SHAPE:
        if not getattr(setup, role).ByteSize():
            getattr(setup, role).CopyFrom(given.everyone)
    setup.ClearField("everyone")


async def _find_the_start(record: Record) -> None:
    workflow, context = record.workflow, record.context
    origin = await Origin.open(context.roots[0], context)
    workflow.base_commit, workflow.target = origin.base, await checked_out(origin)
    if not workflow.target and workflow.setup.shape == pb.SHAPE_APPROVAL_GATE:
        raise PreconditionError(f"{origin.folder} is on no branch; check out the one to merge into")
    for note in await origin.notes():
        record.note(note)


async def _meet(record: Record, ferrum: Ferrum, settings: Settings) -> None:
    """Says who plays each role, and finds out which keys that takes."""
    setup = record.workflow.setup
    for role in _roles(setup):
        member: pb.Member = getattr(setup, role)
        local = member.agent or member.model or member.command or member.profile or member.provider
        if sum(map(bool, (local, member.a2a, member.mailbox))) > 1:
            message = f"the {role} can be an agent here, an A2A agent or a mailbox, but only one"
            raise InvalidArgumentError(message, field=f"setup.{role}")
        if member.a2a:
            web_url(member.a2a, f"setup.{role}.a2a")
        if member.a2a or member.mailbox:
            record.note(f"The {role} is {described(member)}.")
            continue
        met = await Local(member, ferrum, settings).introduce()
        record.note(f"The {role} is {_introduced(met)}.")
        vendors = tuple(re.findall(r"\b[A-Z]+_", met.executor.login))
        needed = {name for name in secrets_of(ferrum.context) if name.startswith(vendors)}
        record.sheet.keys = sorted({*record.sheet.keys, *needed})


def _introduced(met: WorkExerciseResponse) -> str:
    executor = met.executor
    who = executor.program or "the built-in agent"
    if executor.model:
        who += f" on {executor.model}"
    if executor.login:
        who += f", with {executor.login}"
    if executor.download_bytes:
        who += f"; {executor.download_bytes / 1e9:.1f} GB to download"
    return who
