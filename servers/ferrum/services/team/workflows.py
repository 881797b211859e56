"""The workflows of one daemon: queued, worked, waited for and stopped."""

import asyncio
import secrets
import shutil
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ferrum.api.team.v1.workflow_pb2 import STATE_MERGING
from ferrum.client import CallContext, Ferrum
from ferrum.core.database import Transaction
from ferrum.core.service import ask_to_resume
from ferrum.core.settings import Settings
from ferrum.services.team import course, webhooks
from ferrum.services.team.case import Case
from ferrum.services.team.intake import secrets_of
from ferrum.services.team.record import ACTIVE, ENDED, Record
from ferrum.services.team.store import Store, SupersededError
from ferrum.services.team.work import CLONES

if TYPE_CHECKING:
    from ferrum.engines.durable import Durable

_TURNS, _WEBHOOKS = "team", "team-webhooks"
_ENDINGS = "team-endings"
"""So that a merge or a cancellation doesn't wait behind workflows whose roles are slow."""
_AT_ONCE = 64
_SECONDS_BETWEEN_READS = 2
"""Another machine's changes make no sound here."""


class Workflows:
    """A turn lasts until its workflow ends or needs a person, so waiting costs nothing."""

    def __init__(self, settings: Settings, clients: Callable[[CallContext], Ferrum]) -> None:
        self.store, self._settings, self._clients = Store(settings), settings, clients
        self._durable: Durable | None = None
        self._waking = asyncio.Lock()
        self._due: set[str] = set()
        self._turns: dict[str, asyncio.Task[None]] = {}
        self._secrets: dict[str, CallContext] = {}
        self._sending: Counter[str] = Counter()
        self._senders: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.news = asyncio.Event()
        """Set at the next change to any workflow, and then replaced."""

    @property
    def busy(self) -> bool:
        return bool(self._due or self._turns or self._sending)

    async def wake(self) -> "Durable":
        """A workflow may have been stored by a process that died before it could queue it."""
        async with self._waking:
            if self._durable is None:
                from ferrum.engines.durable import Durable, Lane

                ask_to_resume(self._settings, "team")
                await asyncio.to_thread(shutil.rmtree, self._settings.folder(CLONES), True)
                work = {_TURNS: self._turn, _ENDINGS: self._turn, _WEBHOOKS: self._send}
                lanes = {name: Lane(one, _AT_ONCE) for name, one in work.items()}
                self._durable = await Durable.launch(self._settings, lanes)
                for record in await self.store.left_over():
                    await self._queue(record)
        return self._durable

    async def add(self, record: Record) -> Record:
        self._secrets.setdefault(record.workflow.id, record.context)
        return await self._write(partial(self.store.add, record))

    async def change(self, id: str, edit: Callable[[Record, Transaction], None]) -> Record:
        return await self._write(partial(self.store.change, id, edit))

    async def supply(self, record: Record, context: CallContext) -> Record:
        """Keys aren't stored, so after a restart they come from a caller who has them."""
        id, keys = record.workflow.id, record.sheet.keys
        if (
            id in self._secrets
            or record.workflow.state in ENDED
            or not {*keys} <= secrets_of(context)
        ):
            return record
        self._secrets[id] = context

        def go_on(record: Record, transaction: Transaction) -> None:
            if record.workflow.state in ACTIVE:
                record.tell("note", "note", f"{context.principal} supplied the keys again")
                record.requeue()

        return await self.change(id, go_on) if keys and record.workflow.state in ACTIVE else record

    async def at_rest(self, id: str, seconds: float) -> Record:
        """As it is when nothing is due any more, or when the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    news = self.news
                    if not (record := await self.store.get(id)).due:
                        return record
                    await self.wake()
                    if id not in self._turns and _turn_of(record) not in self._due:
                        await self._queue(record)
                    await self.hear(news)
        return await self.store.get(id)

    async def hear(self, news: asyncio.Event) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(news.wait(), _SECONDS_BETWEEN_READS)

    async def aclose(self) -> None:
        if durable := self._durable:
            await durable.aclose()
        self._durable = None

    async def _write(self, write: Callable[[], Awaitable[Record]]) -> Record:
        async def and_queue() -> Record:
            await self._queue(record := await write())
            return record

        await self.wake()
        # A caller that leaves between the two would leave a workflow that nothing works.
        return await asyncio.shield(and_queue())

    async def _queue(self, record: Record) -> None:
        id, turn = record.workflow.id, _turn_of(record)
        if (under_way := self._turns.get(id)) and int(under_way.get_name()) < record.sheet.turn:
            under_way.cancel()
        if record.due and self._durable and turn not in self._due:
            self._due.add(turn)
            lane = _ENDINGS if record.workflow.state in (STATE_MERGING, *ENDED) else _TURNS
            try:
                await self._durable.enqueue(lane, f"{turn}/{secrets.token_hex(4)}")
            except BaseException:
                self._due.discard(turn)
                raise
        await self._announce(record)

    async def _announce(self, record: Record) -> None:
        news, self.news = self.news, asyncio.Event()
        news.set()
        if record.request.webhook and self._durable:
            await self._durable.enqueue(_WEBHOOKS, f"{record.workflow.id}/{secrets.token_hex(8)}")

    async def _turn(self, key: str) -> None:
        """A turn may be queued more than once. They are worked one by one, and only while due."""
        id, number, _ = key.split("/")
        while earlier := self._turns.get(id):
            await asyncio.wait([earlier])
            await asyncio.sleep(0)
        work = self._turns[id] = asyncio.create_task(self._work(id, int(number)), name=number)
        try:
            await asyncio.wait([work])
        finally:
            if work.cancel():
                await asyncio.wait([work])
            del self._turns[id]
            self._due.discard(f"{id}/{number}")
        if not work.cancelled():
            work.result()

    async def _work(self, id: str, turn: int) -> None:
        if not (record := await self.store.get(id)).due or turn != record.sheet.turn:
            return
        context = record.context
        if held := self._secrets.get(id):
            names = ("providers", "variables", "for_agents", "placements")
            context = replace(context, **{name: getattr(held, name) for name in names})
        case = Case(record, self.store, self._settings, self._clients(context), self._announce)
        with suppress(SupersededError):
            await course.follow(case, has_keys=bool(held or not record.sheet.keys))
        if record.workflow.state in ENDED:
            self._secrets.pop(id, None)

    async def _send(self, key: str) -> None:
        id = key.partition("/")[0]
        self._sending[id] += 1
        try:
            # Whoever waits already will send this event too.
            if self._sending[id] <= 2:
                async with self._senders[id]:
                    await webhooks.deliver(self.store, self._settings, id)
        finally:
            self._sending -= Counter([id])
            if id not in self._sending:
                self._senders.pop(id, None)


def _turn_of(record: Record) -> str:
    return f"{record.workflow.id}/{record.sheet.turn}"
