"""A workflow's plan in the graph. It follows the work, and never steers it."""

from contextlib import suppress

from ferrum.api.graph.v1 import plans_pb2 as plans
from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import PreconditionError
from ferrum.services.team.case import Case
from ferrum.services.team.record import is_mending, short

_INCOMPLETE = "The plan's record in the graph is incomplete"
_LEASE_SECONDS = 86400
_UNFINISHED = (plans.STEP_STATUS_WAITING, plans.STEP_STATUS_READY, plans.STEP_STATUS_CLAIMED)


async def write_plan(case: Case) -> None:
    await close(case)
    workflow, allowed = case.workflow, case.ferrum.context.namespaces
    with case.noting_failure(_INCOMPLETE):
        plan = await case.ferrum.graph.create_plan(
            goal=short(workflow.goal),
            steps=[plans.NewStep(key=s.key, title=s.title, after=s.after) for s in workflow.steps],
            graph=min(allowed) if allowed and "default" not in allowed else None,
            request_id=f"{workflow.id}/{case.sheet.plans}",
            secret=case.sheet.plan_secret,
        )
        workflow.plan_id = plan.plan_id


async def claim(case: Case, step: pb.Step) -> str:
    """The token, which is the same each time. Empty for a step that the plan hasn't, or is past."""
    if case.workflow.plan_id and not is_mending(step):
        with case.noting_failure(_INCOMPLETE):
            claimed = await case.ferrum.graph.claim_step(
                plan_id=case.workflow.plan_id,
                agent=case.workflow.id,
                key=step.key,
                lease_seconds=_LEASE_SECONDS,
                request_id=f"{case.workflow.plan_id}/{step.key}",
                secret=case.sheet.plan_secret,
            )
            return claimed.claim_token
    return ""


async def finish(case: Case, step: pb.Step) -> None:
    if token := await claim(case, step):
        # After a merge conflict a step is done a second time.
        with case.noting_failure(_INCOMPLETE), suppress(PreconditionError):
            await case.ferrum.graph.finish_step(
                claim_token=token, success=True, summary=step.summary
            )


async def close(case: Case) -> None:
    """Call off the steps that weren't done."""
    if id := case.workflow.plan_id:
        with case.noting_failure(_INCOMPLETE):
            steps = (await case.ferrum.graph.get_plan(plan_id=id)).plan.steps
            if left := [step.key for step in steps if step.status in _UNFINISHED]:
                secret = case.sheet.plan_secret
                await case.ferrum.graph.amend_plan(plan_id=id, cancel=left, secret=secret)
