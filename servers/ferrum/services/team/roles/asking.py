"""Puts a request to whoever plays a role. A reply that was stored is never asked for again."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.services.team import scenarios
from ferrum.services.team.case import Case, trusted
from ferrum.services.team.record import SetbackError
from ferrum.services.team.roles import briefing, elsewhere, replies
from ferrum.services.team.roles.local import Local
from ferrum.services.team.roles.requests import Request, as_text

TRIES = 3

_ANSWERS = {
    "plan_request": "plan",
    "task_request": "result",
    "review_request": "review",
    "merge_request": "merge_confirmed",
}
_SECONDS_TO_WIND_UP = 600
"""An agent keeps its own time, and its work is verified after that."""


@dataclass(frozen=True, kw_only=True)
class Question:
    role: str
    type: str
    topic: str
    """`plan`, `review`, `merge` or a step's key."""
    occasion: str
    """Tells it from the other questions on that topic."""
    instructions: str
    schema: dict[str, Any]
    background: str = ""
    patch: bytes = b""
    tests: Sequence[str] = ()


async def ask(case: Case, question: Question) -> replies.Reply:
    """Raises SetbackError if the role is silent, or its replies keep failing their schema."""
    complaint = ""
    for number in range(1, TRIES + 1):
        name = f"{question.topic}/{question.occasion}/{case.sheet.epoch}.{number}"
        if (said := await case.paper(f"{name}/reply")) is None:
            said = await _obtain(case, question, name, complaint)
        try:
            reply = replies.parse(said.decode(errors="replace"), question.schema)
        except replies.MalformedError as error:
            complaint = str(error)
        except SetbackError:
            case.sheet.epoch += 1
            raise
        else:
            if number > 1:
                case.workflow.measures.recoveries += 1
            return reply
    message = f"the {question.role} gave {TRIES} replies that don't fit; the last: {complaint}"
    raise SetbackError(pb.FAILURE_MALFORMED_REPLY, message)


def described(member: pb.Member) -> str:
    if member.mailbox:
        return f"the mailbox {member.mailbox}"
    if member.a2a:
        return f"the agent at {member.a2a}"
    name = "a command" if member.command else member.agent or "the built-in agent"
    return f"{name} on {member.model}" if member.model else name


async def _obtain(case: Case, question: Question, name: str, complaint: str) -> bytes:
    record, role = case.record, question.role
    if stored := await case.paper(f"{name}/request"):
        request = Request.from_json(stored)
    else:
        request = await _compose(case, question, name, complaint)
        record.papers[f"{name}/request"] = request.to_json().encode()
        record.tell("message", question.type, request.instructions, to=role)
    member: pb.Member = getattr(case.workflow.setup, role)
    await case.report(f"waiting for the {role}, {described(member)}")
    try:
        text = await _answer(case, member, question, request)
    except TimeoutError:
        message = f"the {role}, {described(member)}, didn't answer in {request.seconds:,.0f} s"
        raise SetbackError(pb.FAILURE_SILENT_ROLE, message) from None
    case.sheet.errands.pop(request.id, None)
    record.papers[f"{name}/reply"] = said = text.encode(errors="replace")
    record.tell("message", _ANSWERS[question.type], text, sender=role, to="team")
    await case.save()
    return said


async def _compose(case: Case, question: Question, name: str, complaint: str) -> Request:
    workflow, parcel = case.workflow, case.sheet.parcel
    subject = workflow.goal if question.role == "planner" else question.instructions
    advice, lessons = await briefing.brief(case, question.role, subject)
    instructions = question.instructions
    if complaint:
        instructions += f"\n\nYour last reply was refused: {complaint}"
    return Request(
        id=f"{workflow.id}/{name}",
        role=question.role,
        type=question.type,
        instructions=instructions,
        schema=question.schema,
        advice="\n\n".join(filter(None, [advice, question.background])),
        base=workflow.base_commit,
        patch=as_text(question.patch),
        parcel=parcel if workflow.base_commit and workflow.base_commit in parcel else "",
        tests=list(question.tests),
        lessons=lessons,
        run=workflow.run,
        task=case.record.label(question.topic),
        seconds=float(workflow.setup.reply_seconds),  # as it is read back, for the same mail
    )


async def _answer(case: Case, member: pb.Member, question: Question, request: Request) -> str:
    if member.mailbox:
        return await elsewhere.by_mail(case, member.mailbox, request)
    if member.a2a:
        async with asyncio.timeout(request.seconds):
            return await elsewhere.by_a2a(case, member.a2a, request)
    if case.sheet.scenario and member.model == scenarios.STAND_IN:
        return scenarios.scripted(case.sheet.scenario, question.topic, question.occasion)
    remembers = case.workflow.setup.memory == pb.MEMORY_PERSISTENT
    local = Local(
        member, trusted(case.ferrum), case.settings, remembers, case.record.request.namespace
    )
    grace = _SECONDS_TO_WIND_UP if request.is_for_code else 0
    async with asyncio.timeout(request.seconds + grace):
        text = await local.answer(request)
    case.workflow.measures.tool_calls += local.tool_calls
    return text
