"""`ferrum plan`."""

import click

from ferrum.api.team.v1.team_pb2 import SubmitRequest
from ferrum.cli.common.options import json_option, root_option
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.team.command import submitted
from ferrum.cli.team.options import MAILBOX, submission_options


@click.command("plan")
@submission_options
@root_option
@json_option
@with_session
async def command(session: Session, request: SubmitRequest, root: str | None, as_json: bool) -> int:
    """Have a goal planned, and show the plan. Once you approve it, workers take its steps.

    It is `ferrum team submit --wait --approve-plan --implementer mailbox=workers`.
    """
    request.setup.approve_plan = True
    if not request.setup.HasField("implementer"):
        request.setup.implementer.mailbox = MAILBOX
    return await submitted(session, request, root, wait=True, as_json=as_json)
