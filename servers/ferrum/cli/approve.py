"""`ferrum approve`."""

import click

from ferrum.cli.approvals import decide
from ferrum.cli.common.options import json_option
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.team.command import wait_option


@click.command("approve")
@click.argument("id", type=TEXT)
@click.option("--reason", type=TEXT, default="", help="It is kept with the decision.")
@wait_option
@json_option
@with_session
async def command(session: Session, id: str, reason: str, wait: bool, as_json: bool) -> int:
    """Approve the exact plan, commit or text that `ferrum approvals` showed under ID."""
    return await decide(
        session, id, approve=True, reason=reason, redo=False, wait=wait, as_json=as_json
    )
