"""`ferrum reject`."""

import click

from ferrum.cli.approvals import decide
from ferrum.cli.common.options import json_option
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.team.command import wait_option


@click.command("reject")
@click.argument("id", type=TEXT)
@click.option("--reason", type=TEXT, default="", help="It is kept with the decision.")
@click.option("--redo", is_flag=True, help="Send it back, to be changed as the reason says.")
@wait_option
@json_option
@with_session
async def command(
    session: Session, id: str, reason: str, redo: bool, wait: bool, as_json: bool
) -> int:
    """Reject what `ferrum approvals` showed under ID, which ends its workflow unless you --redo."""
    return await decide(
        session, id, approve=False, reason=reason, redo=redo, wait=wait, as_json=as_json
    )
