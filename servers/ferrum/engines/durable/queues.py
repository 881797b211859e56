"""The queues of one process, on DBOS, and the rounds in which it mends them."""

import asyncio
import contextvars
import logging
import sqlite3
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from dbos import error as dbos_error
from sqlalchemy.exc import DatabaseError, OperationalError, SQLAlchemyError

from ferrum.client import FerrumError, UnavailableError
from ferrum.core.database import OUTAGE
from ferrum.core.database.postgres import url_of
from ferrum.core.database.sqlite import Sqlite
from ferrum.core.failures import explain
from ferrum.core.nodes import Shift, is_here
from ferrum.core.settings import Settings
from ferrum.engines.durable import LANES, Due, Lane
from ferrum.engines.durable.crew import Crew, own_queue
from ferrum.engines.durable.entries import TAKEN, WAITING, Entries
from ferrum.engines.durable.roster import DAEMON, SERVER, WORKER, Roster

# DBOS leaves alone the work of any other version, and by default derives one from the code.
_VERSION = "1"
_CONNECTIONS = 5
_BEATS_IN_A_SILENCE = 5
_SECONDS_BETWEEN_MENDS, _SECONDS_TO_WAIT, _SECONDS_TO_PAUSE = 15, 5, 2
_WORKERS_POLL_SECONDS = 0.5
# On SQLite, DBOS stops only when its listener wakes. Ferrum sends nothing for that to listen to.
_LISTENERS_NAP_SECONDS = 0.2

log = logging.getLogger(__name__)


class Durable:
    """One server's lanes. DBOS runs while any server of the process has some open."""

    def __init__(
        self,
        taker: "_Taker",
        lanes: Mapping[str, Lane],
        unfinished: Callable[[], Awaitable[Sequence[Due]]],
    ) -> None:
        self._taker, self._lanes, self._unfinished = taker, lanes, unfinished
        self._working: set[asyncio.Task[object]] = set()
        self._closing = False

    @classmethod
    async def launch(
        cls,
        settings: Settings,
        shift: Shift | None,
        lanes: Mapping[str, Lane],
        unfinished: Callable[[], Awaitable[Sequence[Due]]],
    ) -> Self:
        """Takes up at once whatever dead processes have left in these lanes."""
        taker = next((one._taker for one in _open.values()), None) or _Taker(settings)
        durable = cls(taker, lanes, unfinished)
        _open.update(dict.fromkeys(lanes, durable))
        try:
            await taker.start(shift, lanes)
            await durable._mend()
        except BaseException:
            await durable.aclose()
            raise
        return durable

    @property
    def has_help(self) -> bool:
        return self._taker.crew.has_help_for(self._taker.roster.node)

    def belongs_here(self, due: Due) -> bool:
        return self._taker.queue_for(due) == self._taker.queue(due.lane)

    def take_role(self, shift: Shift | None) -> None:
        self._taker.take_role(shift)

    async def enqueue(self, due: Due) -> None:
        """It never fails, and waits only briefly: the next round queues whatever this didn't."""
        try:
            async with asyncio.timeout(_SECONDS_TO_WAIT):
                await self._taker.enqueue(due)
        except (TimeoutError, UnavailableError) as error:
            log.warning("%s will be queued later: %r", due.key, error)

    async def aclose(self) -> None:
        """What is under way is cut short, and stays unfinished for another process."""
        self._closing = True
        await _cut_short(self._working)
        for name in self._lanes:
            del _open[name]
        if not _open:
            await _cut_short(_early)
            await self._taker.stop()

    async def _mend(self) -> None:
        """Any number of processes may do this at once."""
        taker = self._taker
        # In this order: whoever has taken an entry was on the roster before that.
        entries = await taker.entries.all()
        await taker.beat()
        living = {member.id for member in taker.crew.members}
        own = {key: e for key, e in entries.items() if e.queue.partition("@")[0] in self._lanes}
        spent = {key for key, entry in own.items() if entry.status not in (*WAITING, TAKEN)}
        dead = {entry.taker for entry in own.values() if entry.status == TAKEN} - living
        with _as_an_outage():
            if spent:
                await DBOS.delete_workflows_async(list(spent))
            if dead:
                await DBOS.recover_workflows_async(list(dead))
        moves = {}
        for due in await self._unfinished():
            if due.key in spent or due.key not in own:
                await taker.enqueue(due)
            elif (queue := taker.queue_for(due)) != own[due.key].queue:
                moves[due.key] = queue
        await taker.entries.move(moves)
        if dead or moves:
            for lane in self._lanes:
                taker.wake(lane)

    async def _work(self, lane: str, key: str, task: asyncio.Task[object]) -> None:
        if self._closing:
            raise asyncio.CancelledError
        self._working.add(task)
        task.add_done_callback(self._working.discard)
        # Else the next in the queue would wait for the next poll.
        task.add_done_callback(lambda _: self._taker.wake(lane))
        # Outside the workflow's context, so that what it enqueues isn't taken for a child of it.
        await asyncio.create_task(self._persist(lane, key), context=contextvars.Context())

    async def _persist(self, lane: str, key: str) -> None:
        while True:
            try:
                return await self._lanes[lane].work(key)
            except UnavailableError as error:
                log.warning("%s has to wait: %s", key, error)
                await asyncio.sleep(_SECONDS_TO_PAUSE)


class _Taker:
    """This process, as DBOS and the roster know it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._role = DAEMON
        self.crew = Crew()
        self.roster, self.entries = Roster(settings), Entries(settings)
        self._dbos: DBOS | None = None
        self._chores: set[asyncio.Task[object]] = set()
        self._starting, self._crew_changed = asyncio.Lock(), asyncio.Event()

    async def start(self, shift: Shift | None, lanes: Mapping[str, Lane]) -> None:
        async with self._starting:
            self.take_role(shift)
            with _as_an_outage():
                if not self._chores:
                    await self.beat()
                    self._chores = {asyncio.create_task(self._keep_beating())}
                    self._dbos = DBOS(config=_config(self._settings, self.roster.id))
                    DBOS.listen_queues(list(map(self.queue, LANES)))
                    DBOS.launch()
                    self._chores.add(asyncio.create_task(self._keep_mending()))
                for name, lane in lanes.items():
                    await DBOS.register_queue_async(
                        self.queue(name),
                        worker_concurrency=lane.at_once,
                        polling_interval_sec=_WORKERS_POLL_SECONDS if self._role == WORKER else 1,
                    )

    def take_role(self, shift: Shift | None) -> None:
        if shift:
            self._role = WORKER if shift.is_worker else SERVER

    def queue(self, lane: str) -> str:
        """The one that this process takes from."""
        return lane if self._role == WORKER else own_queue(lane, self.roster.node)

    def queue_for(self, due: Due) -> str:
        is_own = is_here(self._settings, due.node)
        return self.crew.queue_for(due._replace(node=self.roster.node) if is_own else due)

    async def enqueue(self, due: Due) -> None:
        """Does nothing for a key that has an entry."""
        queue = self.queue_for(due)
        options = SetEnqueueOptions(delay_seconds=due.delay or None)
        with _as_an_outage(), SetWorkflowID(due.key), options:
            await DBOS.enqueue_workflow_async(queue, _workflow, due.lane, due.key)
        if queue == self.queue(due.lane):
            self.wake(due.lane)

    def wake(self, lane: str) -> None:
        with suppress(dbos_error.DBOSException):
            DBOS.wake_queue(self.queue(lane))

    async def beat(self) -> None:
        before, self.crew = self.crew, Crew(tuple(await self.roster.beat(self._role)))
        if before.members and before != self.crew:
            self._crew_changed.set()

    async def stop(self) -> None:
        await _cut_short(self._chores)
        await self._stop_polling()
        DBOS.destroy()
        # DBOS has made its own pool the loop's, and has now shut it down.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
        self.entries.close()
        with suppress(FerrumError, OSError):
            await self.roster.aclose()

    async def _stop_polling(self) -> None:
        """A poller hands its work to this loop, so `DBOS.destroy` would wait for it in vain."""
        if self._dbos is None:
            return
        for event in self._dbos.background_thread_stop_events:
            event.set()
        for lane in LANES:
            self.wake(lane)
        pollers = {f"queue-worker-{self.queue(lane)}" for lane in LANES}
        for thread in threading.enumerate():
            if thread.name in pollers and thread.is_alive():
                await asyncio.to_thread(thread.join, _SECONDS_TO_WAIT)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._settings.silence_seconds / _BEATS_IN_A_SILENCE)
            with _noting_failure("the heartbeat"):
                await self.beat()

    async def _keep_mending(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_BETWEEN_MENDS):
                    await self._crew_changed.wait()
            self._crew_changed.clear()
            for durable in set(_open.values()):
                with _noting_failure("looking after the queues"):
                    await durable._mend()


_open: dict[str, Durable] = {}
_early: set[asyncio.Task[object]] = set()
"""Work that DBOS has taken before its server opened the lane."""


@DBOS.workflow(name="work")
async def _workflow(lane: str, key: str) -> None:
    task = asyncio.current_task()
    assert task
    _early.add(task)
    try:
        while lane not in _open:
            if not _open:
                raise asyncio.CancelledError
            await asyncio.sleep(0.5)
    finally:
        _early.discard(task)
    await _open[lane]._work(lane, key, task)


async def _cut_short(tasks: set[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@contextmanager
def _as_an_outage() -> Iterator[None]:
    try:
        yield
    except (dbos_error.DBOSException, SQLAlchemyError, sqlite3.Error) as error:
        cause = str(error).partition("\n")[0]
        raise UnavailableError(f"the queue's database failed: {cause}", reason=OUTAGE) from error


@contextmanager
def _noting_failure(chore: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the outermost handler of a chore, which must go on
        log.warning("%s failed: %s", chore, explain(error))


def _config(settings: Settings, member: str) -> DBOSConfig:
    config: DBOSConfig = {
        "name": "ferrum",
        "application_version": _VERSION,
        "executor_id": member,
        "serializer": DBOSPortableJSONSerializer(),
        "log_level": "ERROR",
        "notification_listener_polling_interval_sec": _LISTENERS_NAP_SECONDS,
    }
    if settings.database_url:
        url = url_of(settings.database_url)
        config["system_database_url"] = url.render_as_string(hide_password=False)
        config["dbos_system_schema"] = "ferrum_durable"
        config["sys_db_pool_size"] = _CONNECTIONS
    else:
        file = settings.folder("db") / "durable.sqlite3"
        _prepare(file)
        config["system_database_url"] = f"sqlite:///{file}"
    return config


def _prepare(file: Path) -> None:
    """Turn on WAL, as DBOS doesn't. A damaged file is set aside, since the rows can refill it."""
    with closing(Sqlite(file)) as backend:
        try:
            with backend.migrating():
                pass
        except OperationalError:
            raise
        except DatabaseError:
            log.warning("the damaged queues are begun anew, and kept as %s", backend.set_aside())
