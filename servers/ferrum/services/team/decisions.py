"""What people and submitters do to a workflow from outside. Each is one transaction."""

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.api.team.v1.team_pb2 import DecideRequest, ResumeWorkflowRequest
from ferrum.client import CallContext, InvalidArgumentError, PreconditionError
from ferrum.core.database import Transaction
from ferrum.engines import approvals
from ferrum.engines.origin import Origin
from ferrum.services.team.record import ENDED, Record, state_name

_AFTER = {"plan": pb.STATE_EXECUTING, "merge": pb.STATE_MERGING, "document": pb.STATE_DONE}
_VERBS = {True: "approved", False: "rejected"}
_NEEDS_A_ROUND = (pb.FAILURE_STEP, pb.FAILURE_REVIEW)


async def require_unchanged(record: Record, asked: pb.ApprovalRequest) -> None:
    """A person who has read the branch would take themselves to be approving that."""
    workflow = record.workflow
    if asked.kind == "merge" and _waits_for(record, asked):
        origin = await Origin.open(record.context.roots[0], record.context)
        if await origin.tip(workflow.branch) != workflow.commit:
            raise PreconditionError(
                f"{workflow.branch} has changed since it was reviewed; put it back at "
                f"{workflow.commit[:12]}, or reject {asked.id}"
            )


def decide(
    asked: pb.ApprovalRequest,
    request: DecideRequest,
    context: CallContext,
    record: Record,
    transaction: Transaction,
) -> None:
    workflow, kind, reason = record.workflow, asked.kind, request.reason.strip()
    if request.redo and (request.approve or not reason):
        raise InvalidArgumentError("to send it back, reject it with a `reason`", field="redo")
    if earlier := approvals.latest(transaction, kind, asked.digest):
        if earlier.approved == request.approve and (request.approve or earlier.reason == reason):
            return
        verb = _VERBS[earlier.approved]
        raise PreconditionError(f"{asked.id} was {verb} already, by {earlier.decided_by}")
    if not _waits_for(record, asked):
        state = state_name(workflow.state)
        raise PreconditionError(f"{asked.id} no longer waits: {workflow.id} is {state}")
    approvals.record(
        transaction, context, kind, asked.digest, approved=request.approve, reason=reason
    )
    workflow.approval.decision.MergeFrom(
        approvals.latest(transaction, kind, asked.digest) or asked.decision
    )
    said = f"{asked.id} is {_VERBS[request.approve]}"
    if reason:
        said += f": {reason}"
    record.tell("approval", kind, said, sender=context.principal, to="team")
    record.share(said)
    if not request.redo:
        record.move(_AFTER[kind] if request.approve else pb.STATE_REJECTED, said)
    elif kind == "plan":
        record.sheet.objection = reason
        record.move(pb.STATE_PLANNING, said)
    else:
        record.add_mending([reason])
        record.next_round(said)
    record.requeue()


def cancel(context: CallContext, record: Record, transaction: Transaction) -> None:
    if record.workflow.state not in ENDED:
        record.move(pb.STATE_CANCELLED, f"{context.principal} called it off")
        record.requeue()


def resume(
    request: ResumeWorkflowRequest, context: CallContext, record: Record, transaction: Transaction
) -> None:
    workflow, why = record.workflow, f"{context.principal} resumed it"
    if workflow.state in ENDED:
        raise PreconditionError(
            f"{workflow.id} is {state_name(workflow.state)}; submit the goal anew"
        )
    if workflow.state != pb.STATE_ERROR:
        if request.rounds or request.caps.seconds:
            raise PreconditionError(f"{workflow.id} isn't in error, so only its budget can change")
        return
    workflow.setup.rounds = request.rounds or workflow.setup.rounds
    record.sheet.seconds = request.caps.seconds or record.sheet.seconds
    if 0 < record.sheet.seconds <= workflow.measures.seconds:
        used = f"it has worked for {workflow.measures.seconds:,.0f} s"
        raise PreconditionError(
            f"{used}; resume it with a longer time in all, as by --time", field="caps.seconds"
        )
    if workflow.failure in _NEEDS_A_ROUND:
        if not record.has_rounds_left:
            raise PreconditionError(
                f"its {workflow.setup.rounds} rounds are used up; give it more, as by --rounds",
                field="rounds",
            )
        record.next_round(why)
    else:
        record.move(pb.State.ValueType(record.sheet.interrupted), why)
    workflow.failure, workflow.error = pb.FAILURE_UNSPECIFIED, ""
    record.requeue()


def _waits_for(record: Record, asked: pb.ApprovalRequest) -> bool:
    workflow = record.workflow
    return (workflow.state, workflow.approval.id) == (pb.STATE_AWAITING_APPROVAL, asked.id)
