"""One pass over a task list: which task is worked when, and how the run ends."""

import asyncio
from collections.abc import Sequence

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import FerrumError
from ferrum.core.failures import explain
from ferrum.services.agent import learning, spending
from ferrum.services.agent.chronicle import Chronicle
from ferrum.services.agent.executors.protocol import ExecutorError
from ferrum.services.agent.pauses import HaltError
from ferrum.services.agent.progress import conclude
from ferrum.services.agent.scorecard import closing_notes
from ferrum.services.agent.settling import Settling
from ferrum.services.agent.sitting import Setup
from ferrum.services.agent.store import RunStore
from ferrum.services.agent.task_list import Task

_CLAIM_POLL_SECONDS = 0.5


class Run:
    def __init__(self, setup: Setup, store: RunStore, chronicle: Chronicle) -> None:
        self.progress = setup.progress
        self._setup, self._store, self._chronicle = setup, store, chronicle
        self._state = setup.progress.run
        self._outcomes = {outcome.id: outcome for outcome in self._state.tasks}
        self._failure: BaseException | None = None

    async def work(self) -> None:
        working = asyncio.create_task(self._settle_all())
        timer = asyncio.create_task(self._setup.clock.run_out())
        status, error = pb.RUN_STATUS_CANCELLED, "the run was stopped"
        try:
            await asyncio.wait([working, timer], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                status, error = _ending(working.exception() or self._failure)
            else:
                status, error = pb.RUN_STATUS_PAUSED, "the run's time is up"
        finally:
            timer.cancel()
            working.cancel()
            ending = asyncio.create_task(self._end(working, status, error))
            try:
                await asyncio.shield(ending)
            except asyncio.CancelledError:  # a stop that comes meanwhile waits for the same end
                await ending

    async def _settle_all(self) -> None:
        """After a failure nothing new is begun, but what is under way may finish."""
        tasks = [task for task in self._setup.tasks if task.id in self._outcomes]
        waiting = [t for t in tasks if self._outcomes[t.id].status == pb.TASK_STATUS_PENDING]
        running: dict[asyncio.Task[None], Task] = {}
        await self._chronicle.open(self._setup.origin.folder.name, waiting)
        try:
            while running or (waiting and not self._failure):
                while not self._failure and len(running) < self._setup.request.parallel:
                    if not (task := await self._claim_next(waiting, [*running.values()])):
                        break
                    waiting.remove(task)
                    running[asyncio.create_task(self._settle(task))] = task
                if running:
                    await asyncio.wait(
                        running, timeout=_CLAIM_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                    )
                else:
                    await asyncio.sleep(_CLAIM_POLL_SECONDS)
                for done in [one for one in running if one.done()]:
                    del running[done]
                    failure = done.exception()
                    self._failure = self._failure or failure
        finally:
            for one in running:
                one.cancel()
            await asyncio.gather(*running, return_exceptions=True)
            await self._chronicle.close()
        if not self._failure:
            how = self._setup.request.dream
            self.progress.report("dreaming" if how == pb.DREAMING_FULL else "")
            await learning.dream(self._setup.ferrum, self._state, how)

    async def _claim_next(self, waiting: Sequence[Task], running: Sequence[Task]) -> Task | None:
        """A task that another run is working is put off, to take over its outcome."""
        unsettled = {task.id for task in (*waiting, *running)}
        for task in waiting:
            if unsettled.isdisjoint(task.after):
                if not (rival := await self._store.claim(self._state.id, task.id)):
                    return task
                if not running and (doing := f"waiting for {rival}") != self._state.activity:
                    self.progress.report(doing)
        return None

    async def _settle(self, task: Task) -> None:
        outcome = self._outcomes[task.id]
        async with self._chronicle.step(task, outcome) as calls:
            await Settling(self._setup, self._store, task, outcome, calls).settle()
        await self._store.save_task(self._state.id, outcome)
        await spending.tally(self._setup.ferrum.metering, self._state)
        self.progress.report("")

    async def _end(
        self, working: asyncio.Task[None], status: pb.RunStatus.ValueType, error: str
    ) -> None:
        """Watchers hear of the end only once it is stored, or has failed to be."""
        await asyncio.wait([working])
        final = self.progress.snapshot()
        conclude(final, status, error)
        try:
            await spending.tally(self._setup.ferrum.metering, final)
            final.notes.extend(await closing_notes(self._setup.ferrum))
            await self._store.save(final)
        except FerrumError as failure:
            conclude(final, pb.RUN_STATUS_FAILED, error or str(failure))
        finally:
            self._state.CopyFrom(final)
            self.progress.report("")


def _ending(failure: BaseException | None) -> tuple[pb.RunStatus.ValueType, str]:
    match failure:
        case HaltError():
            return pb.RUN_STATUS_PAUSED, str(failure)
        case ExecutorError():
            return pb.RUN_STATUS_FAILED, str(failure)
        case Exception():
            return pb.RUN_STATUS_FAILED, str(explain(failure))
    return pb.RUN_STATUS_FINISHED, ""
