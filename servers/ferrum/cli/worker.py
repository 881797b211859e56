"""`ferrum worker`."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import click

from ferrum.api.mail.v1.mail_pb2 import Mail
from ferrum.api.team.v1.workflow_pb2 import Member
from ferrum.cli.common.options import complete_folder
from ferrum.cli.common.output import say
from ferrum.cli.common.parameters import TEXT, Span
from ferrum.cli.common.places import top_of
from ferrum.cli.common.session import Session, cancel_on_signals, with_session
from ferrum.cli.team import options
from ferrum.client import (
    Ferrum,
    FerrumError,
    InvalidArgumentError,
    LimitExceededError,
    UnavailableError,
    to_json,
)
from ferrum.core.cores import usable_cores
from ferrum.core.nodes import Shift, node_name
from ferrum.host.data.retention import keep_pruning
from ferrum.host.resident import Resident

T = TypeVar("T")

_LOOK_SECONDS = 2
"""How often it asks whether its work is still wanted, since that work spends."""
_POLL_SECONDS = 30
_PAUSE_SECONDS = 2
_QUEUED_WORK = ("ferrum.services.relay", "ferrum.services.team")
_SHARED = ("mail", "metering")


@click.command("worker")
@options.agent_option
@options.model_option
@click.option(
    "--mailbox", type=TEXT, default=options.MAILBOX, show_default=True, help="Where the work is."
)
@click.option(
    "--connect",
    metavar="ADDRESS",
    help="The gRPC door of the team's `ferrum serve`. The token is FERRUM_TOKEN.",
)
@click.option(
    "--lease",
    type=Span(1, 3600),
    default="1m",
    show_default=True,
    help="How long after this worker's death a mailbox's request goes to another.",
)
@click.option("--once", is_flag=True, help="Take no queued work, and end after one request.")
@click.option(
    "--at-once",
    type=click.IntRange(1, 64),
    metavar="N",
    help="Commands at a time, and workflows. It holds for all workers.  [default: the cores]",
)
@click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="DIR",
    shell_complete=complete_folder,
    help="A clone whose .venv and node_modules work on that repository may use; repeat for more.  "
    "[default: the working folder's]",
)
@with_session
async def command(
    session: Session,
    agent: str | None,
    model: str | None,
    mailbox: str,
    connect: str | None,
    lease: float,
    once: bool,
    at_once: int | None,
    roots: tuple[str, ...],
) -> None:
    """Do workflow steps and relay jobs from the database's queues, until Ctrl-C.

    With the servers' FERRUM_DATABASE_URL it can be on any machine, and gets repositories through
    that database. It uses its own programs, keys and policy.

    It also answers the requests that teams put in a mailbox, with --agent. With --connect it does
    only that, needs no database, and must be in a clone that has the commit to start from.
    """
    if (member := options.everyone(agent, model)).mailbox or member.a2a:
        raise InvalidArgumentError("a worker's agent must be one on this machine")
    settings = session.settings
    context = session.operator([top_of(root) for root in roots or session.default_folders()])
    if connect:
        server = dict.fromkeys(_SHARED, settings.remote(connect))
        context = replace(context, placements={**context.placements, **server})
    cancel_on_signals()
    async with aclosing(Resident(settings)) as host:
        post = _Post(Ferrum(host, context), mailbox, member, lease)
        if connect or once:
            await post.open()
            await post.serve(once=once)
            return
        if not settings.log_level:
            _tell_of_queued_work()
        shift = Shift(context, is_worker=True, at_once=at_once or usable_cores())
        await _patiently(lambda: host.join(shift))
        say([f"{node_name(settings)} is taking work from the queues."], err=True)
        await asyncio.gather(post.serve_while_able(), keep_pruning(settings, host))


def _tell_of_queued_work() -> None:
    """Their logs say what is taken and how it ends. Here they are shown, as plain text."""
    handler = logging.StreamHandler()
    for log in map(logging.getLogger, _QUEUED_WORK):
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        log.propagate = False


@dataclass(frozen=True)
class _Post:
    ferrum: Ferrum
    mailbox: str
    member: Member
    lease: float

    async def open(self) -> None:
        await self.ferrum.mail.poll_mail(recipient=self.mailbox, limit=1)
        say([f"Waiting for work in the mailbox {self.mailbox}."], err=True)

    async def serve(self, *, once: bool = False) -> None:
        while not (await _patiently(self._take_one) and once):
            pass

    async def serve_while_able(self) -> None:
        try:
            await _patiently(self.open)
            await self.serve()
        except FerrumError as error:
            say([f"The mailbox {self.mailbox} is left to others: {error}"], err=True)

    async def _take_one(self) -> bool:
        polled = await self.ferrum.mail.poll_mail(
            recipient=self.mailbox, limit=1, wait_seconds=_POLL_SECONDS, lease_seconds=self.lease
        )
        for mail in polled.messages:
            await _attend(self.ferrum, mail, self.member, self.lease)
        return bool(polled.messages)


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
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
        while not (await asyncio.wait([work], timeout=min(lease / 3, _LOOK_SECONDS)))[0]:
            with suppress(UnavailableError):
                if (await ferrum.mail.renew_lease(id=mail.id, lease_seconds=lease)).acknowledged:
                    say(["It is no longer wanted."], err=True)
                    return
        await _patiently(partial(_reply, ferrum, mail, work.result()))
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


async def _reply(ferrum: Ferrum, mail: Mail, body: str) -> None:
    reply = partial(ferrum.mail.reply_to_mail, id=mail.id, request_id="answer")
    try:
        await reply(body=body)
    except InvalidArgumentError as error:
        if error.field != "request_id":  # else a worker with the same token has answered it
            raise
    except LimitExceededError as error:
        if error.field != "body":
            raise
        await reply(body=json.dumps({"error": f"the reply is too large for a mailbox: {error}"}))
