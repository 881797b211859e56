"""Shares the files of one search among scanner processes, and keeps their answers in order."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ferrum.client.errors import InvalidArgumentError, UnavailableError
from ferrum.core.cores import usable_cores
from ferrum.services.coding.search.scanner import Found

MAX_PROCESSES = 8
_BATCHES_AHEAD = 4
_MAX_ANSWER_BYTES = 1 << 30

# Isolated and without `site`, Python starts quickly and can import nothing from the workspace.
_COMMAND = (
    *(sys.executable, "-I", "-S", "-c"),
    "import sys; sys.path.append(sys.argv[1]);"
    "from ferrum.services.coding.search.scanner import main; main()",
    str(Path(__file__).parents[4]),
)


class ScannerPool:
    """Starts a process only when there is a batch for it, so a small search needs one."""

    def __init__(self, query: Mapping[str, object]) -> None:
        self._query = query
        self._size = min(MAX_PROCESSES, usable_cores())
        self._processes: list[Process] = []
        self._pending: deque[Process] = deque()
        self._submitted = 0
        self.found: list[Found] = []
        """The matches of the batches answered so far."""

    async def submit(self, paths: list[str]) -> None:
        """Queue a batch, and wait for an earlier one if enough are queued."""
        if len(self._processes) < self._size:
            self._processes.append(
                await asyncio.create_subprocess_exec(
                    *_COMMAND, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=_MAX_ANSWER_BYTES
                )
            )
            _send(self._processes[-1], self._query)
        process = self._processes[self._submitted % self._size]
        self._submitted += 1
        _send(process, paths)
        self._pending.append(process)
        if len(self._pending) > self._size * _BATCHES_AHEAD:
            await self._receive()

    async def finish(self, wanted: int) -> None:
        """Wait until `wanted` matches are found, or every batch is answered."""
        if not self._submitted:
            await self.submit([])  # a malformed pattern is an error even where there are no files
        while self._pending and len(self.found) < wanted:
            await self._receive()

    async def aclose(self) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.kill()
        await asyncio.gather(*(process.communicate() for process in self._processes))

    async def _receive(self) -> None:
        output = self._pending.popleft().stdout
        assert output
        line = await output.readline()
        if not line.endswith(b"\n"):
            raise UnavailableError("the search process ended early; try a narrower search")
        answer = json.loads(line)
        if "error" in answer:
            raise InvalidArgumentError(
                f"`pattern` is not a valid regular expression: {answer['error']}; "
                "to find it as plain text, set `literal`",
                field="pattern",
            )
        self.found += answer["found"]


def _send(process: Process, message: object) -> None:
    assert process.stdin
    process.stdin.write(json.dumps(message).encode() + b"\n")
