"""A workflow in the hands of the process that works it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.client import Ferrum, FerrumError
from ferrum.client.context import AGENT
from ferrum.core.database import OUTAGE
from ferrum.core.settings import Settings
from ferrum.services.team.record import Record
from ferrum.services.team.store import Store


class Case:
    def __init__(
        self,
        record: Record,
        store: Store,
        settings: Settings,
        ferrum: Ferrum,
        on_save: Callable[[Record], Awaitable[None]],
    ) -> None:
        self.record, self.settings, self.ferrum = record, settings, ferrum
        self.workflow, self.sheet = record.workflow, record.sheet
        self._store, self._on_save = store, on_save
        self._saving = asyncio.Lock()
        self._began = time.monotonic() - self.workflow.measures.seconds
        """When it would have begun, had it been at work ever since."""

    async def save(self) -> None:
        """It ends even if its caller is cancelled, or the next save would look stale."""
        await asyncio.shield(self._save())

    async def report(self, activity: str) -> None:
        self.workflow.activity = activity
        await self.save()

    async def paper(self, name: str) -> bytes | None:
        async with self._saving:
            if name in self.record.papers:
                return self.record.papers[name]
            return await self._store.paper(self.workflow.id, name)

    @contextmanager
    def noting_failure(self, what: str) -> Iterator[None]:
        """For records and advice, without which the work can go on."""
        try:
            yield
        except FerrumError as error:
            if error.reason == OUTAGE:
                raise
            if not any(note.startswith(what) for note in self.workflow.notes):
                self.record.note(f"{what}: {error}")

    async def _save(self) -> None:
        async with self._saving:
            self.workflow.measures.seconds = round(time.monotonic() - self._began, 3)
            await self._store.save(self.record)
        await self._on_save(self.record)


def trusted(ferrum: Ferrum) -> Ferrum:
    """Whoever submitted the workflow has shown the right to its agents."""
    context = ferrum.context
    return ferrum.using(replace(context, scopes=context.scopes | {AGENT}))


def whole_ledger(ferrum: Ferrum) -> MeteringClient:
    """For a workflow's budget and bill. A token's would leave out the workers with other tokens."""
    return ferrum.using(replace(ferrum.context, principal="local")).metering
