"""One pass over a task list."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.coding.v1.testing_pb2 import RunTestsResponse
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.api.metering.v1.metering_pb2 import UNIT_USD, Labels
from ferrum.client import CallContext, Ferrum, FerrumError, PreconditionError
from ferrum.core.failures import explain
from ferrum.engines.git import Git
from ferrum.services.agent.chronicle import Chronicle
from ferrum.services.agent.executors.model import Model, ModelError
from ferrum.services.agent.executors.steps.author import NoFailingTestError
from ferrum.services.agent.frozen import HeldOut
from ferrum.services.agent.origin import Clone, Origin
from ferrum.services.agent.progress import Progress, conclude
from ferrum.services.agent.recorder import Recorder
from ferrum.services.agent.referee import Referee
from ferrum.services.agent.store import RunStore
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.reading import Reading
from ferrum.services.agent.verify.trees import Trees
from ferrum.services.agent.worker import Worker

_MAX_LISTED_TESTS = 20
_TEST_RESULTS = {
    pb.TASK_STATUS_VERIFIED: "passed",
    pb.TASK_STATUS_SUSPECT: "passed, with doubts",
    pb.TASK_STATUS_FAILED: "failed",
}


@dataclass
class Run:
    origin: Origin
    tasks: Sequence[Task]
    model: Model
    progress: Progress
    store: RunStore
    clients: Callable[[CallContext], Ferrum]
    clones: Path
    _baselines: dict[str, RunTestsResponse] = field(default_factory=dict)
    """What the whole suite does, by commit."""

    async def work(self) -> None:
        try:
            await self._settle_all(self.progress.run)
        except asyncio.CancelledError:
            await self._end(pb.RUN_STATUS_CANCELLED, "the run was stopped")
            raise
        except ModelError as error:
            await self._end(pb.RUN_STATUS_FAILED, str(error))
        except Exception as error:
            await self._end(pb.RUN_STATUS_FAILED, str(explain(error)))
        else:
            await self._end(pb.RUN_STATUS_FINISHED)

    async def _settle_all(self, state: pb.Run) -> None:
        chronicle = Chronicle(self.clients(self.origin.context), state)
        await chronicle.open(self.origin.folder.name, self.tasks)
        try:
            for task, outcome in zip(self.tasks, state.tasks, strict=True):
                async with chronicle.step(task, outcome) as calls:
                    await self._settle(task, outcome, calls)
                await self.store.save(state)
        finally:
            await chronicle.close()

    async def _settle(self, task: Task, outcome: pb.Task, calls: list[ToolCall]) -> None:
        """Bring one task to its outcome."""
        earlier = await self.store.verified(self.origin.key, task.fingerprint)
        for work in earlier:
            if await self.origin.awaits_merge(work):
                work.id, work.seconds, work.reason = task.id, 0, "verified by an earlier run"
                outcome.CopyFrom(work)
                return
        started = time.monotonic()
        outcome.status = pb.TASK_STATUS_RUNNING
        self.progress.report("cloning the repository")
        try:
            await self._set_budget(task)
            folder = self.clones / f"{self.progress.run.id}-{task.fingerprint[:8]}"
            async with self.origin.clone(folder, self._prerequisites(task)) as clone:
                ferrum = Recorder(self.clients(clone.context), calls)
                await self._work(task, outcome, clone, ferrum, earlier)
        except NoFailingTestError as error:
            outcome.status, outcome.reason = pb.TASK_STATUS_FAILED, str(error)
        except FerrumError as error:
            outcome.status, outcome.reason = pb.TASK_STATUS_BLOCKED, str(error)
        outcome.seconds = round(time.monotonic() - started, 1)
        # A task found to be merged took no work, so it earns no reward.
        if outcome.attempts or outcome.status != pb.TASK_STATUS_VERIFIED:
            await self._log_episode(task, outcome, calls)

    async def _baseline(self, clone: Clone, ferrum: Ferrum) -> RunTestsResponse:
        if clone.start not in self._baselines:
            self.progress.report("running the whole suite, to see what passes now")
            self._baselines[clone.start] = await Referee.run_suite(ferrum)
        return self._baselines[clone.start]

    async def _work(
        self, task: Task, outcome: pb.Task, clone: Clone, ferrum: Ferrum, earlier: list[pb.Task]
    ) -> None:
        held_out = HeldOut.of(task, self.origin.folder, clone.folder, clone.files)
        referee = Referee(ferrum, task, held_out, await self._baseline(clone, ferrum))
        if earlier and await referee.still_green(earlier[0].tests):
            outcome.status, outcome.commit = pb.TASK_STATUS_VERIFIED, clone.start
            outcome.reason = "verified by an earlier run; its tests now pass, so tick its box"
            outcome.tests.extend(earlier[0].tests)
            return
        visible = set(clone.files - held_out.paths)
        model = self.model.charged_to(task.id)
        worker = Worker(ferrum, task, visible, referee, model, self.progress.report)
        try:
            verdict, commit = await worker.work()
        finally:
            outcome.attempts = worker.attempts
        if commit:
            verdict = replace(verdict, doubt=await _signs_of_faking(clone, commit) or verdict.doubt)
            outcome.branch, outcome.commit = await self.origin.adopt(clone, task.id), commit
            await self._keep_evidence(outcome, verdict.jobs)
            outcome.status = pb.TASK_STATUS_SUSPECT if verdict.doubt else pb.TASK_STATUS_VERIFIED
        else:
            outcome.status = pb.TASK_STATUS_FAILED
        outcome.reason = verdict.reason
        outcome.tests.extend(verdict.mended[:_MAX_LISTED_TESTS])

    async def _keep_evidence(self, outcome: pb.Task, jobs: Sequence[str]) -> None:
        runner = self.clients(self.origin.context).runner
        try:
            await runner.keep_jobs(job_ids=jobs, branch=outcome.branch)
        except FerrumError as error:
            self.progress.run.notes.append(f"The jobs of {outcome.id} may not replay: {error}")
        outcome.job_ids.extend(jobs)

    def _prerequisites(self, task: Task) -> list[str]:
        outcomes = {outcome.id: outcome for outcome in self.progress.run.tasks}
        for id in task.after:
            if outcomes[id].status != pb.TASK_STATUS_VERIFIED:
                raise PreconditionError(f"it waits for {id}, which isn't verified")
        return [outcomes[id].commit for id in task.after]

    async def _set_budget(self, task: Task) -> None:
        if task.budget is not None:
            await self.clients(self.origin.context).metering.set_budget(
                labels=Labels(run=self.progress.run.id, task=task.id),
                unit=UNIT_USD,
                limit=f"{task.budget:f}",
            )

    async def _log_episode(self, task: Task, outcome: pb.Task, calls: list[ToolCall]) -> None:
        episode = await self.clients(self.origin.context).memory.log_episode(
            task=task.text,
            tool_calls=calls,
            test_result=f"{_TEST_RESULTS.get(outcome.status, 'blocked')}: {outcome.reason}"[:2000],
            reward=float(outcome.status == pb.TASK_STATUS_VERIFIED),
            seconds=outcome.seconds,
            model=self.model.name,
            request_id=f"{self.progress.run.id}/{task.id}",
        )
        outcome.episode_id = episode.id

    async def _end(self, status: pb.RunStatus.ValueType, error: str = "") -> None:
        """Watchers hear of the end only once it is stored, or has failed to be."""
        final = self.progress.snapshot()
        conclude(final, status, error)
        try:
            await self.store.save(final)
        except FerrumError as failure:
            conclude(final, pb.RUN_STATUS_FAILED, error or str(failure))
        finally:
            self.progress.run.CopyFrom(final)
            self.progress.report("")


async def _signs_of_faking(clone: Clone, commit: str) -> str:
    trees = Trees(await Git.open(clone.folder, clone.context))
    change = await Change.between(await trees.of(clone.start), await trees.of(commit), trees)
    first = await asyncio.to_thread(lambda: next(Reading(change).findings(), None))
    return first.message if first else ""
