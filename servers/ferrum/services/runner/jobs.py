"""Jobs from their start until their record is stored, whichever process runs them."""

import asyncio
import logging
import math
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, FerrumError, InvalidArgumentError, NotFoundError
from ferrum.client.home import private_folder
from ferrum.core.operations import MAX_RUNNING, Operations
from ferrum.core.paging import Page
from ferrum.core.settings import Settings
from ferrum.services.runner import replay, retention
from ferrum.services.runner.comparison import compare
from ferrum.services.runner.job import Job
from ferrum.services.runner.output import Tap
from ferrum.services.runner.presence import Presence
from ferrum.services.runner.snapshots import Snapshots
from ferrum.services.runner.store import JobStore
from ferrum.services.runner.view import Site

_ID = re.compile(r"job-[0-9a-f]{12}")
# A job that ends sooner is recorded by one write, and not by two.
_ANNOUNCE_SECONDS = 0.25
_POLL_SECONDS = 0.1
_PULSE_SECONDS = 1
_COLLECT_EVERY = 200
_COLLECT_SECONDS = 60

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.store = JobStore(settings)
        self.snapshots = Snapshots.of(settings)
        self._operations: Operations[pb.JobRecord] = Operations("job")
        self._running: dict[str, Job] = {}
        self._threads = ThreadPoolExecutor(MAX_RUNNING, thread_name_prefix="job")
        self._collecting: asyncio.Task[None] | None = None
        self._collected_at = -math.inf

    async def new(
        self,
        request: pb.RunCommandRequest,
        site: Site,
        context: CallContext,
        tap: Tap | None = None,
        grant: pb.Grant | None = None,
    ) -> Job:
        """A job that is ready to run. Raises InvalidArgumentError."""
        id = request.job_id
        if id and (not _ID.fullmatch(id) or await self.store.has(id) or id in self._running):
            raise InvalidArgumentError(
                f"`job_id` is {id!r}; it must be job- and 12 hex digits that no job has",
                field="job_id",
            )
        return Job(
            id=id or self._operations.new_id(),
            request=request,
            site=site,
            context=context,
            data_folder=self._settings.home,
            snapshots=self.snapshots,
            grant=grant,
            tap=tap,
        )

    async def run(self, job: Job) -> pb.JobRecord:
        """Its record, once it has ended or the caller's patience has. Leaving cancels it."""
        self._running[job.id] = job
        try:
            task = await self._operations.run(job.id, self._work(job), job.context)
        except BaseException:
            self._running.pop(job.id, None)
            raise
        return self._state(job.id, task)

    async def wait(self, id: str, context: CallContext) -> pb.JobRecord:
        try:
            task = await self._operations.wait(id, context)
        except NotFoundError:
            return await self._wait_for_another_process(id, context)
        return self._state(id, task)

    async def cancel(self, id: str, context: CallContext) -> pb.JobRecord:
        try:
            await self._operations.cancel(id, context)
        except NotFoundError:
            if (await self.stored(id, context)).result.status == pb.JOB_STATUS_RUNNING:
                if await self.store.is_heard_elsewhere(id):
                    await self.store.ask_to_cancel(id)
                else:
                    self._presence(id).ask_to_cancel()
        return await self.wait(id, replace(context, patience=None))

    async def replay(self, id: str, context: CallContext) -> pb.ReplayJobResponse:
        """Run a job again or, given the id of a replay, wait for that one."""
        named = await self.wait(id, replace(context, patience=0))
        if named.replay_of:
            again = await self.wait(named.job_id, context)
            original = await self.stored(named.replay_of, context)
        else:
            original = named
            again = await self.run(await self._replay_of(original, context))
        if again.result.status == pb.JOB_STATUS_RUNNING:
            return pb.ReplayJobResponse(
                job_id=original.job_id, replay_id=again.job_id, status=pb.JOB_STATUS_RUNNING
            )
        return await asyncio.to_thread(compare, original, again)

    async def listed(self, page: Page, context: CallContext) -> pb.ListJobsResponse:
        jobs, token = await self.store.newest(page, context)
        for job in jobs:
            if job.status == pb.JOB_STATUS_RUNNING:  # its process may have died since
                job.status = (await self.stored(job.job_id, context)).result.status
        return pb.ListJobsResponse(jobs=jobs, next_page_token=token)

    async def stored(self, id: str, context: CallContext) -> pb.JobRecord:
        record = await self.store.get(id, context)
        if record.result.status == pb.JOB_STATUS_RUNNING and not await self._lives(id):
            # It may have ended since it was read, and is stored before it lets go.
            record = await self.store.get(id, context)
            if record.result.status == pb.JOB_STATUS_RUNNING:
                record.result.status = pb.JOB_STATUS_LOST
                record.result.message = "the process that ran the job died"
                record.not_replayable = "it didn't run to its end"
        return record

    @property
    def busy(self) -> bool:
        return self._operations.busy

    async def aclose(self) -> None:
        await self._operations.aclose()
        if self._collecting:
            await self._collecting
        self._threads.shutdown()
        self.snapshots.close()
        self.store.close()

    async def _replay_of(self, original: pb.JobRecord, context: CallContext) -> Job:
        request = replay.request_of(original)
        ran_here = await self.store.ran_here(original.job_id)
        site, context = replay.setting_of(original, context, ran_here=ran_here)
        return Job(
            id=self._operations.new_id(),
            request=request,
            site=site,
            context=context,
            data_folder=self._settings.home,
            snapshots=self.snapshots,
            original=original,
        )

    async def _wait_for_another_process(self, id: str, context: CallContext) -> pb.JobRecord:
        end = time.monotonic() + (math.inf if context.patience is None else context.patience)
        record = await self.stored(id, context)
        while record.result.status == pb.JOB_STATUS_RUNNING and time.monotonic() < end:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._presence(id).is_held():
                record = await self.stored(id, context)
        return record

    async def _lives(self, id: str) -> bool:
        return self._presence(id).is_held() or await self.store.is_heard_elsewhere(id)

    def _state(self, id: str, task: asyncio.Task[pb.JobRecord]) -> pb.JobRecord:
        if not task.done():
            job = self._running[id]
            return pb.JobRecord(job_id=id, replay_of=job.record.replay_of, result=job.so_far())
        if task.cancelled():  # before it began
            result = pb.RunCommandResponse(job_id=id, status=pb.JOB_STATUS_CANCELLED)
            return pb.JobRecord(job_id=id, result=result, not_replayable="it never began")
        return task.result()

    async def _work(self, job: Job) -> pb.JobRecord:
        with ExitStack() as held:
            held.callback(self._running.pop, job.id)
            ending = asyncio.create_task(self._see_through(job, held))
            try:
                return await asyncio.shield(ending)
            except asyncio.CancelledError:
                # A cancelled job still has a result, its output so far, and a record.
                job.cancelled.set()
                return await ending

    async def _see_through(self, job: Job, held: ExitStack) -> pb.JobRecord:
        ended: Future[pb.JobRecord] = Future()
        self._threads.submit(_run_and_tidy, job, ended)
        outcome = asyncio.wrap_future(ended)
        await asyncio.wait([outcome], timeout=_ANNOUNCE_SECONDS)
        announced = not outcome.done() and await self._announce(job, held)
        if announced and self._settings.database_url:
            held.callback(asyncio.create_task(self._pulse(job)).cancel)
        while not outcome.done():
            await asyncio.wait([outcome], timeout=_POLL_SECONDS)
            if announced and self._presence(job.id).cancellation_asked:
                job.cancelled.set()
        if announced and outcome.exception():
            with suppress(FerrumError):
                await self.store.drop([job.id])
        record = outcome.result()
        try:
            if self._settings.database_url and record.input_digest:
                await asyncio.to_thread(self.snapshots.share, record.input_digest)
            self._collect_if_due(await self.store.save(record), job)
        except FerrumError as error:
            # The job has run, and its changes may be applied, so its caller must hear the result.
            record.not_replayable = f"it couldn't be recorded: {error}"
            record.result.message = f"{record.result.message}; {record.not_replayable}".lstrip("; ")
        return record

    async def _announce(self, job: Job, held: ExitStack) -> bool:
        try:
            held.enter_context(self._presence(job.id).held())
            await self.store.save(job.record)
        except (FerrumError, OSError) as error:
            log.warning("other processes won't see %s while it runs: %s", job.id, error)
            return False
        return True

    async def _pulse(self, job: Job) -> None:
        while True:
            await asyncio.sleep(_PULSE_SECONDS)
            with suppress(FerrumError):
                if await self.store.pulse(job.id):
                    job.cancelled.set()

    def _presence(self, id: str) -> Presence:
        return Presence(private_folder(self._settings.home, "running"), id)

    def _collect_if_due(self, number: int, job: Job) -> None:
        cap, now = job.policy.storage, time.monotonic()
        full = self.snapshots.size() > cap * (1 - retention.RECORDS_SHARE)
        rested = now > self._collected_at + _COLLECT_SECONDS
        idle = self._collecting is None or self._collecting.done()
        if idle and (number % _COLLECT_EVERY == 0 or (full and rested)):
            self._collected_at = now
            self._collecting = asyncio.create_task(self._collect(cap, job.context))

    async def _collect(self, cap: int, context: CallContext) -> None:
        try:
            await retention.collect(self.store, self.snapshots, cap, context)
        except (FerrumError, OSError) as error:
            log.warning("old jobs couldn't be collected: %s", error)


def _run_and_tidy(job: Job, ended: Future[pb.JobRecord]) -> None:
    try:
        with ExitStack() as afterwards:
            ended.set_result(job.run(afterwards))
    except Exception as error:  # the outermost handler of this thread
        if ended.done():
            log.warning("%s couldn't be tidied up after: %s", job.id, error)
        else:
            ended.set_exception(error)
