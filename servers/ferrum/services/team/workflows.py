"""The workflows of one process: queued, worked, waited for and stopped."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from ferrum.client import CallContext, Ferrum
from ferrum.core.database import Transaction
from ferrum.core.nodes import is_here, node_name
from ferrum.core.settings import Settings
from ferrum.engines.durable import ENDINGS, TURNS, WEBHOOKS, Due, Lane
from ferrum.engines.durable.hosting import SECONDS_BETWEEN_READS, Launcher, see_through
from ferrum.services.team import course, webhooks
from ferrum.services.team.case import Case
from ferrum.services.team.intake import secrets_of
from ferrum.services.team.posting import DeclinedError, Posting
from ferrum.services.team.record import ACTIVE, ENDED, Record
from ferrum.services.team.store import Store, SupersededError

_AT_ONCE = 64
_WEBHOOK_PATIENCE = 3600


class Workflows:
    """A turn lasts until its workflow ends, needs a person or moves, so waiting costs nothing."""

    def __init__(self, settings: Settings, clients: Callable[[CallContext], Ferrum]) -> None:
        self._settings, self._clients = settings, clients
        self.store = Store(settings)
        self.launcher = Launcher(settings, "team", self._lanes, self._unfinished)
        self.posting = Posting(settings, clients, self.launcher)
        self._due: set[str] = set()
        """This node's workflows that need nobody else, as last seen."""
        self._turns: dict[str, asyncio.Task[None]] = {}
        """By workflow. Each is named by the number of its turn."""
        self._sending: Counter[str] = Counter()
        self._senders: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.news = asyncio.Event()
        """Set at this process's next change to any workflow, and then replaced."""

    @property
    def busy(self) -> bool:
        return bool(self._due or self._turns or self._sending)

    async def add(self, record: Record) -> Record:
        record.workflow.node = node_name(self._settings)
        record.sheet.stays = bool(record.context.variables or record.context.placements)
        await self.posting.pack(record, has_help=(await self.launcher.wake()).has_help)
        self.posting.secrets.setdefault(record.workflow.id, record.context)
        return await self._write(partial(self.store.add, record))

    async def change(self, id: str, edit: Callable[[Record, Transaction], None]) -> Record:
        return await self._write(partial(self.store.change, id, edit))

    async def supply(self, record: Record, context: CallContext) -> Record:
        """Keys aren't stored, so after a restart they come from a caller who has them."""
        workflow, posting = record.workflow, self.posting
        can_move_here = bool(workflow.missing_keys) and not record.context.roots
        if (
            workflow.id in posting.secrets
            or workflow.state in ENDED
            or not {*record.sheet.keys} <= secrets_of(context)
            or not (is_here(self._settings, workflow.node) or can_move_here)
        ):
            return record
        had_keys = posting.has_keys(record) and not workflow.missing_keys
        posting.take_keys(record, context)
        if had_keys or workflow.state not in ACTIVE:
            return record
        if record.due and not (await self.launcher.wake()).belongs_here(posting.turn(record)):
            return record

        def go_on(record: Record, transaction: Transaction) -> None:
            if record.workflow.state in ACTIVE:
                record.workflow.node = node_name(self._settings)
                record.tell("note", "note", f"{context.principal} supplied the keys again")
                record.requeue()

        return await self.change(workflow.id, go_on)

    async def at_rest(self, id: str, seconds: float) -> Record:
        """As it is when nothing is due any more, or when the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    news = self.news
                    if not (record := await self.store.get(id)).due:
                        return record
                    await asyncio.shield(self.launcher.wake())
                    await self.hear(news)
        return await self.store.get(id)

    async def hear(self, news: asyncio.Event) -> None:
        """Wait until a workflow may have changed since `news` was taken."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_BETWEEN_READS):
                await news.wait()

    async def aclose(self) -> None:
        await self.launcher.aclose()
        self.posting.parcels.close()

    def _lanes(self, at_once: int) -> dict[str, Lane]:
        return {
            TURNS: Lane(self._turn, at_once or _AT_ONCE),
            ENDINGS: Lane(self._turn, _AT_ONCE),
            WEBHOOKS: Lane(self._send, _AT_ONCE),
        }

    async def _write(self, write: Callable[[], Awaitable[Record]]) -> Record:
        async def and_queue() -> Record:
            record = await write()
            under_way = self._turns.get(record.workflow.id)
            if under_way and int(under_way.get_name()) < record.sheet.turn:
                under_way.cancel()
            await self._queue(record)
            await self._announce(record)
            return record

        await self.launcher.wake()
        # A caller that leaves between the two would leave the workflow waiting for the next round.
        return await asyncio.shield(and_queue())

    async def _queue(self, record: Record) -> None:
        if record.due and self.launcher.durable:
            await self.launcher.durable.enqueue(self.posting.turn(record))

    async def _announce(self, record: Record) -> None:
        if record.due and is_here(self._settings, record.workflow.node):
            self._due.add(record.workflow.id)
        else:
            self._due.discard(record.workflow.id)
        news, self.news = self.news, asyncio.Event()
        news.set()
        if record.request.webhook and self.launcher.durable:
            await self.launcher.durable.enqueue(self.posting.delivery(record))

    async def _unfinished(self) -> list[Due]:
        """A webhook that is down is tried for a while, and then once by each new daemon."""
        since = time.time() - _WEBHOOK_PATIENCE if self.launcher.durable else 0
        before, due = set(self._due), await self.store.due()
        self._due -= before - {record.workflow.id for record in due}
        self._due |= {r.workflow.id for r in due if is_here(self._settings, r.workflow.node)}
        for id in await self.store.ended(list(self.posting.secrets)):
            self.posting.secrets.pop(id, None)
        unsent = await self.store.with_undelivered(since)
        return [*map(self.posting.turn, due), *map(self.posting.delivery, unsent)]

    async def _turn(self, key: str) -> None:
        """A workflow's turns are worked one by one, and each only while it is the latest."""
        id, number = key.split("/")

        async def is_latest() -> bool:
            return await self.store.turn(id) == int(number)

        while earlier := self._turns.get(id):
            await asyncio.wait([earlier])
            await asyncio.sleep(0)
        work = self._turns[id] = asyncio.create_task(self._work(id, int(number)), name=number)
        try:
            await see_through(work, is_latest)
        finally:
            del self._turns[id]
        if not work.cancelled():
            work.result()
        await self._queue(await self.store.get(id))

    async def _work(self, id: str, turn: int) -> None:
        if not (record := await self.store.get(id)).due or turn != record.sheet.turn:
            return
        with suppress(SupersededError):
            try:
                async with self.posting.context(record) as context:
                    ferrum = self._clients(context)
                    case = Case(record, self.store, self._settings, ferrum, self._announce)
                    if not is_here(self._settings, record.workflow.node):
                        record.tell("note", "node", f"{node_name(self._settings)} takes it up")
                    has_keys = self.posting.has_keys(record)
                    await course.follow(case, self._goes_on_here, has_keys=has_keys)
            except DeclinedError as reason:
                record.stay(f"{node_name(self._settings)} can't work it: {reason}")
                record.requeue()
                await self.store.save(record)

    async def _goes_on_here(self, record: Record) -> bool:
        durable = await self.launcher.wake()
        await self.posting.pack(record, has_help=durable.has_help)
        return durable.belongs_here(self.posting.turn(record))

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
