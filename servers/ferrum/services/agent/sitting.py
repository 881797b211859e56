"""An executor at one task in its workplace, and the record of that. Runs and exercises share it."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import CallContext, Ferrum, FerrumError, PermissionDeniedError
from ferrum.core.database import OUTAGE
from ferrum.engines.caps import set_caps
from ferrum.engines.origin import Origin
from ferrum.services.agent import spending
from ferrum.services.agent.executors.protocol import Assignment, Executor, GaveUpError
from ferrum.services.agent.keepsake import Keepsake
from ferrum.services.agent.learning import Advice, count_outcome
from ferrum.services.agent.pauses import Clock, HaltError, Pauses
from ferrum.services.agent.progress import Progress
from ferrum.services.agent.recorder import Recorder, log_episode
from ferrum.services.agent.referee import Judgement, Referee
from ferrum.services.agent.scorecard import Scorecard
from ferrum.services.agent.store import Checkpoint
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.baselines import Baselines
from ferrum.services.agent.verify.findings import Finding, Kind, listed
from ferrum.services.agent.verify.suite import Suite
from ferrum.services.agent.worker import Worker
from ferrum.services.agent.workplace import Workplace


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the tasks of a run share."""

    request: pb.StartRunRequest
    ferrum: Ferrum
    """In the user's repository, to which the records belong."""
    origin: Origin
    tasks: Sequence[Task]
    executor: Executor
    progress: Progress
    clients: Callable[[CallContext], Ferrum]
    baselines: Baselines
    clones: Path
    clock: Clock
    pauses: Pauses


class Sitting:
    def __init__(self, setup: Setup, task: Task, outcome: pb.Task, calls: list[ToolCall]) -> None:
        self._setup, self._task, self._outcome, self._calls = setup, task, outcome, calls
        self._run = setup.progress.run
        self.checkpoint = Checkpoint(attempts=outcome.attempts)
        self.keepsake: Keepsake | None = None
        self.scorecard = Scorecard(setup.ferrum, self._run, task, calls)
        self._folder = ""
        """Where the executor worked, once it has begun."""
        self._worker: Worker | None = None

    @asynccontextmanager
    async def under_way(self) -> AsyncIterator[None]:
        """What goes wrong in the block is the task's outcome, unless it must end the whole run."""
        outcome, metering = self._outcome, self._setup.ferrum.metering
        started = time.monotonic()
        outcome.status = pb.TASK_STATUS_RUNNING
        self.report("cloning the repository")
        try:
            yield
        except GaveUpError as error:
            outcome.status, outcome.reason = pb.TASK_STATUS_FAILED, str(error)
        except FerrumError as error:
            if error.reason == OUTAGE or (
                error.reason == "budget"
                and not await spending.is_tightest(
                    metering, self._task.id, self._setup.executor.about
                )
            ):
                raise HaltError(str(error)) from error
            outcome.status, outcome.reason = pb.TASK_STATUS_BLOCKED, str(error)
        finally:
            outcome.activity, outcome.attempts = "", self.checkpoint.attempts
            took = time.monotonic() - started
            if outcome.status in (pb.TASK_STATUS_RUNNING, pb.TASK_STATUS_BLOCKED):
                # A resumed run takes this from the task's time, which only attempts use up.
                took = self._worker.worked if self._worker else 0
            outcome.seconds = round(outcome.seconds + took, 1)
            await self.scorecard.close(outcome)

    async def referee(self, place: Workplace) -> Referee:
        """It has seen how the whole suite does before the work."""
        bench = self._setup.clients(place.bench.context)
        suite = Suite(Recorder(bench, self._calls), place.trees, self._setup.baselines)
        referee = Referee(bench, place, suite, self.report)
        await referee.run_baseline()
        return referee

    async def work(
        self,
        place: Workplace,
        referee: Referee,
        advice: Advice,
        save: Callable[[], Awaitable[None]],
    ) -> Judgement:
        """`save` stores the checkpoint. The caller accepts work that isn't refused."""
        setup, outcome = self._setup, self._outcome
        with suppress(PermissionDeniedError):  # on resuming, it has a lower cap already
            await set_caps(setup.ferrum.metering, self._caps(), self._run.id, outcome.id)
        await referee.see_red(self._task)
        self._folder = str(place.desk.folder)
        outcome.lessons[:] = self.scorecard.labels.lessons[:] = advice.lessons
        self.scorecard.open(referee, self._folder)
        worker = self._worker = Worker(
            session=setup.executor.take(self._assignment(place, referee, advice)),
            place=place,
            referee=referee,
            scorecard=self.scorecard,
            note=self._calls.append,
            clock=setup.clock,
            pauses=setup.pauses,
            max_attempts=setup.request.attempts,
            seconds=setup.request.task_caps.seconds - outcome.seconds,
            checkpoint=self.checkpoint,
            save=save,
            report=self._report_attempt,
        )
        judgement = await worker.work()
        describe(outcome, judgement)
        earlier = [
            Finding(Kind.REMARK, f"attempt {number} wasn't accepted: {why}")
            for why, number in worker.setbacks.items()
            if why != judgement.reason
        ]
        outcome.findings.extend(listed(earlier))
        if judgement.refused and worker.remark:
            outcome.reason += f"; {worker.remark[:400]}"
        return judgement

    async def remember(self, namespace: str = "") -> None:
        """Log the episode, and count the outcome for its lessons or against them."""
        ferrum, run, outcome = self._setup.ferrum, self._run, self._outcome
        if self._folder:
            await log_episode(
                ferrum, run, self._task, outcome, self._calls, self._folder, namespace
            )
            if self.scorecard.counts:
                await count_outcome(ferrum, run, outcome, namespace)

    def report(self, activity: str) -> None:
        self._outcome.activity = activity
        self._setup.progress.report(activity)

    def _assignment(self, place: Workplace, referee: Referee, advice: Advice) -> Assignment:
        records = Path(self._run.records) / self._task.id
        records.mkdir(parents=True, exist_ok=True)
        return Assignment(
            task=replace(self._task, check=""),
            ferrum=Recorder(self._setup.clients(place.desk.context), self._calls),
            referee=referee,
            records=records,
            report=self._report_attempt,
            advice=advice.text,
            keepsake=self.keepsake,
            note=self._calls.append,
        )

    def _caps(self) -> pb.Caps:
        given, own = self._setup.request.task_caps, self._task.budget
        return pb.Caps(usd=given.usd if own is None else f"{own:f}", tokens=given.tokens)

    def _report_attempt(self, activity: str) -> None:
        number, most = self.checkpoint.attempts + 1, self._setup.request.attempts
        self.report(f"attempt {number} of {most}: {activity}")


def describe(outcome: pb.Task, judgement: Judgement) -> None:
    outcome.findings.extend(judgement.findings)
    outcome.reason = judgement.reason
    if judgement.refused:
        outcome.status = pb.TASK_STATUS_FAILED


def accept(outcome: pb.Task, judgement: Judgement) -> None:
    outcome.status = pb.TASK_STATUS_SUSPECT if judgement.objections else pb.TASK_STATUS_VERIFIED
    outcome.tests.extend(judgement.mended)
    outcome.job_ids.extend(judgement.jobs)
