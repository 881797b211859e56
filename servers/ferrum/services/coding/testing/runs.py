"""Runs of tests, which may outlast the call that started them."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.client import CallContext, Ferrum
from ferrum.client.errors import InvalidArgumentError
from ferrum.core.operations import Operations
from ferrum.core.workspace import choose_workspace
from ferrum.services.coding.testing.detection import detect_tests
from ferrum.services.coding.testing.set_up import run_prepared, set_up_steps
from ferrum.services.coding.testing.verdict import judge

DEFAULT_TIMEOUT_SECONDS = 600


class TestRuns:
    def __init__(self, clients: Callable[[CallContext], Ferrum], data_folder: Path) -> None:
        self._clients, self._data_folder = clients, data_folder
        self._runs: Operations[pb.RunTestsResponse] = Operations("job")

    async def run(self, request: pb.RunTestsRequest, context: CallContext) -> pb.RunTestsResponse:
        """Start a run, or wait for or cancel the one that `job_id` names."""
        id = request.job_id
        if request.cancel and not id:
            raise InvalidArgumentError(
                "`cancel` needs the `job_id` of the run to stop", field="job_id"
            )
        if request.cancel:
            task = await self._runs.cancel(id, context)
        elif id:
            task = await self._runs.wait(id, context)
        else:
            workspace, id = choose_workspace(context, request.workspace), self._runs.new_id()
            task = await self._runs.run(id, self._run(id, request, workspace, context), context)
        response = _response(task)
        response.job_id = id
        return response

    @property
    def busy(self) -> bool:
        return self._runs.busy

    async def aclose(self) -> None:
        await self._runs.aclose()

    async def _run(
        self, id: str, request: pb.RunTestsRequest, workspace: Path, context: CallContext
    ) -> pb.RunTestsResponse:
        tests = await asyncio.to_thread(detect_tests, request, workspace)
        steps = await asyncio.to_thread(set_up_steps, tests, workspace, self._data_folder)
        # The run has its own time limit, and goes on after the call that started it has answered.
        runner = self._clients(replace(context, patience=None, deadline=None)).runner
        job = await run_prepared(
            runner,
            steps,
            context,
            job_id=id,
            reports_tests=True,
            workspace=str(workspace),
            timeout_seconds=request.timeout_seconds or DEFAULT_TIMEOUT_SECONDS,
            **tests.job(),
        )
        report = await asyncio.to_thread(tests.read, job)
        response = judge(job, report, request.all_results)
        response.command.extend(tests.command(report.framework))
        return response


def _response(task: asyncio.Task[pb.RunTestsResponse]) -> pb.RunTestsResponse:
    if not task.done():
        message = "the tests are still running; call run_tests with this `job_id` to wait for them"
        return pb.RunTestsResponse(status=pb.TEST_STATUS_RUNNING, message=message)
    if task.cancelled():
        return pb.RunTestsResponse(status=pb.TEST_STATUS_ERROR, message="the run was cancelled")
    return task.result()
