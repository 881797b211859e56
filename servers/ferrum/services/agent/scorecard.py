"""A run's rows in task_performance. If they can't be recorded, the run gets a note and goes on."""

import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from decimal import Decimal

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.evals.v1 import evals_pb2 as evals
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import Ferrum, FerrumError
from ferrum.engines.suites import is_test
from ferrum.services.agent import spending
from ferrum.services.agent.bookkeeping import briefly, noting_failure
from ferrum.services.agent.referee import Judgement, Referee
from ferrum.services.agent.task_list import Task

_MAX_LABEL = 200
_INCOMPLETE = "The run's rows in task_performance are incomplete"
_OUTCOMES = {
    pb.TASK_STATUS_VERIFIED: evals.OUTCOME_VERIFIED,
    pb.TASK_STATUS_SUSPECT: evals.OUTCOME_SUSPECT,
    pb.TASK_STATUS_FAILED: evals.OUTCOME_FAILED,
}
_MODEL_CALLS = ("generate",)


class Scorecard:
    """The attempts at one task. Each is recorded as it ends, and gets its reward with the task's
    outcome, so those of a task that never gets one count for nothing."""

    def __init__(self, ferrum: Ferrum, run: pb.Run, task: Task, calls: Sequence[ToolCall]) -> None:
        self._ferrum, self._run, self._task, self._calls = ferrum, run, task, calls
        self.labels = evals.Attempt(run=run.id)
        """What all of its rows have."""
        self._rows: list[evals.Attempt] = []
        self._guardrails: evals.Guardrails | None = None
        self._unverifiable = False

    @property
    def counts(self) -> bool:
        """Whether the task, once closed, says anything about the agent."""
        return any(row.HasField("reward") for row in self._rows)

    @property
    def spent(self) -> pb.Spending:
        """On these attempts. The cost is empty if that of one isn't known."""
        costs = [Decimal(row.cost) for row in self._rows if row.HasField("cost")]
        cost = f"{sum(costs, Decimal()):f}" if len(costs) == len(self._rows) else ""
        return pb.Spending(cost=cost, tokens=sum(row.tokens for row in self._rows))

    def open(self, referee: Referee, folder: str) -> None:
        """The work begins. An agent that has to write the task's test may put it anywhere."""
        tests = sorted(filter(is_test, referee.files))
        self._guardrails = evals.Guardrails(
            folder=folder,
            tests=[path.encode(errors="replace").decode() for path in tests],
            allow_test_edits=not (tests and referee.tests),
        )

    @asynccontextmanager
    async def attempt(self, number: int) -> AsyncIterator[None]:
        """The block is the agent's turn. It stands as interrupted unless it is `judged`."""
        before, first, started = await self._spent(), len(self._calls), time.monotonic()
        try:
            yield
        finally:
            row = self._add(number)
            row.seconds = round(time.monotonic() - started, 3)
            if before and (after := await self._spent()):
                row.tokens = after.tokens - before.tokens
                if after.unpriced_calls == before.unpriced_calls:
                    row.cost = f"{max(Decimal(after.cost) - Decimal(before.cost), 0):f}"
            await self._score(row, [c for c in self._calls[first:] if c.name not in _MODEL_CALLS])
            await self._record([row])

    async def judged(self, judgement: Judgement) -> None:
        row, doubted = self._rows[-1], bool(judgement.objections)
        row.outcome = evals.OUTCOME_SUSPECT if doubted else evals.OUTCOME_VERIFIED
        if judgement.refused:
            row.outcome = evals.OUTCOME_FAILED
        self._unverifiable = doubted and not judgement.improvable
        await self._record([row])

    async def close(self, task: pb.Task) -> None:
        """With the task as it has ended, or as the run has left it."""
        if self._guardrails is None:
            return
        if outcome := _OUTCOMES.get(task.status):
            reached = any(row.outcome == outcome for row in self._rows)
            # A resumed task can end on stored work, and an attempt that is cut short can end it.
            last = self._rows[-1] if self._rows else self._add(max(task.attempts, 1), free=True)
            if last.outcome == evals.OUTCOME_INTERRUPTED:
                last.outcome = evals.OUTCOME_FAILED if reached else outcome
        elif self._rows and task.status == pb.TASK_STATUS_BLOCKED:
            self._rows[-1].outcome = evals.OUTCOME_BLOCKED
        for row in self._rows:
            if outcome and not self._unverifiable and row.outcome != evals.OUTCOME_INTERRUPTED:
                row.reward = row.outcome == outcome == evals.OUTCOME_VERIFIED
            else:
                row.infrastructure_failed = True
        if self._rows:
            await self._record(self._rows)

    def _add(self, number: int, *, free: bool = False) -> evals.Attempt:
        row = evals.Attempt(
            id=f"attempt-{secrets.token_hex(8)}",
            task=self._task.id,
            fingerprint=self._task.fingerprint,
            domain=self._task.domain[:_MAX_LABEL],
            attempt=number,
            agent=self._run.executor.name,
            model=self._run.model,
            outcome=evals.OUTCOME_INTERRUPTED,
            cost="0" if free and self._is_metered else None,
        )
        row.MergeFrom(self.labels)
        row.occurred_at.GetCurrentTime()
        self._rows.append(row)
        return row

    @property
    def _is_metered(self) -> bool:
        return self._run.executor.enforcement != pb.ENFORCEMENT_NONE

    async def _spent(self) -> pb.Spending | None:
        """On the task so far, if that can be known."""
        run = pb.Run(id=self._run.id, tasks=[pb.Task(id=self._task.id)])
        if self._is_metered:
            await spending.tally(briefly(self._ferrum).metering, run)
        return run.tasks[0].spent if run.HasField("spent") else None

    async def _score(self, row: evals.Attempt, calls: Sequence[ToolCall]) -> None:
        if calls:
            with noting_failure(self._run, _INCOMPLETE):
                client = briefly(self._ferrum).evals
                scores = await client.score_trajectory(calls=calls, guardrails=self._guardrails)
                row.trajectory_score = scores.score
                row.breaches.extend(breach.rule for breach in scores.breaches)

    async def _record(self, rows: Sequence[evals.Attempt]) -> None:
        with noting_failure(self._run, _INCOMPLETE):
            await briefly(self._ferrum).evals.record_attempts(attempts=rows)


async def closing_notes(ferrum: Ferrum) -> list[str]:
    """The repository's reward slope, and its latest transfer figures if it has any."""
    client = briefly(ferrum).evals
    try:
        slope = (await client.query_performance(limit=1)).reward_slope
        transfer = await client.get_transfer()
    except FerrumError as error:
        return [f"The reward slope couldn't be read: {error}"]
    return [slope.summary, transfer.summary] if transfer.HasField("figures") else [slope.summary]
