"""The relay servicer."""

import math
from dataclasses import replace

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError, NotFoundError
from ferrum.client.context import OPERATOR
from ferrum.core.ids import id_for
from ferrum.core.nodes import Shift, is_here
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.engines.addresses import web_url
from ferrum.services.relay import views
from ferrum.services.relay.jobs import Jobs
from ferrum.services.relay.store import UNFINISHED, Job

_PAGE = 50


class RelayService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._jobs = Jobs(settings, self.clients)

    async def submit_job(
        self, request: pb.SubmitJobRequest, context: CallContext
    ) -> pb.SubmitJobResponse:
        if bool(request.argv) == bool(request.url):
            raise InvalidArgumentError("give either `argv`, a command, or `url`, to fetch")
        lasting = replace(context.nested(), deadline=None, patience=None)
        if request.url:
            web_url(request.url, "url")
            lasting = CallContext(principal=context.principal)
        else:
            lasting = lasting.within(choose_workspace(context, request.workspace))
        id = id_for("relay", request.request_id, context.principal)
        job = await self._jobs.submit(Job.new(id, request, lasting))
        return pb.SubmitJobResponse(job_id=id, status=job.status)

    async def get_job(self, request: pb.GetJobRequest, context: CallContext) -> pb.GetJobResponse:
        job = await self._own(request.job_id, context)
        if job.status in UNFINISHED:
            await self._jobs.wait(job.id, min(request.wait_seconds, context.patience or math.inf))
            job = await self._own(job.id, context) if request.wait_seconds else job
        return views.in_full(job, request.offset)

    async def cancel_job(
        self, request: pb.CancelJobRequest, context: CallContext
    ) -> pb.CancelJobResponse:
        await self._jobs.cancel(await self._own(request.job_id, context))
        return pb.CancelJobResponse(status=(await self._own(request.job_id, context)).status)

    async def list_jobs(
        self, request: pb.ListJobsRequest, context: CallContext
    ) -> pb.ListJobsResponse:
        page = Page.of(request, _PAGE)
        found = await self._jobs.store.latest(context.principal, request.status, page)
        return views.listing(*page.cut(found, lambda job: job.number))

    @property
    def busy(self) -> bool:
        return self._jobs.busy

    async def resume(self) -> None:
        if any(is_here(self.settings, job.node) for job in await self._jobs.store.unfinished()):
            await self._jobs.launcher.wake()

    async def join(self, shift: Shift) -> None:
        await self._jobs.launcher.wake(shift)

    async def prune(self, before: float) -> dict[str, int]:
        return {"relay jobs": await self._jobs.store.remove_expired()}

    async def end_work(self) -> None:
        await self._jobs.aclose()

    async def aclose(self) -> None:
        self._jobs.store.close()

    async def _own(self, id: str, context: CallContext) -> Job:
        job = await self._jobs.store.get(id)
        if job and (job.context.principal == context.principal or OPERATOR in context.scopes):
            return job
        raise NotFoundError(
            f"there is no job {id!r} of yours; a result is kept for its `keep_seconds`",
            field="job_id",
        )
