"""A role that is played somewhere else: behind a mailbox, or by an A2A agent."""

import json
import time
from contextlib import suppress

from ferrum.api.common.v1.value_pb2 import Value
from ferrum.api.mail.v1 import mail_pb2 as mail
from ferrum.api.team.v1.team_pb2 import CallAgentRequest
from ferrum.client import FerrumError, PreconditionError, to_json
from ferrum.engines.a2a_names import TEAM_REQUEST
from ferrum.services.team.case import Case
from ferrum.services.team.roles.requests import Request

_LONGEST_POLL = 600
_OPEN = ("submitted", "working", "input_required")


async def by_mail(case: Case, mailbox: str, request: Request) -> str:
    """Raises TimeoutError. The time counts from the first sending, whatever has happened since."""
    client = case.ferrum.mail
    # Noted first, so that no request is ever out which `withdraw` doesn't know of.
    case.sheet.errands[request.id] = ["mail", mailbox, ""]
    await case.save()
    sent = await _send(case, mailbox, request)
    case.sheet.errands[request.id] = ["mail", mailbox, sent.id]
    while True:
        asked, *later = (await client.get_thread(thread=sent.thread)).messages
        if answers := [one for one in later if one.recipient == sent.sender]:
            await client.acknowledge_mail(ids=[answers[0].id])
            return answers[0].body
        if (left := asked.sent_at.ToMicroseconds() / 1e6 + request.seconds - time.time()) <= 0:
            raise TimeoutError
        wait = min(left, _LONGEST_POLL)
        await client.poll_mail(recipient=sent.sender, thread=sent.thread, wait_seconds=wait)


async def by_a2a(case: Case, url: str, request: Request) -> str:
    from ferrum.services.team.calling import call_agent

    call = CallAgentRequest(url=url, wait_seconds=0)
    if errand := case.sheet.errands.get(request.id):
        call.task_id = errand[2]
    else:
        call.text, call.request_id = request.question, request.id
        call.data[TEAM_REQUEST].CopyFrom(Value(string_value=request.to_json()))
    while (said := await call_agent(case.settings, call)).task_id and said.state in _OPEN:
        call = CallAgentRequest(url=url, task_id=said.task_id, wait_seconds=_LONGEST_POLL)
        if request.id not in case.sheet.errands:
            case.sheet.errands[request.id] = ["a2a", url, said.task_id]
            await case.save()
    if said.task_id and said.state != "completed":
        case.sheet.errands.pop(request.id, None)
        case.sheet.epoch += 1
        raise PreconditionError(f"the task at {url} is {said.state}: {said.message}")
    objects = [one for one in to_json(said)["data"] if isinstance(one, dict)]
    fitting = [one for one in objects if one.keys() >= {*request.schema["required"]}]
    return json.dumps(fitting[0]) if fitting else said.text or said.message


async def withdraw(case: Case) -> None:
    """So that nobody goes on working on what is no longer wanted."""
    for request_id, (way, address, id) in case.sheet.errands.items():
        with suppress(FerrumError):
            if way == "mail":
                await _take_back(case, address, request_id, id)
                continue
            from ferrum.services.team.calling import call_agent

            await call_agent(case.settings, CallAgentRequest(url=address, task_id=id, cancel=True))
    case.sheet.errands.clear()


async def _send(case: Case, mailbox: str, request: Request) -> mail.SendMailResponse:
    """A second time, it only gives the first message's id."""
    return await case.ferrum.mail.send_mail(
        sender=case.workflow.id,
        recipient=mailbox,
        type=mail.Type.Value(f"TYPE_{request.type.upper()}"),
        body=request.to_json(),
        request_id=request.id,
    )


async def _take_back(case: Case, mailbox: str, request_id: str, mail_id: str) -> None:
    if not mail_id:
        stored = await case.paper(f"{request_id.partition('/')[2]}/request")
        mail_id = (await _send(case, mailbox, Request.from_json(stored or b""))).id
    await case.ferrum.mail.acknowledge_mail(ids=[mail_id])
