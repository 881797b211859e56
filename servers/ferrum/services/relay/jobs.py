"""The life of a job: queued, attempted, perhaps queued again, and ended."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.client import (
    CallContext,
    Ferrum,
    FerrumError,
    InvalidArgumentError,
    PreconditionError,
    UnavailableError,
)
from ferrum.core.cores import usable_cores
from ferrum.core.database import OUTAGE
from ferrum.core.failures import explain
from ferrum.core.nodes import is_here, node_name
from ferrum.core.settings import Settings
from ferrum.core.times import now
from ferrum.engines.addresses import GuardedTransport, networks
from ferrum.engines.durable import COMMANDS, FETCHES, Due, Lane
from ferrum.engines.durable.hosting import SECONDS_BETWEEN_READS, Launcher, see_through
from ferrum.engines.ignoring import repository_top
from ferrum.engines.parcels import Parcels
from ferrum.services.relay import attempts
from ferrum.services.relay.store import UNFINISHED, Job, Store

if TYPE_CHECKING:
    from ferrum.engines.durable.queues import Durable

_FETCHES_AT_ONCE = 16
_ATTEMPTS, _KEEP_SECONDS = 3, 86400
_FIRST_PAUSE = 0.1

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, settings: Settings, clients: Callable[[CallContext], Ferrum]) -> None:
        self._settings, self._clients = settings, clients
        self.store = Store(settings)
        self.launcher = Launcher(settings, "relay", self._lanes, self._unfinished)
        self._allowed = networks(settings.fetch_allow)
        self._parcels = Parcels(settings)
        self._own: set[str] = set()
        """This node's unfinished jobs, as last seen."""
        self._secrets: dict[str, CallContext] = {}
        self._attempts: dict[str, asyncio.Task[attempts.Attempt | None]] = {}
        self._endings: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    @property
    def busy(self) -> bool:
        return bool(self._own or self._attempts)

    async def submit(self, job: Job) -> Job:
        durable = await self.launcher.wake()
        job = await self._packed(replace(job, node=node_name(self._settings)), durable)
        # A caller that leaves between the two would leave the job waiting for the next round.
        stored = await asyncio.shield(self._accept(durable, job))
        if (stored.request, stored.context.roots) != (job.request, job.context.roots):
            raise InvalidArgumentError(
                "this `request_id` was used for another job; use a new one", field="request_id"
            )
        return stored

    async def wait(self, id: str, seconds: float) -> None:
        await self.launcher.wake()
        ended = self._endings.setdefault(id, asyncio.Event())
        deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
        while (left := deadline - time.monotonic()) > 0 and await self._is_unfinished(id):
            with suppress(TimeoutError):
                async with asyncio.timeout(min(pause, left)):
                    await ended.wait()
                return
            pause = min(1.5 * pause, SECONDS_BETWEEN_READS)

    async def cancel(self, job: Job) -> None:
        while job.status in UNFINISHED:
            if await self.store.change(job, status=pb.STATUS_CANCELLED, expires_at_us=_expiry(job)):
                if (attempt := self._attempts.get(job.id)) and attempt.cancel():
                    await asyncio.wait([attempt])
                self._end(job.id)
                return
            job = await self.store.get(job.id) or replace(job, status=pb.STATUS_CANCELLED)

    async def aclose(self) -> None:
        was_awake = self.launcher.durable is not None
        await self.launcher.aclose()
        if was_awake:
            await self._transport.aclose()
        self._parcels.close()
        for ended in self._endings.values():
            ended.set()

    @cached_property
    def _transport(self) -> GuardedTransport:
        return GuardedTransport(self._allowed)

    def _lanes(self, at_once: int) -> dict[str, Lane]:
        return {
            FETCHES: Lane(self._advance, _FETCHES_AT_ONCE),
            COMMANDS: Lane(self._advance, at_once or usable_cores()),
        }

    async def _packed(self, job: Job, durable: "Durable") -> Job:
        if job.request.here or job.context.variables or job.context.placements:
            return job
        if job.request.url or not self._settings.database_url:
            return replace(job, travels=True)
        if repository_top(folder := job.context.roots[0]) not in (None, folder):
            return job  # its parcel would hold what the repository's .gitignore names
        try:
            parcel = await self._parcels.send(job.context) if durable.has_help else ""
        except FerrumError as error:
            log.warning("%s will run here: %s", job.id, error)
            return job
        return replace(job, travels=bool(parcel), parcel=parcel)

    async def _accept(self, durable: "Durable", job: Job) -> Job:
        if not job.travels:
            self._secrets.setdefault(job.id, job.context)
        try:
            stored = await self.store.add(job)
        except FerrumError:
            self._secrets.pop(job.id, None)
            raise
        if stored.status in UNFINISHED:
            self._own.add(job.id)
            await durable.enqueue(stored.due)
        else:
            self._end(job.id)
        return stored

    async def _unfinished(self) -> list[Due]:
        await self.store.remove_expired()
        before = set(self._own)
        jobs = await self.store.unfinished()
        for id in before - {job.id for job in jobs}:
            self._end(id)
        self._own.update(job.id for job in jobs if is_here(self._settings, job.node))
        return [job.due for job in jobs]

    async def _advance(self, key: str) -> None:
        id = key.partition("/")[0]
        job = await self.store.get(id)
        if not job or key != job.due.key or id in self._attempts:
            return
        so_far = pb.GetJobResponse.FromString(job.result)
        so_far.node = node_name(self._settings)
        result = so_far.SerializeToString()
        if not await self.store.change(job, status=pb.STATUS_RUNNING, result=result):
            self._end(id)
            return
        attempt = self._attempts[id] = asyncio.create_task(self._attempt(job))
        try:
            await see_through(attempt, partial(self._is_unfinished, id))
        finally:
            self._attempts.pop(id, None)
        if not attempt.cancelled():
            await self._settle(job, attempt.result())
        else:
            log.info("%s is cancelled", id)

    async def _attempt(self, job: Job) -> attempts.Attempt | None:
        """None if its workspace can't be had here."""
        log.info("%s is taken up", job.id)
        async with AsyncExitStack() as stack:
            try:
                context = await self._context_of(job, stack)
            except (FerrumError, OSError) as error:
                if explain(error).reason == OUTAGE:
                    raise
                log.warning("%s goes back to its folder on %s: %s", job.id, job.node, error)
                return None
            try:
                if job.request.url:
                    return await attempts.fetch(self._transport, job.request)
                return await attempts.compute(self._clients(context), job.request)
            except Exception as error:
                return attempts.failed(explain(error))

    async def _context_of(self, job: Job, stack: AsyncExitStack) -> CallContext:
        """A parcel is used on its own node too, so that the result is the same wherever it runs."""
        context = self._secrets.get(job.id, job.context)
        if not (job.parcel and job.travels):
            return context
        if is_here(self._settings, job.node):
            copy = await stack.enter_async_context(self._parcels.opened(job.parcel, context, ()))
            return replace(copy, origin=context.roots[0])
        if (shift := self.launcher.shift) is None:
            raise PreconditionError("this daemon does only its own node's work")
        context, lenders = shift.on_behalf_of(context), shift.context.roots
        return await stack.enter_async_context(self._parcels.opened(job.parcel, context, lenders))

    async def _settle(self, job: Job, attempt: attempts.Attempt | None) -> None:
        """It waits for the database, or what has been done would be done again."""
        if attempt:
            attempt.result.node = node_name(self._settings)
        changed = _after(job, attempt)
        status = pb.Status.Name(changed.status).removeprefix("STATUS_").lower()
        log.info("%s is now %s", job.id, status)
        while True:
            try:
                await self.store.replace(job, changed)
                break
            except UnavailableError as error:
                log.warning("the result of %s has to wait: %s", job.id, error)
                await asyncio.sleep(SECONDS_BETWEEN_READS)
        if changed.status not in UNFINISHED:
            self._end(job.id)
        elif durable := self.launcher.durable:
            await durable.enqueue(changed.due)

    async def _is_unfinished(self, id: str) -> bool:
        return await self.store.status(id) in UNFINISHED

    def _end(self, id: str) -> None:
        self._own.discard(id)
        self._secrets.pop(id, None)
        if ended := self._endings.pop(id, None):
            ended.set()


def _after(job: Job, attempt: attempts.Attempt | None) -> Job:
    if attempt is None:
        return replace(job, status=pb.STATUS_QUEUED, travels=False)
    tried = replace(job, attempts=job.attempts + 1, result=attempt.result.SerializeToString())
    error = attempt.result.error
    if error and attempt.may_pass and tried.attempts < (job.request.attempts or _ATTEMPTS):
        due = now(max(attempt.wait, 2**job.attempts * random.uniform(0.5, 1)))
        return replace(tried, status=pb.STATUS_QUEUED, due_at_us=due)
    status = pb.STATUS_FAILED if error else pb.STATUS_SUCCEEDED
    return replace(tried, status=status, expires_at_us=_expiry(job))


def _expiry(job: Job) -> int:
    return now(job.request.keep_seconds or _KEEP_SECONDS)
