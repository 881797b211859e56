"""The ceilings that the kernel can't set on a whole job without cgroups, watched from outside."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ferrum.services.runner.limits import MIB, Limits
from ferrum.services.runner.stamps import disk_time
from ferrum.services.runner.walking import walk

_PROCESS_SECONDS = 0.1
_DISK_SECONDS = 2
# Looking may take this share of the time, however many processes and files there are.
_EFFORT = 0.1
_RESERVE = 256 * MIB


class Watchdog:
    """`folders` are where the job's writes land. `leisure` multiplies the time between looks."""

    def __init__(
        self, limits: Limits, folders: Sequence[Path], watched: bool, leisure: float = 1
    ) -> None:
        self._limits, self._leisure = limits, leisure
        self._folders = [f for f in folders if not any(o in f.parents for o in folders)]
        self._watched = watched
        # A copy of the workspace was finished in an earlier tick, so it isn't taken for the job's.
        self._started_ns = disk_time(folders[0])
        self._free = self._free_when_weighed = shutil.disk_usage(folders[0]).free
        self._written = 0
        self._next_count = time.monotonic() + _PROCESS_SECONDS
        self._next_weighing = time.monotonic() + _DISK_SECONDS

    def passed_limit(self, pid: int) -> str:
        """The name of the limit that the job under `pid` has passed, if it is time to look."""
        now = time.monotonic()
        if now < self._next_count:
            return ""
        passed = (self._watched and self._check_processes(pid)) or self._check_disk()
        self._next_count = self._after(now, _PROCESS_SECONDS)
        return passed

    def _after(self, started: float, least: float) -> float:
        """When to look again, after a look that began at `started`."""
        return started + self._leisure * max(least, (time.monotonic() - started) / _EFFORT)

    def _check_processes(self, pid: int) -> str:
        processes = list(job_processes(pid))
        if len(processes) > self._limits.processes:
            return "processes"
        # Forked processes share pages, so the cheap sum only says when to take the dear one.
        limit = self._limits.memory
        if sum(map(_resident, processes)) > limit and sum(map(_own_share, processes)) > limit:
            return "memory"
        return ""

    def _check_disk(self) -> str:
        free = shutil.disk_usage(self._folders[0]).free
        # A file that is open and deleted is in no folder, so a disk that fills is evidence enough.
        if free < _RESERVE < self._free - free:
            return "reserve"
        estimate = self._written + self._free_when_weighed - free
        if estimate > self._limits.disk or time.monotonic() > self._next_weighing:
            started = time.monotonic()
            self._written, self._free_when_weighed = self._weigh(), free
            self._next_weighing = self._after(started, _DISK_SECONDS)
        return "disk" if self._written > self._limits.disk else ""

    def _weigh(self) -> int:
        return sum(
            max(found.st_blocks * 512, 512)
            for folder in self._folders
            for _, found in walk(folder, lambda path: False)
            if found.st_ctime_ns >= self._started_ns
        )


def job_processes(pid: int) -> Iterator[psutil.Process]:
    with suppress(psutil.Error):
        top = psutil.Process(pid)
        descendants = top.children(recursive=True)
        # Under bubblewrap the first is the launcher, which isn't the job's.
        yield from descendants[1:] if top.name() == "bwrap" else descendants


def _resident(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0


def _own_share(process: psutil.Process) -> int:
    try:
        memory = process.memory_full_info()
    except psutil.Error:
        return _resident(process)
    return int(getattr(memory, "pss", memory.uss))
