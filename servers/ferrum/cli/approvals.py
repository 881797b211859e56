"""`ferrum approvals`, and what `approve` and `reject` share."""

import re

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say, show
from ferrum.cli.common.paging import gathered
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.persona import view as persona_view
from ferrum.cli.team import view as team_view
from ferrum.cli.team.command import follow
from ferrum.client import Ferrum, InvalidArgumentError, to_json


@click.command("approvals")
@json_option
@with_session
async def command(session: Session, as_json: bool) -> None:
    """List the plans, merges, documents and prompts that wait for a person's decision."""
    async with session.host() as host:
        ferrum = Ferrum(host, session.operator([]))
        waiting = await ferrum.team.list_approvals()
        proposed = await gathered(ferrum.persona.list_proposals)
    if as_json:
        print_json(to_json(waiting) | {"proposals": to_json(proposed)["proposals"]})
        return
    lines = [line for asked in waiting.approvals for line in team_view.approval(asked)]
    for proposal in proposed.proposals:
        lines += click.unstyle(persona_view.proposal(proposal)).splitlines()
        lines.append(f"  Decide with `ferrum approve {proposal.asset.version.digest[:12]}`.")
    say(lines or ["Nothing waits for a decision."])


async def decide(
    session: Session, id: str, *, approve: bool, reason: str, redo: bool, wait: bool, as_json: bool
) -> int:
    async with session.host() as host:
        ferrum = Ferrum(host, session.operator([]))
        if re.fullmatch("[0-9a-fA-F]+", id):
            if redo:
                raise InvalidArgumentError(
                    "a prompt can't be sent back; reject it, and set your own"
                )
            settled = await ferrum.persona.decide(digest=id.lower(), approve=approve, reason=reason)
            show(settled, as_json, [persona_view.standing(settled.asset)])
            return 0
        decided = await ferrum.team.decide(id=id, approve=approve, reason=reason, redo=redo)
        workflow = decided.workflow
        if wait:
            return await follow(ferrum.team, workflow.id, as_json, workflow.events)
    state = to_json(workflow)["state"]
    show(
        decided,
        as_json,
        [f"{id} is {'approved' if approve else 'rejected'}; {workflow.id} is {state}."],
    )
    return 0
