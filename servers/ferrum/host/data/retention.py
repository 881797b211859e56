"""What is deleted with time: ended workflows, transcripts, logs and copies."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ferrum.client.home import DaemonFiles
from ferrum.core.failures import explain
from ferrum.core.settings import Settings
from ferrum.core.trees import remove_tree
from ferrum.host.registry import SERVERS
from ferrum.host.resident import Resident

_DAY = 86400
_FIRST_SECONDS, _SECONDS_BETWEEN_LOOKS = 60, 3600
_FILES = {
    "transcripts": "runs/*/",
    "logs": "daemon/log.old",
    "copies from before an upgrade": "db/*.backup",
    "packs": "packs/*",
}

log = logging.getLogger(__name__)


async def prune(settings: Settings, host: Resident, days: float) -> dict[str, int]:
    """Returns how much went, by kind."""
    from ferrum.host.data.stores import existing

    before = max(0, time.time() - min(days, time.time()) * _DAY)
    gone = {
        kind: await asyncio.to_thread(_prune_files, settings.home.glob(pattern), before)
        for kind, pattern in _FILES.items()
    }
    queued = [server.name for server in SERVERS.values() if server.queued]
    for name in await asyncio.to_thread(existing, settings, queued):
        gone |= await host.service(name).prune(before)
    gone["scenarios"] = await asyncio.to_thread(_prune_files, _spent_scenarios(settings), before)
    return gone


async def keep_pruning(settings: Settings, host: Resident) -> None:
    """Once a day among the processes of a data folder. The log is cut every hour."""
    stamp = settings.folder("daemon") / "pruned"
    await asyncio.sleep(_FIRST_SECONDS)
    while True:
        try:
            await asyncio.to_thread(DaemonFiles(settings.home).rotate_log)
            if not stamp.exists() or stamp.stat().st_mtime < time.time() - _DAY:
                await prune(settings, host, settings.keep_days)
                stamp.touch()
        except Exception as error:  # the outermost handler of a chore, which must go on
            log.warning("old data couldn't be pruned: %s", explain(error))
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


def _spent_scenarios(settings: Settings) -> Iterator[Path]:
    """A scenario's repository is needed while its workflow is kept, which may wait for months."""
    from sqlalchemy import select

    from ferrum.host.data.stores import open_store

    if folders := list(settings.home.glob("scenarios/*/")):
        with open_store(settings, "team") as team:
            kept = team.read_blocking(
                lambda t: set(t.sql.scalars(select(t.tables["workflows"].c.id)))
            )
        yield from (folder for folder in folders if folder.name not in kept)


def _prune_files(paths: Iterable[Path], before: float) -> int:
    # Whatever is that fresh may be in use.
    before = min(before, time.time() - _SECONDS_BETWEEN_LOOKS)
    gone = 0
    for path in paths:
        with suppress(FileNotFoundError):
            if _last_changed(path) < before:
                remove = remove_tree if path.is_dir() else os.unlink
                remove(path)
                gone += 1
    return gone


def _last_changed(path: Path) -> float:
    return max(one.lstat().st_mtime for one in (path, *path.rglob("*")))
