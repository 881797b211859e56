"""Telling from a file's status alone that it hasn't changed."""

import os
import time
from array import array
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

SETTLING_SECONDS = 2.0
"""File systems keep times this coarsely at worst, so a second change this soon may not show."""

UNSETTLED = 0
"""Recorded in place of a stamp that can't be trusted yet."""

# No program can set a file's ctime, and whatever changes a file moves it.
_facts = attrgetter("st_ino", "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns")


def stamp(found: os.stat_result) -> int:
    return hash(_facts(found))


def stamps(statuses: Iterable[os.stat_result]) -> "array[int]":
    return array("q", map(hash, map(_facts, statuses)))


def settled_before() -> int:
    """The ctime below which a status that is read from now on can be trusted."""
    return time.time_ns() - int(SETTLING_SECONDS * 1e9)


def disk_time(folder: Path) -> int:
    """The ctime that a file written in `folder` would get now. The system's clock runs ahead."""
    os.utime(folder)
    return os.stat(folder).st_ctime_ns
