"""A child process that takes one job and reports in lines of JSON.

Native code and blocking libraries run here, where they can be stopped at any moment, give all their
memory back, and can't take the daemon down or write to its output.
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable
from typing import IO, Any, NoReturn

from ferrum.client.errors import FerrumError, UnavailableError, error_for

Message = dict[str, Any]
Send = Callable[[Message], None]

_GRACE_SECONDS = 3
_LOG_TAIL_BYTES = 600


class Worker:
    """The parent's end."""

    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        self._process = process
        self._log = log

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def receive(self) -> Message | None:
        """The next report, or None once the job is done. Raises the error that ended it."""
        assert self._process.stdout
        if line := await self._process.stdout.readline():
            message: Message = json.loads(line)
            if "error" in message:
                raise error_for(message["status"], message["error"])
            return message
        if status := await self._process.wait():
            raise UnavailableError(f"a model's process ended with status {status}{self.last_words}")
        return None

    @property
    def last_words(self) -> str:
        """The end of what it wrote to stderr, after a colon; empty if there is none."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        tail = " ".join(self._log.read().decode(errors="replace").split())
        return f": {tail}" if tail else ""


@contextlib.asynccontextmanager
async def start(module: str, job: Message, *, verbose: bool) -> AsyncIterator[Worker]:
    """Run `module`, which calls `serve`, until the block ends. If `verbose`, it shares stderr."""
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if verbose else log,
            start_new_session=True,
        )
        assert process.stdin
        try:
            # The job may hold a key, which other users could read from a command line.
            process.stdin.write(json.dumps(job, default=os.fspath).encode() + b"\n")
            yield Worker(process, log)
        finally:
            process.stdin.close()
            try:
                async with asyncio.timeout(_GRACE_SECONDS):
                    await process.communicate()
            except TimeoutError:
                process.kill()
                await process.communicate()


def serve(work: Callable[[Message, Send], None]) -> NoReturn:
    """The child's end. When the parent closes stdin or dies, `work` gets a SystemExit."""
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def send(message: Message) -> None:
        reports.write(json.dumps(message, default=os.fspath) + "\n")

    job = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        work(job, send)
    except FerrumError as error:
        send({"error": str(error), "status": error.status})
    sys.exit()


def _end_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)
