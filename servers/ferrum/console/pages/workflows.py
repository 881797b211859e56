"""Teams' workflows."""

import secrets

from ferrum.api.agent.v1.agent_pb2 import Caps
from ferrum.api.team.v1.team_pb2 import SubmitRequest
from ferrum.client import from_json
from ferrum.console import figures
from ferrum.console.visit import PAGE, Page, Redirect, Visit, or_error, path


async def listing(visit: Visit, error: object = None) -> Page:
    page = await visit.everywhere.team.list_workflows(limit=PAGE, page_token=visit["page"])
    values = {"page": page, "form": visit, "error": error, "request_id": secrets.token_hex(8)}
    if error:
        return Page("workflows.html", values, status=400)
    return Page("workflows.html", values, live=path("live"))


async def submit(visit: Visit) -> Page | Redirect:
    """A submission that is refused comes back as it was typed."""

    async def accepted() -> str:
        who = "mailbox" if visit["agent"] == "workers" else "agent"
        member = {who: visit["agent"], "model": visit["model"].strip()}
        setup = {"everyone": member, "approve_plan": bool(visit["approve_plan"])}
        fields = from_json({"kind": visit["kind"] or "unspecified", "setup": setup}, SubmitRequest)
        submitted = await visit.ferrum.team.submit(
            goal=visit["goal"],
            kind=fields.kind,
            setup=fields.setup,
            tests=visit["tests"].split(),
            caps=_caps(visit),
            request_id=visit["request_id"],
        )
        return submitted.id

    id = await or_error(accepted())
    return Redirect(path("workflows", id)) if isinstance(id, str) else await listing(visit, id)


async def show(visit: Visit) -> Page:
    team = visit.everywhere.team
    workflow = (await team.get_workflow(id=visit["id"])).workflow
    events = (await team.get_trace(id=workflow.id, after=visit.number("after"))).events
    values = {"workflow": workflow, "events": events}
    return Page("workflow.html", values, live=path("live", workflow=workflow.id))


async def diff(visit: Visit) -> Page:
    team = visit.everywhere.team
    workflow = (await team.get_workflow(id=visit["id"])).workflow
    shown = figures.diff((await team.get_patch(id=workflow.id)).patch, visit.number("from"))
    return Page("workflow_diff.html", {"workflow": workflow, "diff": shown})


async def cancel(visit: Visit) -> Redirect:
    await visit.everywhere.team.cancel(id=visit["id"])
    return Redirect(path("workflows", visit["id"]))


async def resume(visit: Visit) -> Redirect:
    team, id = visit.everywhere.team, visit["id"]
    await team.resume_workflow(id=id, caps=_caps(visit), rounds=visit.number("rounds"))
    return Redirect(path("workflows", id))


def _caps(visit: Visit) -> Caps:
    return Caps(usd=visit["budget"].strip().removeprefix("$"))
