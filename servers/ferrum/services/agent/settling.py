"""One task, from its claim to its outcome."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import CallContext, Ferrum, FerrumError, PermissionDeniedError, PreconditionError
from ferrum.services.agent import spending
from ferrum.services.agent.executors.protocol import Assignment, Executor, GaveUpError
from ferrum.services.agent.origin import Origin
from ferrum.services.agent.pauses import Clock, HaltError, Pauses
from ferrum.services.agent.progress import Progress
from ferrum.services.agent.recorder import Recorder, log_episode
from ferrum.services.agent.referee import Judgement, Referee
from ferrum.services.agent.scorecard import Scorecard
from ferrum.services.agent.store import Checkpoint, Record, RunStore
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.baselines import Baselines
from ferrum.services.agent.verify.suite import Suite
from ferrum.services.agent.worker import Worker
from ferrum.services.agent.workplace import Workplace, open_workplace


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the tasks of a run share."""

    request: pb.StartRunRequest
    origin: Origin
    tasks: Sequence[Task]
    executor: Executor
    progress: Progress
    store: RunStore
    clients: Callable[[CallContext], Ferrum]
    baselines: Baselines
    clones: Path
    clock: Clock
    pauses: Pauses

    @property
    def ferrum(self) -> Ferrum:
        return self.clients(self.origin.context)


async def take_over(origin: Origin, history: Sequence[Record], outcome: pb.Task) -> bool:
    """Make earlier work the outcome, if it awaits its merge."""
    for record in history:
        if record.task.branch and await origin.awaits_merge(record.task):
            id, reason = outcome.id, record.task.reason
            if not reason.startswith("done by run-"):
                reason = f"done by {record.run_id}: {reason}"
            outcome.CopyFrom(record.task)
            outcome.id, outcome.seconds, outcome.reason = id, 0, reason
            return True
    return False


class Settling:
    def __init__(self, setup: Setup, task: Task, outcome: pb.Task, calls: list[ToolCall]) -> None:
        self._setup, self._task, self._outcome, self._calls = setup, task, outcome, calls
        self._run = setup.progress.run
        self._checkpoint = Checkpoint(attempts=outcome.attempts)
        self._scorecard = Scorecard(setup.ferrum, self._run, task, calls)
        self._worked = False

    async def settle(self) -> None:
        setup, task, outcome = self._setup, self._task, self._outcome
        records = await setup.store.records(setup.origin.key, fingerprint=task.fingerprint)
        history = [record for record in records if record.run_id != self._run.id]
        if await take_over(setup.origin, history, outcome):
            return
        started, outcome.status = time.monotonic() - outcome.seconds, pb.TASK_STATUS_RUNNING
        self._report("cloning the repository")
        try:
            with suppress(PermissionDeniedError):  # on resuming, it has a lower cap already
                await spending.set_caps(setup.ferrum.metering, self._caps(), self._run.id, task.id)
            folder = setup.clones / f"{self._run.id}-{task.fingerprint[:8]}"
            async with open_workplace(
                setup.origin, folder, self._prerequisites(), task, setup.tasks
            ) as place:
                await self._work(place, history)
        except GaveUpError as error:
            outcome.status, outcome.reason = pb.TASK_STATUS_FAILED, str(error)
        except FerrumError as error:
            if error.reason == "budget" and not await spending.is_tightest(
                setup.ferrum.metering, self._run.id, task.id
            ):
                raise HaltError(str(error)) from error
            outcome.status, outcome.reason = pb.TASK_STATUS_BLOCKED, str(error)
        finally:
            outcome.activity, outcome.attempts = "", self._checkpoint.attempts
            outcome.seconds = round(time.monotonic() - started, 1)
            await self._scorecard.close(outcome)
        if self._worked:
            await log_episode(setup.ferrum, self._run, task, outcome, self._calls)

    async def _work(self, place: Workplace, history: Sequence[Record]) -> None:
        setup, outcome = self._setup, self._outcome
        bench = setup.clients(place.bench.context)
        suite = Suite(Recorder(bench, self._calls), place.trees, setup.baselines)
        referee = Referee(bench, place, suite, self._report)
        self._checkpoint = await self._pick_up(place, history)
        if outcome.status == pb.TASK_STATUS_FAILED:
            return
        await referee.run_baseline()
        merged = next((r.task for r in history if r.task.status == pb.TASK_STATUS_VERIFIED), None)
        if merged and await referee.still_green(merged.tests):
            outcome.status, outcome.commit = pb.TASK_STATUS_VERIFIED, place.bench.start
            outcome.reason = "verified by an earlier run; its tests now pass, so tick its box"
            outcome.tests.extend(merged.tests)
            return
        await referee.see_red(self._task)
        self._scorecard.open(referee, str(place.desk.folder))
        worker, self._worked = self._worker(place, referee), True
        judgement = await worker.work()
        outcome.findings.extend(judgement.findings)
        outcome.reason = judgement.reason
        if judgement.refused:
            outcome.status = pb.TASK_STATUS_FAILED
            outcome.reason += f"; {worker.remark[:400]}" if worker.remark else ""
        else:
            await self._deliver(place, judgement)

    async def _pick_up(self, place: Workplace, history: Sequence[Record]) -> Checkpoint:
        """Go on from this run's checkpoint, or from the count of a run that failed just so."""
        setup, about = self._setup, self._setup.executor.about
        same = repr((about.name, about.program, about.model, place.shown.id))
        effort = hashlib.sha256(same.encode()).hexdigest()
        own = await setup.store.checkpoint(self._run.id, self._task.id)
        if own.start == place.shown.id:
            return replace(own, effort=effort)
        failed = (r for r in history if r.task.status == pb.TASK_STATUS_FAILED)
        earlier = (
            None if setup.request.retry else next((r for r in failed if r.effort == effort), None)
        )
        attempts = earlier.task.attempts if earlier else 0
        if earlier and attempts >= setup.request.attempts:
            self._outcome.status = pb.TASK_STATUS_FAILED
            self._outcome.reason = (
                f"not tried again, since {earlier.run_id} used its attempts with the same agent "
                f"and code; --retry counts afresh. Then: {earlier.task.reason}"
            )
            effort = ""
        return Checkpoint(attempts=attempts, start=place.shown.id, effort=effort)

    def _worker(self, place: Workplace, referee: Referee) -> Worker:
        setup = self._setup
        records = Path(self._run.records) / self._task.id
        records.mkdir(parents=True, exist_ok=True)
        assignment = Assignment(
            task=replace(self._task, check=""),
            ferrum=Recorder(setup.clients(place.desk.context), self._calls),
            referee=referee,
            records=records,
            report=self._report_attempt,
        )
        return Worker(
            session=setup.executor.take(assignment),
            place=place,
            referee=referee,
            scorecard=self._scorecard,
            clock=setup.clock,
            pauses=setup.pauses,
            max_attempts=setup.request.attempts,
            seconds=setup.request.task_caps.seconds - self._outcome.seconds,
            checkpoint=self._checkpoint,
            save=partial(
                setup.store.save_checkpoint, self._run.id, self._task.id, self._checkpoint
            ),
            report=self._report_attempt,
        )

    async def _deliver(self, place: Workplace, judgement: Judgement) -> None:
        """A daemon that was killed just after it made the branch must not make a second."""
        origin, task, outcome = self._setup.origin, self._task, self._outcome
        trailers = f"Ferrum-Task: {task.id}\nFerrum-Run: {self._run.id}"
        self._report("committing")
        if not (delivered := await origin.branch_ending(trailers)):
            message = f"{task.title}\n\n{judgement.evidence}.\n\n{trailers}\n"
            commit = await place.commit(judgement.tree, message)
            delivered = await origin.adopt(place.bench, task.id), commit
        outcome.branch, outcome.commit = delivered
        outcome.status = pb.TASK_STATUS_SUSPECT if judgement.objections else pb.TASK_STATUS_VERIFIED
        outcome.tests.extend(judgement.mended)
        outcome.job_ids.extend(judgement.jobs)
        try:
            await self._setup.ferrum.runner.keep_jobs(job_ids=judgement.jobs, branch=outcome.branch)
        except FerrumError as error:
            self._run.notes.append(f"The jobs of {task.id} may not replay: {error}")

    def _prerequisites(self) -> list[pb.Task]:
        outcomes = {outcome.id: outcome for outcome in self._run.tasks}
        for id in self._task.after:
            if id not in outcomes or outcomes[id].status != pb.TASK_STATUS_VERIFIED:
                raise PreconditionError(f"it waits for {id}, which isn't verified")
        return [outcomes[id] for id in self._task.after]

    def _caps(self) -> pb.Caps:
        given, own = self._setup.request.task_caps, self._task.budget
        return pb.Caps(usd=given.usd if own is None else f"{own:f}", tokens=given.tokens)

    def _report(self, activity: str) -> None:
        self._outcome.activity = activity
        self._setup.progress.report(activity)

    def _report_attempt(self, activity: str) -> None:
        number, most = self._checkpoint.attempts + 1, self._setup.request.attempts
        self._report(f"attempt {number} of {most}: {activity}")
