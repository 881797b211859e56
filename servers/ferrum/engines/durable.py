"""Work that survives the death of its process. This is the only module that knows DBOS."""

import asyncio
import contextvars
import logging
import secrets
import sqlite3
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple, Self

from dbos import (
    DBOS,
    DBOSConfig,
    DBOSPortableJSONSerializer,
    SetEnqueueOptions,
    SetWorkflowID,
)
from dbos import error as dbos_error
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from ferrum.client import UnavailableError
from ferrum.core.settings import Settings

# DBOS leaves alone the work of any other version, and by default derives one from the code.
_VERSION = "1"
_RECOVERIES = 1000

log = logging.getLogger(__name__)


class Lane(NamedTuple):
    """A queue, and what works it."""

    work: Callable[[str], Coroutine[object, object, None]]
    """Gets a key. It runs at least once for each, so it must be safe to run again."""
    at_once: int


class Durable:
    """One server's lanes. DBOS runs while any server of the process has some open."""

    def __init__(self, lanes: Mapping[str, Lane]) -> None:
        self._lanes = lanes
        self._working: set[asyncio.Task[object]] = set()
        self._closing = False

    @classmethod
    async def launch(cls, settings: Settings, lanes: Mapping[str, Lane]) -> Self:
        """Takes up at once whatever an earlier process of this data folder left in these lanes."""
        durable, first = cls(lanes), not _open
        _open.update(dict.fromkeys(lanes, durable))
        try:
            if first:
                DBOS(config=_config(settings))
                DBOS.launch()
            for name, lane in lanes.items():
                await DBOS.register_queue_async(name, worker_concurrency=lane.at_once)
        except (dbos_error.DBOSException, SQLAlchemyError, sqlite3.Error) as error:
            await durable.aclose()
            cause = str(error).partition("\n")[0]
            raise UnavailableError(f"the queue's database failed: {cause}") from error
        return durable

    async def enqueue(self, lane: str, key: str, delay: float = 0) -> None:
        """Does nothing for a key that has been enqueued before and isn't forgotten."""
        with SetWorkflowID(key), SetEnqueueOptions(delay_seconds=delay or None):
            await DBOS.enqueue_workflow_async(lane, _workflow, lane, key)
        DBOS.wake_queue(lane)

    async def forget(self, keys: Sequence[str]) -> None:
        await DBOS.delete_workflows_async(list(keys))

    async def aclose(self) -> None:
        """What is under way is cut short, and stays unfinished for the next launch."""
        self._closing = True
        await _cut_short(self._working)
        for name in self._lanes:
            del _open[name]
        if not _open:
            await _cut_short(_early)
            DBOS.destroy()
            # DBOS has made its own pool the loop's, and has now shut it down.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())

    async def _work(self, lane: str, key: str, task: asyncio.Task[object]) -> None:
        if self._closing:
            raise asyncio.CancelledError
        self._working.add(task)
        task.add_done_callback(lambda _: self._make_room(lane, task))
        # Outside the workflow's context, so that what it enqueues isn't taken for a child of it.
        await asyncio.create_task(self._persist(lane, key), context=contextvars.Context())

    async def _persist(self, lane: str, key: str) -> None:
        """The queue gives a key only once, so a database that fails is waited for."""
        while True:
            try:
                return await self._lanes[lane].work(key)
            except UnavailableError as error:
                log.warning("%s has to wait: %s", key, error)
                await asyncio.sleep(5)

    def _make_room(self, lane: str, task: asyncio.Task[object]) -> None:
        """Else the next in the queue would wait for the next poll."""
        self._working.discard(task)
        with suppress(dbos_error.DBOSException):
            if not self._closing:
                DBOS.wake_queue(lane)


_open: dict[str, Durable] = {}
_early: set[asyncio.Task[object]] = set()
"""Work that DBOS has recovered before its server opened the lane."""


@DBOS.workflow(name="work", max_recovery_attempts=_RECOVERIES)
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


def _config(settings: Settings) -> DBOSConfig:
    # Machines that share a database must not each take up the others' work.
    identity = settings.folder("daemon") / "executor-id"
    if not identity.exists() or not identity.read_text():
        identity.write_text(secrets.token_hex(8))
    config: DBOSConfig = {
        "name": "ferrum",
        "application_version": _VERSION,
        "executor_id": identity.read_text(),
        "serializer": DBOSPortableJSONSerializer(),
        "log_level": "ERROR",
    }
    if settings.database_url:
        url = make_url(settings.database_url).set(drivername="postgresql")
        config["system_database_url"] = url.render_as_string(hide_password=False)
        config["dbos_system_schema"] = "ferrum_durable"
    else:
        file = settings.folder("db") / "durable.sqlite3"
        with closing(sqlite3.connect(file)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")  # DBOS doesn't
        config["system_database_url"] = f"sqlite:///{file}"
    return config
