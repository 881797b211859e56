"""The experiments of one daemon: begun, resumed, found and stopped."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.api.metering.v1 import metering_pb2 as metering
from ferrum.client import (
    CallContext,
    Ferrum,
    FerrumError,
    LimitExceededError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
)
from ferrum.client.context import OPERATOR
from ferrum.core.failures import explain
from ferrum.core.nodes import is_here, node_name
from ferrum.core.operations import Operations
from ferrum.core.settings import Settings
from ferrum.engines.caps import set_caps
from ferrum.engines.repository import repository_keys
from ferrum.services.experiments import planning
from ferrum.services.experiments.designs import Continual, Design, Reprobe, design_of
from ferrum.services.experiments.store import Store
from ferrum.services.experiments.trials import Bench, Setting

_SEARCHED, _STOPPED = 200, 1000
"""Among how many of the latest experiments a matrix, or a running one, is looked for."""
_SECONDS_BETWEEN_READS = 2
_TICK_SECONDS = 0.25


class Experiments:
    """Every `context` has the workspace as its only root."""

    def __init__(
        self, settings: Settings, clients: Callable[[CallContext], Ferrum], store: Store
    ) -> None:
        self._settings, self._clients, self._store = settings, clients, store
        self.operations: Operations[None] = Operations("experiment")
        self._live: dict[str, Bench] = {}
        self._starting = asyncio.Lock()

    async def start(
        self, request: pb.StartExperimentRequest, context: CallContext
    ) -> pb.Experiment:
        async with self._starting:
            return await self._start(request, context)

    async def latest(
        self, context: CallContext, limit: int, id: str = "", before_us: int = 0
    ) -> list[pb.Experiment]:
        """Without their trials."""
        which = {"id": id} if id not in ("", "latest") else {}
        if OPERATOR not in context.scopes:
            which["principal"] = context.principal
        keys = await repository_keys(context.roots[0], context)
        live = set(self._live)  # in this order: one that is no longer live has been stored
        found = await self._store.latest(keys, limit, before_us, **which)
        for state in (one for one in found if is_here(self._settings, one.node)):
            if state.status == agent.RUN_STATUS_RUNNING and state.id not in {*live, *self._live}:
                state.status, state.error = agent.RUN_STATUS_CANCELLED, "its daemon was killed"
        return found

    async def find(self, id: str, context: CallContext, patience: float = 0) -> pb.Experiment:
        if not (found := await self.latest(context, 1, id)):
            if id in ("", "latest"):
                raise NotFoundError(
                    f"{context.roots[0]} has no experiment yet; see `ferrum eval compare`"
                )
            raise NotFoundError(
                f"{context.roots[0]} has no experiment {id!r}; list its experiments"
            )
        (state,) = found
        if patience and (bench := self._live.get(state.id)):
            await self.operations.wait(state.id, replace(bench.ferrum.context, patience=patience))
            return await self.find(state.id, context)
        if patience and state.status == agent.RUN_STATUS_RUNNING:
            await asyncio.sleep(min(patience, _SECONDS_BETWEEN_READS))
        if bench := self._live.get(state.id):
            state.progress.CopyFrom(bench.state.progress)
        state.trials.extend(await self._store.trials(state.id))
        with suppress(FerrumError):
            only = metering.Labels(run=state.id)
            state.cost = (await self._clients(context).metering.report_usage(only=only)).total.cost
        return state

    async def stop(self, id: str, context: CallContext) -> list[str]:
        """That one, or with no id all of the workspace's. Returns those that were running."""
        if not id:
            return await self._stop([one.id for one in await self.latest(context, _STOPPED)])
        state = await self.find(id, context)
        if state.status == agent.RUN_STATUS_RUNNING and not is_here(self._settings, state.node):
            raise PreconditionError(f"{state.id} runs on the node {state.node}; stop it there")
        return await self._stop([state.id])

    async def stop_all(self) -> list[str]:
        return await self._stop(list(self._live))

    async def _stop(self, ids: Sequence[str]) -> list[str]:
        running = {id: bench for id, bench in self._live.items() if id in ids}
        for id, bench in running.items():
            await self.operations.cancel(id, bench.ferrum.context)
        return list(running)

    async def _start(
        self, request: pb.StartExperimentRequest, context: CallContext
    ) -> pb.Experiment:
        inherited: list[pb.Trial] = []
        if request.resume:
            state = await self.find(request.resume, context)
            if state.status in (agent.RUN_STATUS_RUNNING, agent.RUN_STATUS_FINISHED):
                return state
            plan = await self._store.plan(state.id)
        elif request.design == pb.DESIGN_REPROBE:
            plan, state, inherited = await self._to_reprobe(request, context)
        else:
            plan = await asyncio.to_thread(planning.completed, request, context)
            state = self._new(plan)
        caps = request.caps if request.resume else plan.caps
        planning.check_caps(caps)
        planning.require_right(plan, context)
        design = design_of(plan)
        sizes = design.size()
        # The experiment outlives this call, and with it the call's deadline and patience.
        ferrum = self._clients(replace(context, run_id=state.id, deadline=None, patience=None))
        settings, notes = await planning.settings_of(ferrum, plan, context)
        state.progress.total = total = state.progress.total or sum(sizes) + len(inherited)
        to_go = min(total - len(state.trials), sum(sizes))
        left = [math.ceil(size * to_go / sum(sizes)) for size in sizes]
        notes += await planning.costs(ferrum, settings, left, caps)
        state.notes[:] = [*notes, *(note for note in state.notes if note.startswith("After "))]
        state.paid = any(planning.is_paid(setting.executor) for setting in settings)
        state.status, state.error = agent.RUN_STATUS_RUNNING, ""
        state.node = node_name(self._settings)
        del state.comparisons[:]
        if request.dry_run:
            state.status = agent.RUN_STATUS_PLANNED
            if not request.resume:
                state.id = ""
            return state
        await set_caps(ferrum.metering, caps, ferrum.context.run_id)
        key, *_ = await repository_keys(context.roots[0], context)
        bench = Bench(ferrum, self._store, plan, state)
        self._live[state.id] = bench
        try:
            await self._store.add(state, plan, key, context.principal)
            for trial in inherited:
                await bench.take_over(trial)
            await bench.save()
            work = self._work(design, bench, settings, caps.seconds)
            self.operations.start(state.id, work, ferrum.context)
        except BaseException:
            del self._live[state.id]
            raise
        return pb.Experiment.FromString(state.SerializeToString())

    def _new(self, plan: pb.StartExperimentRequest) -> pb.Experiment:
        state = pb.Experiment(id=self.operations.new_id(), design=plan.design, suite=plan.suite)
        state.started_at.GetCurrentTime()
        if plan.design != pb.DESIGN_COMPARE:
            state.domains.extend(Continual(plan).domains)
            state.namespace = state.id
        return state

    async def _to_reprobe(
        self, request: pb.StartExperimentRequest, context: CallContext
    ) -> tuple[pb.StartExperimentRequest, pb.Experiment, list[pb.Trial]]:
        earlier = await self.latest(context, _SEARCHED)
        done = (one for one in earlier if one.HasField("transfer"))
        if not (last := next(done, None)):
            raise PreconditionError(
                "there is no matrix to probe again; see `ferrum eval continual`"
            )
        plan = await self._store.plan(last.id)
        plan.design, plan.control = pb.DESIGN_REPROBE, False
        plan.caps.MergeFrom(request.caps)
        state = self._new(plan)
        state.namespace = last.namespace
        return plan, state, Reprobe(plan).inherited(await self._store.trials(last.id))

    async def _work(
        self, design: Design, bench: Bench, settings: Sequence[Setting], seconds: float
    ) -> None:
        state = bench.state
        status, error = agent.RUN_STATUS_CANCELLED, "the experiment was stopped"
        try:
            async with _by_the_wall_clock(seconds):
                await design.work(bench, settings)
            status, error = agent.RUN_STATUS_FINISHED, ""
        except TimeoutError:
            status, error = agent.RUN_STATUS_PAUSED, "the experiment's time is up"
        except (LimitExceededError, UnavailableError) as hindrance:
            status, error = agent.RUN_STATUS_PAUSED, str(hindrance)
        except Exception as failure:
            status, error = agent.RUN_STATUS_FAILED, str(explain(failure))
        finally:
            state.error, state.progress.message = error, ""
            ending = asyncio.create_task(self._end(design, bench, status))
            try:
                await asyncio.shield(ending)
            except asyncio.CancelledError:  # a stop that comes meanwhile waits for the same end
                await ending

    async def _end(self, design: Design, bench: Bench, status: agent.RunStatus.ValueType) -> None:
        state = bench.state
        try:
            if blocked := [t for t in state.trials if t.status == agent.TASK_STATUS_BLOCKED]:
                state.notes.append(
                    f"Trials that were blocked, and count for nothing: {len(blocked)}. "
                    f"The first, {blocked[0].task}: {blocked[0].reason}"
                )
            try:
                await design.conclude(bench)
            except FerrumError as error:
                status, state.error = agent.RUN_STATUS_FAILED, state.error or str(error)
            state.status = status
            await bench.save()
        finally:
            del self._live[state.id]


@asynccontextmanager
async def _by_the_wall_clock(seconds: float) -> AsyncIterator[None]:
    """A time-out, unless `seconds` is 0. The system's timers stand still while it sleeps."""
    end = time.time() + (seconds or math.inf)

    async def watch() -> None:
        while (left := end - time.time()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left, _TICK_SECONDS))
        timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        watching = asyncio.create_task(watch())
        try:
            yield
        finally:
            watching.cancel()
