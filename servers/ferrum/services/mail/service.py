"""The mail servicer."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from functools import partial

from ferrum.api.mail.v1 import mail_pb2 as pb
from ferrum.client import CallContext, Channel, NotFoundError
from ferrum.core.database import Database, Transaction
from ferrum.core.ids import id_for
from ferrum.core.paging import position
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.mail import mailboxes
from ferrum.services.mail.migrations import MIGRATIONS
from ferrum.services.mail.privacy import Caller, mailbox_name

_PAGE = 20
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_READS = 0.05, 0.5
_ANSWERS = {
    pb.TYPE_PLAN_REQUEST: pb.TYPE_PLAN,
    pb.TYPE_TASK_REQUEST: pb.TYPE_RESULT,
    pb.TYPE_REVIEW_REQUEST: pb.TYPE_REVIEW,
    pb.TYPE_MERGE_REQUEST: pb.TYPE_MERGE_CONFIRMED,
}


class MailService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._database = Database(settings, "mail", MIGRATIONS)

    async def send_mail(
        self, request: pb.SendMailRequest, context: CallContext
    ) -> pb.SendMailResponse:
        sender = self._caller(context).token or mailbox_name(request.sender, "sender")
        id = id_for("mail", request.request_id, context.principal, sender)
        if request.thread:
            await self.get_thread(pb.GetThreadRequest(thread=request.thread), context)
        mail = pb.Mail(id=id, thread=request.thread or id, sender=sender)
        mail.recipient = mailbox_name(request.recipient, "recipient")
        mail.type, mail.body = request.type, request.body
        stored = await self._database.write(partial(mailboxes.deliver, mail=mail))
        return pb.SendMailResponse(id=id, thread=stored.thread, sender=sender)

    async def poll_mail(
        self, request: pb.PollMailRequest, context: CallContext
    ) -> pb.PollMailResponse:
        wanted = pb.PollMailRequest(limit=_PAGE)
        wanted.MergeFrom(request)
        wanted.recipient = await self._caller(context).mailbox(request.recipient)
        deadline = time.monotonic() + min(request.wait_seconds, context.patience or math.inf)
        while found := await self._await_some(wanted, deadline):
            if wanted.lease_seconds:
                found = await self._database.write(partial(mailboxes.lease, request=wanted))
            if found:  # or else another worker was quicker
                break
        return pb.PollMailResponse(messages=found.values())

    async def acknowledge_mail(
        self, request: pb.AcknowledgeMailRequest, context: CallContext
    ) -> pb.AcknowledgeMailResponse:
        await self._received(request.ids, context)
        await self._database.write(partial(mailboxes.acknowledge, ids=request.ids))
        return pb.AcknowledgeMailResponse()

    async def renew_lease(
        self, request: pb.RenewLeaseRequest, context: CallContext
    ) -> pb.RenewLeaseResponse:
        (mail,) = await self._received([request.id], context)
        await self._database.write(
            partial(mailboxes.hide, ids=[mail.id], seconds=request.lease_seconds)
        )
        return pb.RenewLeaseResponse(acknowledged=mail.acknowledged)

    async def reply_to_mail(
        self, request: pb.ReplyToMailRequest, context: CallContext
    ) -> pb.ReplyToMailResponse:
        (asked,) = await self._received([request.id], context)
        answer = pb.Mail(
            id=id_for("mail", request.request_id, context.principal, asked.id),
            thread=asked.thread,
            sender=self._caller(context).token or asked.recipient,
            recipient=asked.sender,
            type=request.type or _ANSWERS.get(asked.type, pb.TYPE_INFO),
            body=request.body,
            in_reply_to=asked.id,
        )

        def reply(transaction: Transaction) -> None:
            mailboxes.deliver(transaction, answer)
            mailboxes.acknowledge(transaction, [asked.id])

        await self._database.write(reply)
        return pb.ReplyToMailResponse(id=answer.id, thread=answer.thread)

    async def get_thread(
        self, request: pb.GetThreadRequest, context: CallContext
    ) -> pb.GetThreadResponse:
        read = partial(mailboxes.in_thread, thread=request.thread)
        after = position(request.page_token)
        shown: list[pb.Mail] = []
        while page := await self._database.read(partial(read, after=after, limit=_PAGE)):
            after = max(page)
            if shown := await self._caller(context).sent_or_received(page.values()):
                break
        if not (shown or request.page_token):
            raise NotFoundError(f"there is no thread {request.thread!r}", field="thread")
        goes_on = await self._database.read(partial(read, after=after, limit=1))
        return pb.GetThreadResponse(messages=shown, next_page_token=str(after) if goes_on else "")

    async def subscribe(
        self, request: pb.SubscribeRequest, context: CallContext
    ) -> AsyncGenerator[pb.SubscribeResponse, None]:
        name = await self._caller(context).mailbox(request.recipient)
        wanted = pb.PollMailRequest(recipient=name, limit=_PAGE)
        place = 0
        while found := await self._await_some(wanted, math.inf, place):
            place = max(found)
            for mail in found.values():
                yield pb.SubscribeResponse(message=mail)

    async def aclose(self) -> None:
        self._database.close()

    async def _await_some(
        self, wanted: pb.PollMailRequest, deadline: float, after: int | None = None
    ) -> dict[int, pb.Mail]:
        """Senders are other processes, so it watches the database. A lease ends with no commit."""
        while True:
            stamp = self._database.stamp()
            found = await self._database.read(
                partial(mailboxes.waiting, request=wanted, after=after)
            )
            if found or (left := deadline - time.monotonic()) <= 0:
                return found
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _SECONDS_BETWEEN_READS)):
                    while self._database.stamp() == stamp:  # noqa: ASYNC110
                        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    async def _received(self, ids: Sequence[str], context: CallContext) -> list[pb.Mail]:
        found = await self._database.read(partial(mailboxes.find, ids=ids))
        readable = {mail.id for mail in await self._caller(context).received(found)}
        if missing := set(ids) - readable:
            message = f"there is no message {min(missing)!r} in a mailbox that you may read"
            raise NotFoundError(message)
        return found

    def _caller(self, context: CallContext) -> Caller:
        return Caller(context, self.clients(context))
