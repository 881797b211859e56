"""A small project, and something that answers a team's mail."""

import asyncio
import difflib
import json

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import from_json, to_json

PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
}
FIXED = "def add(a, b):\n    return a + b\n"
GOAL = "Fix `add`, so that tests/test_calc.py passes"
APPROVED = {"summary": "It does what is asked.", "approved": True, "problems": []}


def plan(*steps):
    """Each is a key, or a key and those that it comes after."""
    keyed = [[step] if isinstance(step, str) else step for step in steps]
    return {
        "steps": [
            {"key": key, "title": f"Do {key}", "details": "", "after": after}
            for key, *after in keyed
        ]
    }


def change(path, new, old=None):
    old = PROJECT.get(path, "") if old is None else old
    names = f"a/{path}" if old else "/dev/null", f"b/{path}"
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), *names)
    return {"done": True, "summary": f"Wrote {path}.", "patch": "".join(lines)}


def in_turn(*replies):
    """The last one is given from then on."""
    left = list(replies)
    return lambda request: left.pop(0) if left[1:] else left[0]


class Desk:
    """Answers a mailbox. A reply of None is silence."""

    def __init__(self, mail, name="desk"):
        self._mail, self._name, self.requests = mail, name, []
        self.replies = {
            "plan_request": plan("fix"),
            "task_request": change("calc.py", FIXED),
            "review_request": APPROVED,
            "merge_request": {"summary": "Go on.", "confirmed": True},
        }

    def asked(self, type):
        return [request for request in self.requests if request["type"] == type]

    async def serve(self):
        async with asyncio.TaskGroup() as answering:
            while True:
                polled = await self._mail.poll_mail(
                    recipient=self._name, wait_seconds=60, lease_seconds=600
                )
                for mail in polled.messages:
                    answering.create_task(self._answer(mail))

    async def _answer(self, mail):
        self.requests.append(request := json.loads(mail.body))
        reply = self.replies[request["type"]]
        reply = reply(request) if callable(reply) else reply
        if (reply := await reply if asyncio.iscoroutine(reply) else reply) is not None:
            body = reply if isinstance(reply, str) else json.dumps(reply)
            await self._mail.reply_to_mail(id=mail.id, body=body)


def at_the_desk(**setup):
    return from_json({"everyone": {"mailbox": "desk"}, "memory": "shared"} | setup, pb.Setup)


async def rested(ferrum, id):
    return (await ferrum.team.get_workflow(id=id, wait_seconds=120)).workflow


async def work(ferrum, goal=GOAL, *, setup=None, **request):
    submitted = await ferrum.team.submit(goal=goal, setup=setup or at_the_desk(), **request)
    return await rested(ferrum, submitted.id)


async def write(ferrum, **setup):
    return await work(ferrum, "Explain tides", kind=pb.KIND_DOCUMENT, setup=at_the_desk(**setup))


async def decide(operator, workflow, approve=True, **decision):
    await operator.team.decide(id=workflow.approval.id, approve=approve, **decision)
    return await rested(operator, workflow.id)


def standing(workflow):
    shown = to_json(workflow)
    return f"{shown['state']} {shown['failure']}" if workflow.failure else shown["state"]


async def states(ferrum, workflow):
    events = (await ferrum.team.get_trace(id=workflow.id)).events
    return [event.subject for event in events if event.type == "ferrum.team.transition"]
