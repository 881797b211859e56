"""A run's record in the graph: a plan with a step for each task."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.graph.v1 import plans_pb2 as plans
from ferrum.api.graph.v1.graph_client import GraphClient
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import Ferrum, FerrumError, PreconditionError, to_json
from ferrum.services.agent.bookkeeping import briefly, note_once
from ferrum.services.agent.task_list import MAX_TASKS, Task
from ferrum.services.agent.texts import storable

LEASE_SECONDS = 60.0
"""How long a step stays claimed after its daemon is killed."""
_MAX_TEXT = 4000
_AGENT = "ferrum"
_UNFINISHED = (plans.STEP_STATUS_WAITING, plans.STEP_STATUS_READY, plans.STEP_STATUS_CLAIMED)


class Chronicle:
    """Follows the run and never steers it. If the graph fails, the run gets a note and goes on."""

    def __init__(self, ferrum: Ferrum, run: pb.Run, secret: str) -> None:
        """`secret` keeps everyone else from claiming the plan's steps or amending it."""
        self._ferrum = ferrum
        self._run = run
        self._secret = secret
        self._broken = False
        self._planned: set[str] = set()

    async def open(self, repository: str, tasks: Sequence[Task]) -> None:
        """A resumed run gets a new plan, of the tasks that are left."""
        await self.close()
        if not tasks:
            return
        titles = {task.id: _short(task.title or task.id) for task in tasks}
        self._planned = set(titles)
        allowed = self._ferrum.context.namespaces
        with self._noting_failure():
            plan = await self._graph().create_plan(
                goal=_short(f"{repository}: {'; '.join(titles.values())}"),
                steps=[
                    plans.NewStep(key=t.id, title=titles[t.id], after=self._planned & {*t.after})
                    for t in tasks
                ],
                graph=min(allowed) if allowed and "default" not in allowed else None,
                secret=self._secret,
            )
            self._run.plan_id = plan.plan_id

    @asynccontextmanager
    async def step(self, task: Task, outcome: pb.Task) -> AsyncIterator[list[ToolCall]]:
        """Hold the task's step while the block works on it, and adds its calls to the list."""
        calls: list[ToolCall] = []
        token = ""
        if not self._broken:
            with self._noting_failure():
                token = await self._claim(task)
        renewal = asyncio.create_task(self._keep(token))
        try:
            yield calls
        finally:
            renewal.cancel()
            if not self._broken:
                with self._noting_failure():
                    await self._finish(task, outcome, token, {call.name for call in calls})

    async def close(self) -> None:
        """Call off the steps that the run didn't get to."""
        if self._run.plan_id:
            with self._noting_failure():
                try:
                    await self._cancel_the_rest()
                except PreconditionError:  # a finish whose caller was stopped has landed meanwhile
                    await self._cancel_the_rest()

    async def _cancel_the_rest(self) -> None:
        plan = (await self._graph().get_plan(plan_id=self._run.plan_id, limit=MAX_TASKS)).plan
        if left := [step.key for step in plan.steps if step.status in _UNFINISHED]:
            await self._graph().amend_plan(plan_id=plan.id, cancel=left, secret=self._secret)

    async def _claim(self, task: Task) -> str:
        """The token; or none, if the step is blocked."""
        claim = await self._graph().claim_step(
            plan_id=self._run.plan_id,
            agent=_AGENT,
            key=task.id,
            lease_seconds=LEASE_SECONDS,
            secret=self._secret,
        )
        return claim.claim_token

    async def _keep(self, token: str) -> None:
        while token:
            await asyncio.sleep(LEASE_SECONDS / 3)
            try:
                await self._graph().renew_claim(claim_token=token)
            except FerrumError:
                continue  # `_finish` makes up for a lease that is lost

    async def _finish(self, task: Task, outcome: pb.Task, token: str, tools: set[str]) -> None:
        verified = outcome.status == pb.TASK_STATUS_VERIFIED

        async def finish(token: str) -> None:
            await self._graph().finish_step(
                claim_token=token,
                success=verified,
                summary=_summary(task, outcome),
                tools=sorted(tools),
            )

        if token:
            try:
                await finish(token)
            except PreconditionError:  # the lease ran out, as it does when a laptop sleeps
                await finish(await self._claim(task))
        elif verified:  # by an earlier run, so it no longer waits for what failed in this one
            after = self._planned.intersection(task.after)
            await self._graph().amend_plan(
                plan_id=self._run.plan_id,
                remove_dependencies=[plans.Dependency(key=task.id, after=after)],
                secret=self._secret,
            )
            await finish(await self._claim(task))

    def _graph(self) -> GraphClient:
        return briefly(self._ferrum).graph

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except FerrumError as error:
            note_once(self._run, "The run's record in the graph is incomplete", error)
            self._broken = True


def _summary(task: Task, outcome: pb.Task) -> str:
    if outcome.status in (pb.TASK_STATUS_PENDING, pb.TASK_STATUS_RUNNING):
        return "the run ended first"
    # An error can quote the held-out check, and later prompts are written from this record.
    if task.check and outcome.status == pb.TASK_STATUS_BLOCKED:
        return "blocked: the run's report says why"
    return _short(f"{to_json(outcome)['status']}: {outcome.reason}")


def _short(text: str) -> str:
    return storable(text)[:_MAX_TEXT]
