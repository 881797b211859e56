"""The runner's servicer."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, Channel, PreconditionError
from ferrum.client.home import policy_file
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.text import printable
from ferrum.core.workspace import choose_workspace
from ferrum.services.runner import granting, retention
from ferrum.services.runner.allowing import allow
from ferrum.services.runner.copies import drop_idle_copies
from ferrum.services.runner.held import Held, admit, require_machines_server
from ferrum.services.runner.jobs import Jobs
from ferrum.services.runner.output import Tap
from ferrum.services.runner.policy_file import load_policy
from ferrum.services.runner.view import Site

_STILL_RUNNING = "the job is still running; call get_job to wait for it, or cancel_job"


class RunnerService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._jobs = Jobs(settings)
        self._policy_file = policy_file(settings.home)
        self._held: dict[str, Held] = {}

    async def run_command(
        self, request: pb.RunCommandRequest, context: CallContext
    ) -> pb.RunCommandResponse:
        job = await self._jobs.new(request, _site(request.workspace, context), context)
        return _result(await self._jobs.run(job))

    async def stream_command(
        self, request: pb.StreamCommandRequest, context: CallContext
    ) -> AsyncGenerator[pb.StreamCommandResponse, None]:
        tap, grant = Tap(), granting.admitted(request, context)
        site = _site(request.command.workspace, context)
        job = await self._jobs.new(
            request.command, site, replace(context, patience=None), tap, grant
        )
        running = asyncio.create_task(self._jobs.run(job))
        running.add_done_callback(lambda _: tap.arrived.set())
        try:
            yield pb.StreamCommandResponse(job_id=job.id)
            while (chunk := tap.take()) or not running.done():
                if chunk:
                    yield chunk
                else:
                    await tap.arrived.wait()
            yield pb.StreamCommandResponse(result=running.result().result)
        finally:
            if running.cancel():
                await asyncio.wait([running])

    async def get_job(self, request: pb.GetJobRequest, context: CallContext) -> pb.GetJobResponse:
        result = _result(await self._jobs.wait(request.job_id, context))
        return pb.GetJobResponse.FromString(result.SerializeToString())

    async def get_job_output(
        self, request: pb.GetJobOutputRequest, context: CallContext
    ) -> pb.GetJobOutputResponse:
        job = _result(await self._jobs.wait(request.job_id, context))
        if job.status == pb.JOB_STATUS_RUNNING:
            raise PreconditionError(job.message)
        text = job.stdout if request.stream == pb.OUTPUT_STREAM_STDOUT else job.stderr
        return pb.GetJobOutputResponse(text=text)

    async def cancel_job(
        self, request: pb.CancelJobRequest, context: CallContext
    ) -> pb.CancelJobResponse:
        record = await self._jobs.cancel(request.job_id, context)
        return pb.CancelJobResponse(job_id=record.job_id, status=record.result.status)

    async def replay_job(
        self, request: pb.ReplayJobRequest, context: CallContext
    ) -> pb.ReplayJobResponse:
        return await self._jobs.replay(request.job_id, context)

    async def list_jobs(
        self, request: pb.ListJobsRequest, context: CallContext
    ) -> pb.ListJobsResponse:
        return await self._jobs.listed(Page.of(request), context)

    async def get_record(
        self, request: pb.GetRecordRequest, context: CallContext
    ) -> pb.GetRecordResponse:
        record = await self._jobs.stored(request.job_id, context)
        record.request.inputs.update(dict.fromkeys(record.request.inputs, b""))
        for artifact in record.result.artifacts:
            artifact.ClearField("content")
        return pb.GetRecordResponse(record=record)

    async def keep_jobs(
        self, request: pb.KeepJobsRequest, context: CallContext
    ) -> pb.KeepJobsResponse:
        await self._jobs.store.keep(list(request.job_ids), request.branch, context)
        return pb.KeepJobsResponse()

    async def collect_jobs(
        self, request: pb.CollectJobsRequest, context: CallContext
    ) -> pb.CollectJobsResponse:
        cap = 0 if request.everything else load_policy(self._policy_file).storage
        collected = await retention.collect(self._jobs.store, self._jobs.snapshots, cap, context)
        collected.freed_bytes += await asyncio.to_thread(drop_idle_copies)
        return collected

    async def get_policy(
        self, request: pb.GetPolicyRequest, context: CallContext
    ) -> pb.GetPolicyResponse:
        policy = load_policy(self._policy_file, _site(request.workspace, context).checkout)
        return pb.GetPolicyResponse(
            file=printable(str(self._policy_file)),
            allowed=pb.Allowance(
                network=policy.network,
                variables=policy.variables,
                readable=[printable(str(path)) for path in policy.readable],
                writable=[printable(str(path)) for path in policy.writable],
            ),
            allowed_commands=policy.allowed_commands,
            denied_commands=policy.denied_commands,
            limits={f"max_{name}": value for name, value in vars(policy.limits).items()},
            sandbox=policy.sandbox,
        )

    async def allow(self, request: pb.AllowRequest, context: CallContext) -> pb.AllowResponse:
        checkout = _site(request.workspace, context).checkout
        await asyncio.to_thread(
            allow, self._policy_file, checkout, request.allowance, revoke=request.revoke
        )
        return pb.AllowResponse()

    async def hold_sandbox(
        self, request: pb.HoldSandboxRequest, context: CallContext
    ) -> AsyncGenerator[pb.HoldSandboxResponse, None]:
        require_machines_server(context)
        held = self._held[request.id] = Held(request, context, self.settings.home)
        try:
            yield await held.start()
            yield pb.HoldSandboxResponse(ended=await held.ending())
        finally:
            del self._held[request.id]
            await held.release()

    async def signal_sandbox(
        self, request: pb.SignalSandboxRequest, context: CallContext
    ) -> pb.SignalSandboxResponse:
        require_machines_server(context)
        if request.id not in self._held:
            raise PreconditionError("its sandbox has ended")
        await asyncio.to_thread(self._held[request.id].signal, request.signal)
        return pb.SignalSandboxResponse()

    async def admit_command(
        self, request: pb.AdmitCommandRequest, context: CallContext
    ) -> pb.AdmitCommandResponse:
        require_machines_server(context)
        return pb.AdmitCommandResponse(max_seconds=admit(request.argv, context, self.settings.home))

    @property
    def busy(self) -> bool:
        return self._jobs.busy

    async def aclose(self) -> None:
        await self._jobs.aclose()


def _site(workspace: str, context: CallContext) -> Site:
    return Site.of(choose_workspace(context, workspace), context)


def _result(record: pb.JobRecord) -> pb.RunCommandResponse:
    if record.result.status == pb.JOB_STATUS_RUNNING:
        record.result.message = _STILL_RUNNING
    return record.result
