"""An exercise: a task that is worked for another server, and which leaves no branch."""

import asyncio
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.evals.v1.evals_pb2 import Attempt
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import (
    CallContext,
    Ferrum,
    FerrumError,
    InvalidArgumentError,
    LimitExceededError,
    PreconditionError,
    UnavailableError,
)
from ferrum.client.context import AGENT
from ferrum.core.ids import id_for
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.engines.origin import Origin
from ferrum.services.agent import scratch, spending, terms
from ferrum.services.agent.consulting import consult
from ferrum.services.agent.executors.choice import choose_executor, require_right
from ferrum.services.agent.executors.protocol import ExecutorError, GaveUpError, PausedError
from ferrum.services.agent.keepsake import Keepsake
from ferrum.services.agent.learning import Advice
from ferrum.services.agent.pauses import Clock, HaltError, Pauses
from ferrum.services.agent.progress import Progress
from ferrum.services.agent.referee import Referee
from ferrum.services.agent.report import introduction
from ferrum.services.agent.sitting import Setup, Sitting, accept, describe
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.baselines import Baselines
from ferrum.services.agent.verify.suite import Suite
from ferrum.services.agent.workplace import Workplace, open_workplace

_ANSWER = "answer"


class Exercising:
    def __init__(
        self,
        settings: Settings,
        clients: Callable[[CallContext], Ferrum],
        request: pb.WorkExerciseRequest,
        context: CallContext,
        folder: Path,
    ) -> None:
        self._settings, self._clients, self._request = settings, clients, request
        self._terms = terms.completed(request.terms, None)
        if AGENT not in context.scopes:  # else the experiments server has asked the same
            require_right(self._terms, context)
        self._id = folder.name.partition("-")[2]
        self._context = replace(
            context.nested().within(choose_workspace(context, self._terms.workspace)),
            scopes=context.nested().scopes - {AGENT},
            run_id=context.run_id or self._id,
            patience=None,
        )
        self._folder = folder
        self._baselines = Baselines(settings, self._context.roots[0], self._context)
        of_run = settings.folder("runs") / _folder_name(self._context.run_id)
        self._records = of_run / id_for("exercise", request.request_id, context.principal)
        self._keepsake = Keepsake(self._records / "kept") if request.request_id else None
        exercise = request.exercise
        title, _, description = exercise.text.strip().partition("\n")
        self._task = Task(
            id=exercise.id,
            title=title,
            description=description,
            tests=tuple(exercise.tests),
            check=exercise.check,
            files=tuple(exercise.look_at),
            domain=exercise.domain,
        )
        self._answer = pb.WorkExerciseResponse(task=pb.Task(id=exercise.id, title=title))

    async def work(self) -> pb.WorkExerciseResponse:
        request = self._request
        if self._keepsake and (kept := self._keepsake.read(_ANSWER, pb.WorkExerciseResponse)):
            return kept
        await scratch.check(request.exercise, self._context)
        given = request.try_solution or request.HasField("try_patch")
        with _as_errors_of_a_call():
            await (self._try_solution() if given else self._ask_the_agent())
        if self._keepsake:
            self._keepsake.write(_ANSWER, self._answer)
        return self._answer

    async def consult(self) -> pb.ConsultResponse:
        await scratch.check(self._request.exercise, self._context)
        with _as_errors_of_a_call():
            executor, _ = await choose_executor(self._clients(self._context), self._terms)
            async with self._repository() as origin:
                ferrum, seconds = self._clients(origin.context), self._terms.task_caps.seconds
                return await consult(executor, ferrum, self._task, self._records, seconds)

    async def lay_out(self) -> Path:
        await scratch.check(self._request.exercise, self._context)
        folder = self._folder.with_suffix(".shown")
        async with self._repository() as origin, self._workplace(origin) as place:
            desk = place.desk
            async with origin.excerpt(self._folder.with_suffix(".top"), desk, desk.start, 1) as top:
                await asyncio.to_thread(shutil.copytree, top.folder, folder, symlinks=True)
        return folder

    async def _ask_the_agent(self) -> None:
        request, ferrum = self._request, self._clients(self._context)
        executor, notes = await choose_executor(ferrum, self._terms)
        self._answer.executor.CopyFrom(executor.about)
        if self._terms.dry_run:
            self._answer.notes.extend([introduction(executor.about), *notes])
            return
        run = pb.Run(id=self._context.run_id, executor=executor.about, model=executor.about.model)
        run.records = str(self._records)
        calls: list[ToolCall] = []
        learns = request.learn or bool(request.learn_in)
        async with self._repository() as origin:
            setup = Setup(
                request=self._terms,
                ferrum=ferrum,
                origin=origin,
                tasks=[self._task],
                executor=executor,
                progress=Progress(run),
                clients=self._clients,
                baselines=self._baselines,
                clones=self._folder.parent,
                clock=Clock(None),
                pauses=Pauses(partial(spending.tokens_used, ferrum.metering, run.id)),
            )
            sitting = Sitting(setup, self._task, self._answer.task, calls)
            sitting.scorecard.labels = Attempt(
                run=self._id, experiment=run.id, arm=request.arm, probe=not learns
            )
            ticking = asyncio.create_task(setup.clock.run_out())
            try:
                await self._sit(sitting, origin)
            finally:
                ticking.cancel()
        self._answer.task.spent.CopyFrom(sitting.scorecard.spent)
        if not sitting.scorecard.counts:
            self._answer.task.status = pb.TASK_STATUS_BLOCKED
        self._answer.tool_calls = sum(call.name != "generate" for call in calls)
        if learns:
            await sitting.remember(request.learn_in)
        self._answer.notes.extend(run.notes)

    async def _sit(self, sitting: Sitting, origin: Origin) -> None:
        advice = Advice(self._request.advice, self._request.lessons)
        keepsake = sitting.keepsake = self._keepsake

        async def save() -> None:
            if keepsake:
                keepsake.save(sitting.checkpoint)

        if keepsake:
            sitting.checkpoint = keepsake.checkpoint()
        async with sitting.under_way(), self._workplace(origin) as place:
            judgement = await sitting.work(place, await sitting.referee(place), advice, save)
            if not judgement.refused:
                accept(self._answer.task, judgement)
                self._answer.patch = await place.patch(judgement.tree) if keepsake else b""

    async def _try_solution(self) -> None:
        exercise, outcome = self._request.exercise, self._answer.task
        if self._request.try_solution and not exercise.solution:
            raise InvalidArgumentError(
                f"{exercise.id} has no `solution` to try; give it one", field="try_solution"
            )
        try:
            async with self._repository() as origin, self._workplace(origin) as place:
                bench = self._clients(place.bench.context)
                suite = Suite(bench, place.trees, self._baselines)
                referee = Referee(bench, place, suite, lambda _: None)
                await referee.run_baseline()
                await referee.see_red(self._task)
                if self._request.try_solution:
                    await place.restore(await scratch.solution_patch(exercise, self._context))
                elif self._request.try_patch:
                    await place.restore(self._request.try_patch)
                describe(outcome, judgement := await referee.judge())
        except FerrumError as error:
            outcome.status, outcome.reason = pb.TASK_STATUS_BLOCKED, str(error)
        else:
            if not judgement.refused:
                accept(outcome, judgement)

    def _repository(self) -> AbstractAsyncContextManager[Origin]:
        request, folder = self._request, self._folder.with_suffix(".origin")
        return scratch.scratch_repository(
            request.exercise, request.without, self._context, folder, request.patch
        )

    def _workplace(self, origin: Origin) -> AbstractAsyncContextManager[Workplace]:
        return open_workplace(origin, self._folder, (), self._task, [self._task])


def _folder_name(run_id: str) -> str:
    return re.sub(r"[^\w-]", "-", run_id)[:100]


@contextmanager
def _as_errors_of_a_call() -> Iterator[None]:
    try:
        yield
    except (HaltError, PausedError) as halt:
        if isinstance(cause := halt.__cause__, LimitExceededError):
            raise cause from None
        raise UnavailableError(str(halt), reason=getattr(cause, "reason", "")) from halt
    except (ExecutorError, GaveUpError) as error:
        raise PreconditionError(str(error)) from error
