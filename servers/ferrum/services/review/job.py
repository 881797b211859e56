"""Runs the analysis in a process of its own, so that no file can hang or crash a server."""

import asyncio
import logging
import pickle
import sys
from asyncio.subprocess import PIPE
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ferrum.client import UnavailableError
from ferrum.services.review.engine.analysis import FAULT, Targets
from ferrum.services.review.engine.findings import Place, Problem

SECONDS_A_FILE = 60

# -P keeps the working folder off the module path, so nothing under review can be imported.
_COMMAND = (sys.executable, "-P", "-m", "ferrum.services.review.worker")
_MAX_RESTARTS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    top: Path
    paths: list[str]
    targets: Targets
    rules: set[str]
    severity: int


@dataclass
class Result:
    findings: list[bytes] = field(default_factory=list)
    untouched: set[str] = field(default_factory=set)
    """The fingerprints of those that are on no changed line."""
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    secrets: list[Place] = field(default_factory=list)
    lines: int = 0
    suppressed: int = 0
    below_severity: int = 0


async def analyse(job: Job, tell: Callable[[str], None], seconds: float = SECONDS_A_FILE) -> Result:
    """A file at which the process stalls or dies is listed, and the rest are begun anew."""
    given_up: list[Problem] = []
    while not isinstance(ended := await _attempt(job, tell, seconds), Result):
        if not ended.path or len(given_up) == _MAX_RESTARTS:
            raise UnavailableError(f"the analysis can't go on: {ended.message}")
        given_up.append(ended._replace(message=f"not analysed: {ended.message}"))
        job = replace(job, paths=[path for path in job.paths if path != ended.path])
    ended.problems += given_up
    return ended


async def _attempt(job: Job, tell: Callable[[str], None], seconds: float) -> Result | Problem:
    process = await asyncio.create_subprocess_exec(*_COMMAND, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    assert process.stdin
    assert process.stdout
    process.stdin.write(pickle.dumps(job))
    path = ""
    try:
        while True:
            # The first also waits for the start, and for the index of all files.
            async with asyncio.timeout(seconds if path else SECONDS_A_FILE + len(job.paths) / 100):
                size = int.from_bytes(await process.stdout.readexactly(4))
                message = pickle.loads(await process.stdout.readexactly(size))
            if isinstance(message, Result):
                return message
            tell(path := message)
    except TimeoutError:
        return Problem(path, 0, f"it took longer than the limit of {seconds:g} seconds")
    except asyncio.IncompleteReadError:
        return Problem(path, 0, FAULT)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        if said := (await process.communicate())[1]:
            log.warning("the analysis of %s ended with: %s", path, said.decode(errors="replace"))
