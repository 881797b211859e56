"""What waits for a person."""

from ferrum.api.team.v1.workflow_pb2 import STATE_AWAITING_APPROVAL
from ferrum.client import InvalidArgumentError
from ferrum.console import figures
from ferrum.console.visit import PAGE, Page, Redirect, Visit, or_error, path


async def listing(visit: Visit) -> Page:
    ferrum = visit.everywhere
    states = [STATE_AWAITING_APPROVAL]
    waiting = ferrum.team.list_workflows(states=states, limit=PAGE, page_token=visit["page"])
    proposed = ferrum.persona.list_proposals(limit=PAGE, page_token=visit["prompts"])
    return Page(
        "approvals.html", {"waiting": await or_error(waiting), "proposed": await or_error(proposed)}
    )


async def show(visit: Visit) -> Page:
    team = visit.everywhere.team
    (asked,) = (await team.list_approvals(id=visit["id"])).approvals
    patch = (await team.get_patch(id=asked.workflow_id)).patch if asked.kind == "merge" else b""
    # Read last: if it still waits now, the patch was that of this request.
    workflow = (await team.get_workflow(id=asked.workflow_id)).workflow
    waits = (workflow.state, workflow.approval.id) == (STATE_AWAITING_APPROVAL, asked.id)
    shown = figures.diff(patch, visit.number("from"))
    return Page(
        "approval.html", {"asked": asked, "workflow": workflow, "waits": waits, "diff": shown}
    )


async def decide(visit: Visit) -> Redirect:
    decided = await visit.everywhere.team.decide(
        id=visit["id"],
        approve=_approves(visit),
        redo=visit["verdict"] == "redo",
        reason=visit["reason"],
    )
    return Redirect(path("workflows", decided.workflow.id))


async def decide_on_prompt(visit: Visit) -> Redirect:
    persona = visit.everywhere.persona
    await persona.decide(digest=visit["digest"], approve=_approves(visit), reason=visit["reason"])
    return Redirect(path("approvals"))


def _approves(visit: Visit) -> bool:
    if visit["verdict"] not in ("approve", "reject", "redo"):
        raise InvalidArgumentError("choose to approve it, reject it or send it back")
    return visit["verdict"] == "approve"
