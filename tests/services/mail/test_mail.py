import asyncio
import json
from contextlib import aclosing
from dataclasses import replace

import httpx2
import pytest

from ferrum.api.mail.v1 import mail_pb2 as pb
from ferrum.client import (
    Ferrum,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
)
from ferrum.services.mail import mailboxes
from tests.serving import create_token, ferrum_serve
from tests.support import run_cli


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@pytest.fixture
def mail(dispatcher, context):
    return Ferrum(dispatcher, context).mail


async def send(mail, body, **more):
    fields = {"sender": "lead", "recipient": "coder", "type": pb.TYPE_TASK_REQUEST} | more
    return await mail.send_mail(body=body, **fields)


async def bodies(mail, recipient="coder", **more):
    return [one.body for one in (await mail.poll_mail(recipient=recipient, **more)).messages]


async def test_messages_come_in_order_and_again_until_they_are_acknowledged(mail):
    first, _, _ = [await send(mail, body, recipient=" Coder") for body in ("a", "", "c")]

    assert await bodies(mail) == await bodies(mail, "CODER") == ["a", "", "c"]
    with pytest.raises(NotFoundError, match="mail-none"):
        await mail.acknowledge_mail(ids=[first.id, "mail-none"])
    assert await bodies(mail, limit=1) == ["a"]
    await mail.acknowledge_mail(ids=[first.id, first.id])
    assert await bodies(mail) == ["", "c"]


async def test_a_reply_goes_back_in_the_thread_once_and_acknowledges(mail):
    asked = await send(mail, "do it", request_id="r")
    assert (await send(mail, "do it", request_id="r")).id == asked.id

    for _ in range(2):
        await mail.reply_to_mail(id=asked.id, body="done", request_id="r")

    (answer,) = (await mail.poll_mail(recipient="lead")).messages
    assert (answer.sender, answer.type, answer.in_reply_to) == ("coder", pb.TYPE_RESULT, asked.id)
    thread = (await mail.get_thread(thread=asked.thread)).messages
    assert [(one.body, one.acknowledged) for one in thread] == [("do it", True), ("done", False)]


async def test_wrong_calls_name_their_cause_and_store_nothing(mail, monkeypatch):
    monkeypatch.setattr(mailboxes, "MAX_WAITING", 1)
    await send(mail, "a", request_id="r")
    wrong = [
        (NotFoundError, {"thread": "mail-none"}),
        (InvalidArgumentError, {"recipient": "a/b"}),
        (InvalidArgumentError, {"request_id": "r"}),
        (LimitExceededError, {}),
    ]
    for error, fields in wrong:
        with pytest.raises(error):
            await send(mail, "b", **fields)
    with pytest.raises(NotFoundError):
        await mail.reply_to_mail(id="mail-none", body="b")

    assert await bodies(mail) == ["a"]


async def test_workers_share_a_mailbox_by_leases_and_a_dead_ones_lease_ends(mail):
    workers = [bodies(mail, limit=1, wait_seconds=30, lease_seconds=600) for _ in range(8)]
    sending = [send(mail, str(number)) for number in range(8)]

    taken = (await asyncio.gather(*workers, *sending))[:8]

    assert sorted(body for (body,) in taken) == list("01234567")
    await send(mail, "dropped")
    assert (
        await bodies(mail, lease_seconds=0.1) == await bodies(mail, wait_seconds=30) == ["dropped"]
    )


async def test_a_subscription_has_what_waits_and_then_each_new_message_once(mail):
    await send(mail, "old")
    async with aclosing(mail.subscribe(recipient="coder")) as stream:
        assert (await anext(stream)).message.body == "old"
        sending = asyncio.gather(*(send(mail, str(number)) for number in range(25)))
        heard = [(await anext(stream)).message.body for _ in range(25)]
        await sending

    assert ["old", *heard] == await bodies(mail, limit=200)


async def test_a_subscription_doesnt_miss_what_a_worker_has_leased(mail):
    await send(mail, "leased")
    await bodies(mail, lease_seconds=600)
    await send(mail, "free")
    async with aclosing(mail.subscribe(recipient="coder")) as stream:
        assert (await anext(stream)).message.body == "leased"


async def test_large_messages_come_in_pages(mail):
    first = await send(mail, "é" * 1_000_000)
    for _ in range(2):
        await send(mail, "é" * 1_000_000, thread=first.thread)

    page = await mail.get_thread(thread=first.thread)
    last = await mail.get_thread(thread=first.thread, page_token=page.next_page_token)

    assert (len(await bodies(mail)), len(page.messages), len(last.messages)) == (2, 2, 1)
    assert not last.next_page_token


async def test_a_tokens_mailbox_is_its_own(dispatcher, context):
    operator = Ferrum(dispatcher, replace(context, scopes=frozenset({"use", "operator"})))
    await operator.access.create_token(name="coder")
    coder, other = (
        Ferrum(dispatcher, replace(context, principal=f"token:{name}")).mail
        for name in ("coder", "x")
    )
    private = await send(operator.mail, "private")
    await send(operator.mail, "shared", recipient="everybody")

    assert (await bodies(coder), await bodies(other, "everybody")) == (["private"], ["shared"])
    with pytest.raises(PermissionDeniedError):
        await bodies(other)
    for call in (
        other.acknowledge_mail(ids=[private.id]),
        other.reply_to_mail(id=private.id, body=""),
        other.get_thread(thread=private.thread),
        send(other, "", thread=private.thread),
    ):
        with pytest.raises(NotFoundError):
            await call


@pytest.mark.long
def test_over_the_network_the_sender_is_the_token_and_another_process_gets_the_mail(environ):
    message = {"sender": "boss", "recipient": "coder", "type": "info", "body": "hello"}
    headers = {"authorization": f"Bearer {create_token(environ, 'agent-3')}"}

    with ferrum_serve(environ, "mail") as served:
        httpx2.post(f"{served.url}/tools/mail_send", json=message, headers=headers)
    polled = run_cli("call", "mail_poll", '{"recipient": "coder"}', environ=environ)

    assert [(m["sender"], m["body"]) for m in json.loads(polled.stdout)["messages"]] == [
        ("agent-3", "hello")
    ]
