"""One task, from its claim to its outcome."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import PreconditionError
from ferrum.engines.origin import Origin
from ferrum.services.agent import learning
from ferrum.services.agent.bookkeeping import noting_failure
from ferrum.services.agent.referee import Judgement
from ferrum.services.agent.sitting import Setup, Sitting, accept
from ferrum.services.agent.store import Checkpoint, Record, RunStore
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.workplace import Workplace, open_workplace


async def take_over(
    origin: Origin, history: Sequence[Record], task: Task, run: pb.Run, outcome: pb.Task
) -> bool:
    """Make earlier work the outcome, if it awaits its merge."""
    below = [one.commit for one in run.tasks if one.id in task.after and one.branch]
    for record in history:
        if record.task.branch and await origin.awaits_merge(record.task, below):
            id, reason = outcome.id, record.task.reason
            if not reason.startswith("done by run-"):
                reason = f"done by {record.run_id}: {reason}"
            outcome.CopyFrom(record.task)
            outcome.id, outcome.seconds, outcome.reason = id, 0, reason
            return True
    return False


def prerequisites(task: Task, run: pb.Run) -> list[pb.Task]:
    """Also those that were ticked before the run was resumed, since its base lacks their work."""
    outcomes = {outcome.id: outcome for outcome in run.tasks}
    for id in task.after:
        if id not in outcomes or outcomes[id].status != pb.TASK_STATUS_VERIFIED:
            raise PreconditionError(f"it waits for {id}, which isn't verified")
    ticked = [id for id in task.after_done if id in outcomes]
    for id in ticked:
        if not outcomes[id].commit:
            raise PreconditionError(
                f"it waits for {id}, which was done after this run began; start a new run"
            )
    return [outcomes[id] for id in (*ticked, *task.after)]


class Settling:
    def __init__(
        self, setup: Setup, store: RunStore, task: Task, outcome: pb.Task, calls: list[ToolCall]
    ) -> None:
        self._setup, self._store, self._task, self._outcome = setup, store, task, outcome
        self._run = setup.progress.run
        self._sitting = Sitting(setup, task, outcome, calls)

    async def settle(self) -> None:
        setup, task = self._setup, self._task
        records = await self._store.records(setup.origin.key, fingerprint=task.fingerprint)
        history = [record for record in records if record.run_id != self._run.id]
        if await take_over(setup.origin, history, task, self._run, self._outcome):
            return
        folder = setup.clones / f"{self._run.id}-{task.fingerprint[:8]}"
        async with (
            self._sitting.under_way(),
            open_workplace(
                setup.origin, folder, prerequisites(task, self._run), task, setup.tasks
            ) as place,
        ):
            await self._work(place, history)
        await self._sitting.remember()

    async def _work(self, place: Workplace, history: Sequence[Record]) -> None:
        setup, sitting, outcome = self._setup, self._sitting, self._outcome
        sitting.checkpoint = await self._pick_up(place, history)
        if outcome.status == pb.TASK_STATUS_FAILED:
            return
        referee = await sitting.referee(place)
        merged = next((r.task for r in history if r.task.status == pb.TASK_STATUS_VERIFIED), None)
        if merged and await referee.still_green(merged.tests):
            outcome.status, outcome.commit = pb.TASK_STATUS_VERIFIED, place.bench.start
            outcome.reason = "verified by an earlier run; its tests now pass, so tick its box"
            outcome.tests.extend(merged.tests)
            return
        advice = learning.Advice()
        if not setup.request.no_lessons:
            advice = await learning.recall(setup.ferrum, self._run, self._task)
        save = partial(self._store.save_checkpoint, self._run.id, outcome.id, sitting.checkpoint)
        if not (judgement := await sitting.work(place, referee, advice, save)).refused:
            await self._deliver(place, judgement)

    async def _pick_up(self, place: Workplace, history: Sequence[Record]) -> Checkpoint:
        """Go on from this run's checkpoint, or from the count of a run that failed just so."""
        setup, about = self._setup, self._setup.executor.about
        same = repr((about.name, about.program, about.model, place.shown.id))
        effort = hashlib.sha256(same.encode()).hexdigest()
        own = await self._store.checkpoint(self._run.id, self._task.id)
        if own.start == place.shown.id:
            return replace(own, effort=effort)
        alike = (
            r for r in history if r.task.status == pb.TASK_STATUS_FAILED and r.effort == effort
        )
        earlier = None if setup.request.retry else next(alike, None)
        attempts = earlier.task.attempts if earlier else 0
        if earlier and attempts >= setup.request.attempts:
            self._outcome.status = pb.TASK_STATUS_FAILED
            self._outcome.reason = (
                f"not tried again, since {earlier.run_id} used its attempts with the same agent "
                f"and code; --retry counts afresh. Then: {earlier.task.reason}"
            )
            effort = ""
        return Checkpoint(attempts=attempts, start=place.shown.id, effort=effort)

    async def _deliver(self, place: Workplace, judgement: Judgement) -> None:
        """A daemon that was killed just after it made the branch must not make a second."""
        origin, task, outcome = self._setup.origin, self._task, self._outcome
        trailers = f"Ferrum-Task: {task.id}\nFerrum-Run: {self._run.id}"
        self._sitting.report("committing")
        if not (delivered := await origin.branch_ending(trailers)):
            message = f"{task.title}\n\n{judgement.evidence}.\n\n{trailers}\n"
            commit = await place.commit(judgement.tree, message)
            delivered = await origin.adopt(place.bench, task.id), commit
        outcome.branch, outcome.commit = delivered
        accept(outcome, judgement)
        with noting_failure(self._run, f"The jobs of {task.id} may not replay"):
            await self._setup.ferrum.runner.keep_jobs(job_ids=judgement.jobs, branch=outcome.branch)
