"""The loads of the fault drill. Each works until it is told to stop, and then checks its results.

A call that isn't answered is made again, through either server, with the same `request_id`.
"""

import asyncio
import json
import re
from collections import Counter
from itertools import count

from ferrum.api.graph.v1.plans_pb2 import STEP_STATUS_DONE, NewStep
from ferrum.api.mail.v1.mail_pb2 import TYPE_RESULT
from ferrum.api.metering.v1.metering_pb2 import UNIT_TOKENS, Labels
from ferrum.api.relay.v1 import relay_pb2 as relay
from ferrum.api.team.v1 import workflow_pb2 as team
from ferrum.client import LimitExceededError, PreconditionError, UnavailableError, from_json
from tests.services.team.support import APPROVED, change, plan, standing
from tests.support import git


class Load:
    at_once, pause = 1, 0.5

    def __init__(self, drill):
        self.drill, self.acknowledged = drill, {}

    async def run(self):
        numbers = count()

        async def work():
            while not self.drill.over.is_set():
                await self.do(next(numbers))
                await asyncio.sleep(self.pause)

        async with asyncio.TaskGroup() as group:
            for _ in range(self.at_once):
                group.create_task(work())

    async def call(self, method, through=None, **request):
        service, name = method.split(".")
        while True:
            ferrum = (through or self.drill.chance.choice(self.drill.servers)).ferrum
            try:
                return await getattr(getattr(ferrum, service), name)(**request)
            except UnavailableError:
                await asyncio.sleep(0.3)


class Memories(Load):
    async def do(self, number):
        text = f"Invoice n{number} is due on day d{number % 7}."
        request = {"text": text, "request_id": f"m{number}", "namespace": "drill"}
        self.acknowledged[(await self.call("memory.store_memory", **request)).id] = text
        found = await self.call("memory.search_memories", query=f"n{number}", namespace="drill")
        assert text in [result.text for result in found.results]

    async def check(self):
        stored, token = [], None
        while token != "":
            page = await self.call("memory.list_memories", namespace="drill", page_token=token)
            stored += [(memory.id, memory.text) for memory in page.memories]
            token = page.next_page_token
        assert sorted(stored) == sorted(self.acknowledged.items())
        query = {"query": "invoice n1 due d3", "namespace": "drill"}
        one, other = [
            await self.call("memory.search_memories", server, **query)
            for server in self.drill.servers
        ]
        assert [r.id for r in one.results] == [r.id for r in other.results]


class Mail(Load):
    async def do(self, number):
        mail = {"sender": "a", "recipient": "b", "type": TYPE_RESULT, "body": str(number)}
        sent = await self.call("mail.send_mail", **mail, request_id=f"m{number}")
        self.acknowledged[sent.id] = str(number)

    async def check(self):
        received = []
        while messages := (await self.call("mail.poll_mail", recipient="b")).messages:
            received += [(mail.id, mail.body) for mail in messages]
            await self.call("mail.acknowledge_mail", ids=[mail.id for mail in messages])
        assert received == list(self.acknowledged.items())


class Claims(Load):
    """Three agents race for the steps of one plan after another."""

    async def do(self, number):
        steps = [
            NewStep(key=f"s{n}", title="Step", after=[f"s{n - 3}"] * (n > 2)) for n in range(6)
        ]
        made = await self.call("graph.create_plan", goal="Go", steps=steps, request_id=f"p{number}")
        finishers = self.acknowledged[made.plan_id] = {step.key: [] for step in steps}

        async def agent(name):
            for turn in count():
                if all(finishers.values()):
                    return
                terms = {"plan_id": made.plan_id, "agent": name, "lease_seconds": 5}
                claim = await self.call(
                    "graph.claim_step", **terms, request_id=f"{number}{name}{turn}"
                )
                await asyncio.sleep(self.pause)
                try:
                    if claim.claimed:
                        ending = {"claim_token": claim.claim_token, "success": True}
                        await self.call("graph.finish_step", **ending, summary=name)
                        finishers[claim.step.key].append(name)
                except PreconditionError:
                    pass  # its lease ran out, and another has the step

        await asyncio.gather(*map(agent, "abc"))

    async def check(self):
        for id, finishers in self.acknowledged.items():
            steps = (await self.call("graph.get_plan", plan_id=id)).plan.steps
            assert {step.key: [step.summary] for step in steps} == finishers
            assert {step.status for step in steps} == {STEP_STATUS_DONE}


class Spending(Load):
    """Four callers race for one budget after another. Each has room for seven calls."""

    async def do(self, number):
        run, model = f"budget{number}", {"provider": "anthropic", "model": "claude-sonnet-4-6"}
        await self.call(
            "metering.set_budget", labels=Labels(run=run), unit=UNIT_TOKENS, limit="750"
        )
        self.acknowledged[run] = 0
        model |= {"project": "drill"}  # else it would be the root of whichever server is called

        async def spend(name):
            for turn in range(8):
                call = model | {"run": run, "input_tokens": 100, "request_id": f"{run}{name}{turn}"}
                try:
                    held = await self.call("metering.reserve", **call)
                except LimitExceededError:
                    return
                self.acknowledged[run] += 100
                await asyncio.sleep(self.pause)
                await self.call("metering.record_usage", **call, reservation_id=held.reservation_id)

        await asyncio.gather(*map(spend, "abcd"))

    async def check(self):
        for run, spent in self.acknowledged.items():
            report = await self.call("metering.report_usage", only=Labels(run=run))
            assert (spent, report.total.input_tokens) == (700, 700)


class Jobs(Load):
    at_once = 3

    async def do(self, number):
        # A command belongs to the folder of the server that takes it.
        server = self.drill.chance.choice(self.drill.servers)
        job, answer = {"url": f"{self.drill.site.url}/{number}"}, f"/{number}"
        if number % 4 == 0:
            job = {"argv": ["sh", "-c", f"sleep 1; cat owner; echo {number}"]}
            answer = f"{server.root.name}{number}\n"
        submitted = await self.call("relay.submit_job", server, **job, request_id=f"j{number}")
        self.acknowledged[submitted.job_id] = answer
        await self.call("relay.get_job", job_id=submitted.job_id, wait_seconds=5)

    async def check(self):
        for id, answer in self.acknowledged.items():
            job = await self.call("relay.get_job", job_id=id, wait_seconds=120)
            assert (job.status, job.text or job.stdout) == (relay.STATUS_SUCCEEDED, answer), job


class Workflows(Load):
    """A model plans and reviews. Documents and changes take turns, and each change is merged."""

    at_once = 2

    def __init__(self, drill):
        super().__init__(drill)
        self._merging = {server: asyncio.Lock() for server in drill.servers}

    @staticmethod
    def model(request):
        prompt = json.dumps(request["messages"])
        if "Plan it" in prompt:
            return json.dumps(plan("a", ("b", "a")))
        return json.dumps(APPROVED) if "Review it" in prompt else "Some text."

    async def run(self):
        desk = asyncio.create_task(self._implement())
        working = asyncio.create_task(super().run())
        done, _ = await asyncio.wait([desk, working], return_when=asyncio.FIRST_COMPLETED)
        desk.cancel(), working.cancel()
        done.pop().result()

    async def do(self, number):
        server, is_code = self.drill.chance.choice(self.drill.servers), number % 2
        setup = {"everyone": {"agent": "steps", "model": "claude-sonnet-4-6"}}
        setup |= {"implementer": {"mailbox": "desk"}} if is_code else {}
        request = {"goal": f"Goal {number}", "setup": from_json(setup, team.Setup)}
        kind = team.KIND_CODE if is_code else team.KIND_DOCUMENT
        id = (
            await self.call("team.submit", server, **request, kind=kind, request_id=f"w{number}")
        ).id
        self.acknowledged[id] = server if is_code else None
        if approval := (await self._rested(id)).approval.id:
            async with self._merging[server]:
                await self.call("team.decide", id=approval, approve=True)
                await self._rested(id)

    async def check(self):
        for id, server in self.acknowledged.items():
            assert standing(workflow := await self._rested(id)) == "done", workflow
            events = (await self.call("team.get_trace", id=id)).events
            finished = Counter(e.subject for e in events if re.match(r"\w is done", e.data.text))
            finished.update(e.subject for e in events if e.subject == "done")
            assert finished == {"a": 1, "b": 1, "done": 1}
            if server:
                commits = git(server.root, "log", "--format=%s", "main", f"--grep=Workflow: {id}")
                assert commits.splitlines() == ["Do b", "Do a"]

    async def _rested(self, id):
        while True:
            workflow = (await self.call("team.get_workflow", id=id, wait_seconds=30)).workflow
            if workflow.state in (team.STATE_AWAITING_APPROVAL, team.STATE_DONE):
                return workflow
            assert workflow.state != team.STATE_ERROR, workflow

    async def _implement(self):
        while True:
            polled = await self.call("mail.poll_mail", recipient="desk", wait_seconds=5)
            for mail in polled.messages:
                reply = change(f"{json.loads(mail.body)['task']}.txt", "Text.\n")
                await self.call(
                    "mail.reply_to_mail", id=mail.id, body=json.dumps(reply), request_id="r"
                )


LOADS = (Memories, Mail, Claims, Spending, Jobs, Workflows)
