"""An outside agent at one task: its job, and what is done about what it says."""

import asyncio
import json
import os
import shutil
import tempfile
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ferrum.api.runner.v1 import runner_pb2 as runner
from ferrum.client import FerrumError, PreconditionError
from ferrum.client.context import AGENT
from ferrum.services.agent.executors.instructions import instructions
from ferrum.services.agent.executors.loop.repetition import Repetition
from ferrum.services.agent.executors.outside.agent import (
    Agent,
    Answered,
    Doing,
    Event,
    Occasion,
    Said,
    Step,
    Trouble,
    Usage,
)
from ferrum.services.agent.executors.outside.door import open_door
from ferrum.services.agent.executors.outside.hindrances import Troubles
from ferrum.services.agent.executors.outside.logins import LentLogin
from ferrum.services.agent.executors.outside.meter import Meter
from ferrum.services.agent.executors.outside.transcript import Lines, Scrubber, Transcript
from ferrum.services.agent.executors.protocol import (
    Assignment,
    Attempt,
    ExecutorError,
    PausedError,
    Post,
)
from ferrum.services.agent.recorder import tool_call

T = TypeVar("T")

_LOOK_SECONDS = 0.1
_LOOKS_PER_BUDGET_CHECK = 20
"""Other tasks spend from the same budgets."""
_LONGEST_JOB_SECONDS = 86400
_REPORT_CHARACTERS = 100
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "_CA_BUNDLE", "_CA_CERTS", "_CA_CERTIFICATE")


class OutsideExecutor:
    def __init__(self, agent: Agent) -> None:
        self._agent, self.about = agent, agent.about

    def take(self, assignment: Assignment) -> "OutsideSession":
        return OutsideSession(self, assignment)

    async def run(self, post: Post, attempt: Attempt, prompt: str) -> str:
        """Start the agent once. It ends as `Session.attempt` does."""
        unnoted, host = post.ferrum.using(post.ferrum.context), self._agent.host
        meter = Meter(unnoted, post.task.id, self.about.name)
        dollars, clone = await meter.dollars_left(), post.folder
        # Beside the clone, it is swept up with the clones if the daemon is killed.
        folder = Path(tempfile.mkdtemp(prefix=f"{clone.name}.", dir=clone.parent))
        try:
            async with AsyncExitStack() as stack:
                door = None
                if host and await meter.is_capped():
                    opening = open_door(unnoted, host, post.task.id, self.about.name)
                    door = await stack.enter_async_context(opening)
                occasion = Occasion(
                    prompt=prompt, clone=clone, folder=folder, dollars=dollars, door=door
                )
                return await _Start(self._agent, post, attempt, occasion, meter).run()
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@dataclass
class OutsideSession:
    executor: OutsideExecutor
    assignment: Assignment

    async def attempt(self, attempt: Attempt) -> str:
        prompt = instructions(self.assignment, attempt)
        return await self.executor.run(self.assignment, attempt, prompt)


class _Start:
    def __init__(
        self, agent: Agent, post: Post, attempt: Attempt, occasion: Occasion, meter: Meter
    ) -> None:
        self._post, self._about = post, agent.about
        self._attempt, self._occasion, self._meter = attempt, occasion, meter
        launch, self._listener = agent.prepare(occasion)
        self._launch = launch
        ferrum = self._post.ferrum
        context = ferrum.context
        self._runner = ferrum.using(replace(context, scopes=context.scopes | {AGENT})).runner
        self._scrubber = Scrubber(
            [launch.environment, launch.settings, context.variables, context.for_agents]
        )
        file = self._post.records / f"attempt-{attempt.number}.log"
        self._transcript = Transcript(file, self._scrubber)
        self._logins = [LentLogin(real, copy) for real, copy in launch.logins.items()]
        self._repetition, self._troubles = Repetition(), Troubles(self._about.name)
        self._events: list[Event] = []
        self._job_id = ""
        self._got_on = time.monotonic()
        """When it last had an answer or made a step. Not every agent tells of its retries."""
        self._stop: Exception | str = ""
        """Why it is being stopped: what to raise, or the attempt's remark."""

    async def run(self) -> str:
        self._reconcile_logins()
        job = asyncio.create_task(self._follow(self._job()))
        try:
            await self._watch(job)
        finally:
            job.cancel()
            await _despite_cancelling(asyncio.create_task(self._wind_up(job)))
        try:
            return self._conclude(job.result())
        except PausedError as pause:
            pause.lost_seconds = time.monotonic() - self._got_on
            raise
        except ExecutorError as error:
            raise ExecutorError(self._scrubber.scrub(str(error))) from None
        except PreconditionError as error:
            raise ExecutorError(f"the agent can't be run in a sandbox: {error}") from error

    @property
    def _refusal(self) -> Exception | None:
        return self._occasion.door.refusal if self._occasion.door else None

    def _job(self) -> AsyncGenerator[runner.StreamCommandResponse, None]:
        launch = self._launch
        certificates = [v for k, v in launch.environment.items() if k.endswith(_CERTIFICATES)]
        inputs = {place: file for place, file in launch.inputs.items() if file.is_file()}
        prompt = self._occasion.prompt
        self._transcript.note(prompt)
        return self._runner.stream_command(
            command=runner.RunCommandRequest(
                argv=launch.argv,
                environment=launch.environment,
                inputs={place: file.read_bytes() for place, file in inputs.items()},
                timeout_seconds=min(self._attempt.seconds, _LONGEST_JOB_SECONDS),
                apply_changes=True,
            ),
            grant=runner.Grant(
                title=self._about.program[:1000],
                readable=sorted({*map(str, launch.readable), *filter(os.path.isabs, certificates)}),
                writable=[str(self._occasion.folder)],
                stdin=prompt.encode(errors="replace"),
                executable=[place for place, file in inputs.items() if os.access(file, os.X_OK)],
            ),
        )

    async def _follow(
        self, job: AsyncGenerator[runner.StreamCommandResponse, None]
    ) -> runner.RunCommandResponse:
        stdout, stderr = Lines(), Lines()
        result = runner.RunCommandResponse()
        try:
            async with aclosing(job):
                async for message in job:
                    self._job_id, result = self._job_id or message.job_id, message.result
                    self._hear(stdout.add(message.stdout), stderr.add(message.stderr))
                    # A stream that is never empty gives nothing else a turn.
                    await asyncio.sleep(0)
        finally:
            self._hear(stdout.end(), stderr.end())
        return result

    def _hear(self, stdout: list[str], stderr: list[str]) -> None:
        for line in stdout:
            self._events += self._listener.hear(line)
        self._events += map(Said, stderr)

    async def _watch(self, job: asyncio.Task[runner.RunCommandResponse]) -> None:
        looks = 0
        while not job.done():
            await asyncio.wait([job], timeout=_LOOK_SECONDS)
            looks += 1
            # A record that is cut off midway would be lost.
            spent = await _despite_cancelling(asyncio.create_task(self._catch_up()))
            if spent or looks % _LOOKS_PER_BUDGET_CHECK == 0:
                await self._check_budgets()
            self._stop = self._refusal or self._stop
            if self._troubles.pause and self._troubles.is_lasting:
                self._stop = self._stop or self._troubles.pause
            if self._stop and self._job_id and not job.done():
                await self._runner.cancel_job(job_id=self._job_id)

    async def _wind_up(self, job: asyncio.Task[runner.RunCommandResponse]) -> None:
        await asyncio.wait([job])
        await self._catch_up(ended=True)

    async def _catch_up(self, *, ended: bool = False) -> bool:
        """Act on what has happened since, and say whether anything was spent."""
        self._reconcile_logins()
        events, self._events = [*self._events, *self._listener.look(ended=ended)], []
        self._transcript.add([event.text for event in events if isinstance(event, Said)])
        for event in events:
            match event:
                case Usage() if not self._occasion.door:  # which has recorded it
                    await self._meter.record(event)
                case Answered():
                    self._troubles.clear()
                case Step():
                    self._note(event)
                    loop = self._repetition.see(event.action, event.result, failed=event.failed)
                    if loop and not self._stop:
                        self._stop = f"it was stopped for looping: {loop}"
                case Trouble():
                    self._troubles.see(replace(event, message=self._scrubber.scrub(event.message)))
        if any(isinstance(event, Answered | Step) for event in events):
            self._got_on = time.monotonic()
        if doings := [event.text for event in events if isinstance(event, Doing)]:
            self._report(doings[-1])
        return any(isinstance(event, Usage) for event in events)

    def _note(self, step: Step) -> None:
        scrub = self._scrubber.scrub
        plain = (str, bool, type(None))
        given = {
            key: value if isinstance(value, plain) or key == "paths" else json.dumps(value)
            for key, value in step.arguments.items()
        }
        given |= {key: scrub(value) for key, value in given.items() if isinstance(value, str)}
        self._post.note(tool_call(step.tool, given, scrub(step.result), failed=step.failed))

    def _report(self, doing: str) -> None:
        words = " ".join(self._scrubber.scrub(doing).split())
        self._post.report("".join(filter(str.isprintable, words[:_REPORT_CHARACTERS])))

    async def _check_budgets(self) -> None:
        try:
            await self._meter.dollars_left()
        except (FerrumError, ExecutorError) as error:
            self._stop = error

    def _reconcile_logins(self) -> None:
        for login in self._logins:
            self._scrubber.learn(login.reconcile())

    def _conclude(self, result: runner.RunCommandResponse) -> str:
        last_output = self._transcript.last_output()
        if isinstance(stop := self._refusal or self._stop, Exception):
            raise stop
        if stop:
            return self._scrubber.scrub(stop)
        if result.status in (runner.JOB_STATUS_NOT_STARTED, runner.JOB_STATUS_DENIED):
            raise ExecutorError(f"the agent can't be started: {result.message}")
        exited = result.status == runner.JOB_STATUS_EXITED
        if self._troubles.pause and (result.exit_code or not exited):
            raise self._troubles.pause
        if exited:
            return self._scrubber.scrub(self._listener.conclude(result.exit_code, last_output))
        timed_out = result.status == runner.JOB_STATUS_TIMED_OUT
        ending = "its time ran out" if timed_out else result.message
        return f"{ending}; its last output: {last_output}" if last_output else ending


async def _despite_cancelling(task: asyncio.Task[T]) -> T:
    """The task's result. A cancellation is passed on only once the task is done."""
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise
