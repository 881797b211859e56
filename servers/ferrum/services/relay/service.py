"""The relay servicer."""

import codecs
import math
import re
import shlex
from contextlib import suppress
from dataclasses import replace

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError, NotFoundError
from ferrum.client.context import OPERATOR
from ferrum.core.ids import id_for
from ferrum.core.nodes import Shift, is_here
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.text import decode
from ferrum.core.workspace import choose_workspace
from ferrum.engines.addresses import web_url
from ferrum.services.relay.jobs import Jobs
from ferrum.services.relay.store import UNFINISHED, Job

_PAGE, _TEXT = 50, 50_000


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
        response = pb.GetJobResponse.FromString(job.result)
        response.job_id, response.status, response.attempts = job.id, job.status, job.attempts
        response.submitted_at.FromMicroseconds(job.submitted_at_us)
        if job.expires_at_us:
            response.expires_at.FromMicroseconds(job.expires_at_us)
        text, end = _text(response), request.offset + _TEXT
        response.text = text[request.offset : end]
        if len(text) > end:
            response.next_offset = end
        return response

    async def cancel_job(
        self, request: pb.CancelJobRequest, context: CallContext
    ) -> pb.CancelJobResponse:
        await self._jobs.cancel(await self._own(request.job_id, context))
        return pb.CancelJobResponse(status=(await self._own(request.job_id, context)).status)

    async def list_jobs(
        self, request: pb.ListJobsRequest, context: CallContext
    ) -> pb.ListJobsResponse:
        page, store = Page.of(request, _PAGE), self._jobs.store
        found = await store.latest(context.principal, request.status, page.position, page.limit + 1)
        jobs, token = page.cut(found, lambda job: job.number)
        reply = pb.ListJobsResponse(next_page_token=token)
        for job in jobs:
            title = (job.request.url or shlex.join(job.request.argv))[:200]
            listed = reply.jobs.add(job_id=job.id, status=job.status, title=title)
            listed.submitted_at.FromMicroseconds(job.submitted_at_us)
        return reply

    @property
    def busy(self) -> bool:
        return self._jobs.busy

    async def resume(self) -> None:
        if any(is_here(self.settings, job.node) for job in await self._jobs.store.unfinished()):
            await self._jobs.wake()

    async def join(self, shift: Shift) -> None:
        await self._jobs.wake(shift)

    async def prune(self, before: float) -> dict[str, int]:
        return {"relay jobs": await self._jobs.store.remove_expired()}

    async def end_work(self) -> None:
        await self._jobs.aclose()

    async def aclose(self) -> None:
        self._jobs.store.close()

    async def _own(self, id: str, context: CallContext) -> Job:
        job = await self._jobs.store.get(id)
        if not job or not (
            job.context.principal == context.principal or OPERATOR in context.scopes
        ):
            raise NotFoundError(f"there is no job {id!r}; a result is kept for its `keep_seconds`")
        return job


def _text(answer: pb.GetJobResponse) -> str:
    """By the charset that the server has stated, or else by the look of it."""
    if stated := re.search(r'(?i)charset="?([\w-]+)', answer.content_type):
        with suppress(LookupError, ValueError):
            text = answer.content.decode(codecs.lookup(stated[1]).name, "replace")
            return text.removeprefix("\N{BYTE ORDER MARK}").encode(errors="replace").decode()
    found = decode(answer.content)
    return found.content if found else ""
