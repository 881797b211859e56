"""What happens unasked: records follow what really runs, and idle machines expire."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from ferrum.client import CallContext, FerrumError
from ferrum.core.times import now
from ferrum.services.machines.lifecycle import Lifecycle
from ferrum.services.machines.machine import Machine, State
from ferrum.services.machines.store import Store

_log = logging.getLogger(__name__)
_ROUND_SECONDS = 30
_SHORTEST_ROUND_SECONDS = 0.5
_DELETED_KEPT_US = 30 * 86400 * 10**6


class Keeper:
    def __init__(self, store: Store, lifecycle: Lifecycle, node: str) -> None:
        self._store, self._lifecycle, self._node = store, lifecycle, node
        self._users: Counter[str] = Counter()
        self._waking = asyncio.Lock()
        self._rounds: asyncio.Task[None] | None = None
        self.busy = False
        """Whether some machine is going to expire."""

    async def wake(self) -> None:
        """The first call returns once the local machines' records are right."""
        async with self._waking:
            if not self._rounds:
                await self._store.forget_deleted(now() - _DELETED_KEPT_US)
                await self._round(driver="local")
                self._rounds = asyncio.create_task(self._keep())

    @asynccontextmanager
    async def using(self, machine: Machine) -> AsyncIterator[None]:
        self._users[machine.id] += 1
        try:
            yield
        finally:
            try:
                await self._store.touch(machine.id)
            finally:
                self._users -= Counter([machine.id])

    async def aclose(self) -> None:
        if self._rounds:
            self._rounds.cancel()
            await asyncio.wait([self._rounds])

    async def _keep(self) -> None:
        while True:
            self._lifecycle.changed.clear()
            seconds: float = _ROUND_SECONDS
            try:
                seconds = await self._round()
            except FerrumError as error:
                _log.warning("the machines can't be looked after: %s", error)
            await asyncio.sleep(_SHORTEST_ROUND_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._lifecycle.changed.wait()

    async def _round(self, **which: Any) -> float:
        """The seconds until the next one is due."""
        left = []
        for machine in await self._store.machines(live=True, node=self._node, **which):
            try:
                machine, _ = await self._lifecycle.reconcile(machine)
                if (seconds := self._seconds_left(machine)) is not None:
                    left.append(seconds if seconds > 0 else _ROUND_SECONDS)
                    if seconds <= 0:
                        await self._expire(await self._store.get(machine.id))
            except Exception as error:
                _log.warning("%s can't be looked after: %s", machine.id, error)
        self.busy = bool(left)
        return min([*left, _ROUND_SECONDS])

    async def _expire(self, machine: Machine) -> None:
        """Looks once more, since the machine may have been used while the round went on."""
        seconds = self._seconds_left(machine)
        if seconds is not None and seconds <= 0:
            action = "delete" if machine.delete_when_idle else "stop"
            note = f"it was idle for {machine.idle_seconds} s"
            await self._lifecycle.act(machine, action, CallContext(principal=""), note=note)

    def _seconds_left(self, machine: Machine) -> float | None:
        if not machine.idle_seconds or machine.state == State.DELETED:
            return None
        if machine.state != State.ACTIVE and not machine.delete_when_idle:
            return None
        if machine.task or machine.id in self._users:
            return machine.idle_seconds
        return machine.idle_seconds - (now() - machine.used_at_us) / 1e6
