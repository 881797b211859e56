"""The life of a job: queued, attempted, perhaps queued again, ended, and at last forgotten."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.client import (
    CallContext,
    Ferrum,
    LimitExceededError,
    PreconditionError,
    UnavailableError,
)
from ferrum.core.cores import usable_cores
from ferrum.core.failures import explain
from ferrum.core.service import ask_to_resume
from ferrum.core.settings import Settings
from ferrum.engines.addresses import GuardedTransport, networks
from ferrum.services.relay import attempts
from ferrum.services.relay.store import UNFINISHED, Job, Store, now

if TYPE_CHECKING:
    from ferrum.engines.durable import Durable

MAX_UNFINISHED = 10_000

_FETCH, _COMPUTE = "relay-fetch", "relay-compute"
_FETCHES_AT_ONCE = 16
_ATTEMPTS, _KEEP_SECONDS = 3, 86400
_SECONDS_BETWEEN_SWEEPS = 60


@dataclass
class _Live:
    """What this process knows of an unfinished job."""

    context: CallContext | None = None
    """With the variables that aren't stored."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    attempt: asyncio.Task[attempts.Attempt] | None = None


class Jobs:
    def __init__(self, settings: Settings, clients: Callable[[CallContext], Ferrum]) -> None:
        self.store, self._settings, self._clients = Store(settings), settings, clients
        self._allowed = networks(settings.fetch_allow)
        self._live: dict[str, _Live] = {}
        self._durable: Durable | None = None
        self._sweeping: asyncio.Task[None] | None = None
        self._waking = asyncio.Lock()

    @property
    def busy(self) -> bool:
        return bool(self._live)

    async def wake(self) -> "Durable":
        """A job may have been stored by a process that died before it could queue it."""
        async with self._waking:
            if self._durable is None:
                from ferrum.engines.durable import Durable, Lane

                ask_to_resume(self._settings, "relay")
                left = await self.store.unfinished()
                self._live = {job.id: _Live() for job in left}
                lanes = {_FETCH: _FETCHES_AT_ONCE, _COMPUTE: usable_cores()}
                self._durable = await Durable.launch(
                    self._settings,
                    {name: Lane(self._advance, size) for name, size in lanes.items()},
                )
                for job in left:
                    await self._enqueue(self._durable, job)
                self._sweeping = asyncio.create_task(self._sweep(self._durable))
        return self._durable

    async def submit(self, job: Job) -> Job:
        durable = await self.wake()
        if len(self._live) >= MAX_UNFINISHED and not await self.store.get(job.id):
            message = f"{MAX_UNFINISHED:,} jobs are unfinished; wait for some, or cancel them"
            raise LimitExceededError(message, reason="rate")
        # A caller that leaves between the two would leave a job that nothing works.
        stored = await asyncio.shield(self._accept(durable, job))
        if (stored.request, stored.context.roots) != (job.request, job.context.roots):
            raise PreconditionError("that `request_id` was used for another job")
        return stored

    async def wait(self, id: str, seconds: float) -> None:
        await self.wake()
        with suppress(KeyError, TimeoutError):
            await asyncio.wait_for(self._live[id].ended.wait(), seconds)

    async def cancel(self, job: Job) -> None:
        while job.status in UNFINISHED:
            if await self.store.change(job, status=pb.STATUS_CANCELLED, expires_at_us=_expiry(job)):
                if (live := self._live.get(job.id)) and live.attempt:
                    live.attempt.cancel()
                    await asyncio.wait([live.attempt])
                self._end(job)
                return
            job = await self.store.get(job.id) or replace(job, status=pb.STATUS_CANCELLED)

    async def aclose(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
        if durable := self._durable:
            await durable.aclose()
            await self._transport.aclose()
        self._durable = None
        for live in self._live.values():
            live.ended.set()

    @cached_property
    def _transport(self) -> GuardedTransport:
        return GuardedTransport(self._allowed)

    async def _accept(self, durable: "Durable", job: Job) -> Job:
        stored = await self.store.add(job)
        if stored.life == job.life:
            self._live[job.id] = _Live(job.context)
        if stored.status in UNFINISHED:
            await self._enqueue(durable, stored)
        return stored

    async def _enqueue(self, durable: "Durable", job: Job) -> None:
        delay = max(0, job.due_at_us - now()) / 1e6
        await durable.enqueue(_FETCH if job.request.url else _COMPUTE, job.key(job.attempts), delay)

    async def _advance(self, key: str) -> None:
        job = await self.store.get(key.partition("/")[0])
        if not job or key != job.key(job.attempts):
            return
        live = self._live.setdefault(job.id, _Live())
        if not await self.store.change(job, status=pb.STATUS_RUNNING) or live.ended.is_set():
            self._end(job)
            return
        live.attempt = asyncio.create_task(self._attempt(job, live.context or job.context))
        try:
            await asyncio.wait([live.attempt])
        finally:
            if live.attempt.cancel():
                await asyncio.wait([live.attempt])
        if not live.attempt.cancelled():
            await self._settle(job, live.attempt.result())

    async def _attempt(self, job: Job, context: CallContext) -> attempts.Attempt:
        try:
            if job.request.url:
                return await attempts.fetch(self._transport, job.request)
            return await attempts.compute(self._clients(context), job.request)
        except Exception as error:
            return attempts.failed(explain(error))

    async def _settle(self, job: Job, attempt: attempts.Attempt) -> None:
        made, error = job.attempts + 1, attempt.result.error
        values: dict[str, object] = {"attempts": made, "result": attempt.result.SerializeToString()}
        if error and attempt.may_pass and made < (job.request.attempts or _ATTEMPTS):
            due = now(max(attempt.wait, 2**job.attempts * random.uniform(0.5, 1)))
            if await self.store.change(job, status=pb.STATUS_QUEUED, due_at_us=due, **values):
                await self._enqueue(await self.wake(), replace(job, attempts=made, due_at_us=due))
            return
        status = pb.STATUS_FAILED if error else pb.STATUS_SUCCEEDED
        await self.store.change(job, status=status, expires_at_us=_expiry(job), **values)
        self._end(job)

    def _end(self, job: Job) -> None:
        if live := self._live.pop(job.id, None):
            live.ended.set()

    async def _sweep(self, durable: "Durable") -> None:
        while True:
            with suppress(UnavailableError):
                while expired := await self.store.expired():
                    await durable.forget([j.key(n) for j in expired for n in range(j.attempts + 1)])
                    await self.store.remove(expired)
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)


def _expiry(job: Job) -> int:
    return now(job.request.keep_seconds or _KEEP_SECONDS)
