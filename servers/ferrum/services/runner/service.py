"""The runner's servicer."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, Channel
from ferrum.client.errors import PreconditionError
from ferrum.core.operations import MAX_RUNNING, Operations
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace


class RunnerService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._jobs: Operations[pb.RunCommandResponse] = Operations("job")
        self._threads = ThreadPoolExecutor(MAX_RUNNING, thread_name_prefix="job")

    async def run_command(
        self, request: pb.RunCommandRequest, context: CallContext
    ) -> pb.RunCommandResponse:
        if sys.platform != "linux":
            raise PreconditionError(
                "commands run only in a sandbox, and Ferrum has none for this system; "
                "run it on Linux, in WSL2 or in a Linux virtual machine"
            )
        workspace = choose_workspace(context, request.workspace)
        id = self._jobs.new_id()
        work = self._run(id, request, workspace, context)
        return _result(id, await self._jobs.run(id, work, context))

    async def get_job(self, request: pb.GetJobRequest, context: CallContext) -> pb.GetJobResponse:
        result = _result(request.job_id, await self._jobs.wait(request.job_id, context))
        return pb.GetJobResponse.FromString(result.SerializeToString())

    async def get_job_output(
        self, request: pb.GetJobOutputRequest, context: CallContext
    ) -> pb.GetJobOutputResponse:
        job = _result(request.job_id, await self._jobs.wait(request.job_id, context))
        if job.status == pb.JOB_STATUS_RUNNING:
            raise PreconditionError(job.message)
        text = job.stdout if request.stream == pb.OUTPUT_STREAM_STDOUT else job.stderr
        return pb.GetJobOutputResponse(text=text)

    async def cancel_job(
        self, request: pb.CancelJobRequest, context: CallContext
    ) -> pb.CancelJobResponse:
        result = _result(request.job_id, await self._jobs.cancel(request.job_id, context))
        return pb.CancelJobResponse(job_id=result.job_id, status=result.status)

    @property
    def busy(self) -> bool:
        return self._jobs.busy

    async def aclose(self) -> None:
        await self._jobs.aclose()
        self._threads.shutdown()

    async def _run(
        self, id: str, request: pb.RunCommandRequest, workspace: Path, context: CallContext
    ) -> pb.RunCommandResponse:
        # Loaded late because it needs modules that only Linux has.
        from ferrum.services.runner.job import Job

        # A data folder that appeared while the job ran wouldn't be hidden from it.
        self.settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        job = Job(id, request, workspace, context, self.settings.home.resolve(), threading.Event())
        result = asyncio.wrap_future(self._threads.submit(job.run))
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            # A cancelled job still has a result: its output so far.
            job.cancelled.set()
            return await result


def _result(id: str, task: asyncio.Task[pb.RunCommandResponse]) -> pb.RunCommandResponse:
    if not task.done():
        message = "the job is still running; call get_job to wait for it, or cancel_job"
        return pb.RunCommandResponse(job_id=id, status=pb.JOB_STATUS_RUNNING, message=message)
    if task.cancelled():
        return pb.RunCommandResponse(job_id=id, status=pb.JOB_STATUS_CANCELLED)
    return task.result()
