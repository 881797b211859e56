"""`ferrum worker`."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

import click

from ferrum.api.mail.v1.mail_pb2 import Mail
from ferrum.api.team.v1.workflow_pb2 import Member
from ferrum.cli import team_options as options
from ferrum.cli.job_view import say
from ferrum.cli.memory_options import TEXT
from ferrum.cli.session import Session, cancel_on_signals, root_option, top_of, with_session
from ferrum.client import (
    Ferrum,
    FerrumError,
    InvalidArgumentError,
    UnavailableError,
    to_json,
)

MAILBOX = "workers"

_POLL_SECONDS, _PAUSE_SECONDS = 30, 5
_SHARED = ("mail", "metering")


@click.command("worker")
@options.agent_option
@options.model_option
@click.option("--mailbox", type=TEXT, default=MAILBOX, show_default=True, help="Where the work is.")
@click.option(
    "--connect",
    metavar="ADDRESS",
    help="The gRPC door of the team's `ferrum serve`. The token is FERRUM_TOKEN.",
)
@click.option(
    "--lease",
    type=click.FloatRange(1, 3600),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long after this worker's death its work goes to another.",
)
@click.option("--once", is_flag=True, help="End after one request.")
@root_option
@with_session
async def command(
    session: Session,
    agent: str | None,
    model: str | None,
    mailbox: str,
    connect: str | None,
    lease: float,
    once: bool,
    root: str | None,
) -> None:
    """Answer the requests that teams put in a mailbox, one at a time, until Ctrl-C.

    Run it in a clone of the team's repository that has the commit which the work starts from. What
    it spends goes on the team's bill.
    """
    if (member := options.everyone(agent, model)).mailbox or member.a2a:
        raise InvalidArgumentError("a worker's agent must be one on this machine")
    context = session.operator([top_of(root or session.working_folder())])
    if connect:
        server = dict.fromkeys(_SHARED, session.settings.remote(connect))
        context = replace(context, placements={**context.placements, **server})
    cancel_on_signals()
    async with session.host() as host:
        ferrum = Ferrum(host, context)
        await ferrum.mail.poll_mail(recipient=mailbox, limit=1)
        say([f"Waiting for work in the mailbox {mailbox}."], err=True)
        while True:
            try:
                polled = await ferrum.mail.poll_mail(
                    recipient=mailbox, limit=1, wait_seconds=_POLL_SECONDS, lease_seconds=lease
                )
                for mail in polled.messages:
                    await _attend(ferrum, mail, member, lease)
                    if once:
                        return
            except FerrumError as error:
                if not (isinstance(error, UnavailableError) or error.reason == "rate"):
                    raise
                say([f"{error}; trying again shortly"], err=True)
                await asyncio.sleep(_PAUSE_SECONDS)


async def _attend(ferrum: Ferrum, mail: Mail, member: Member, lease: float) -> None:
    """What this worker can't do, it gives back for another, and says why."""
    say([f"Took a {to_json(mail)['type']} of {mail.sender}."], err=True)
    work = asyncio.create_task(_answer(ferrum, mail, member))
    try:
        while not (await asyncio.wait([work], timeout=lease / 3))[0]:
            with suppress(UnavailableError):
                if (await ferrum.mail.renew_lease(id=mail.id, lease_seconds=lease)).acknowledged:
                    say(["It is no longer wanted."], err=True)
                    return
        await ferrum.mail.reply_to_mail(id=mail.id, body=work.result(), request_id="answer")
        say(["Answered it."], err=True)
    except BaseException:
        with suppress(FerrumError):
            await asyncio.shield(ferrum.mail.renew_lease(id=mail.id, lease_seconds=0))
        raise
    finally:
        work.cancel()
        await asyncio.wait([work])


async def _answer(ferrum: Ferrum, mail: Mail, member: Member) -> str:
    try:
        return (await ferrum.team.answer(request=mail.body, member=member)).reply
    except FerrumError as error:
        if error.field != "request" and error.reason != "budget":
            raise
        return json.dumps({"error": str(error), "reason": error.reason})
