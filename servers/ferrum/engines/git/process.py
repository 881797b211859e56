"""One git process: bounded in time and output, and ended with its caller."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ferrum.client.errors import DeadlineExceededError, LimitExceededError, PreconditionError

TIME_LIMIT_SECONDS = 300.0
MAX_OUTPUT_BYTES = 64 * 1024 * 1024
_MAX_MESSAGE = 2000
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Outcome:
    """How a process ended."""

    code: int
    stdout: bytes
    stderr: bytes

    @property
    def message(self) -> str:
        """What git said of its failure. Merge and commit say it on standard output."""
        said = (self.stderr + self.stdout).decode(errors="replace").strip()
        return said[:_MAX_MESSAGE] or f"exit status {self.code}"


async def execute(
    argv: Sequence[str], folder: Path, environment: Mapping[str, str], stdin: bytes = b""
) -> Outcome:
    """Run a process to its end."""
    try:
        process = await asyncio.create_subprocess_exec(
            *argv,
            cwd=folder,
            env=environment,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise PreconditionError(f"can't run git in {folder}: {error.strerror}") from error
    assert process.stdin
    process.stdin.write(stdin)
    process.stdin.close()
    output = asyncio.gather(_collect(process, process.stdout), _collect(process, process.stderr))
    try:
        async with asyncio.timeout(TIME_LIMIT_SECONDS):
            stdout, stderr = await asyncio.shield(output)
            code = await process.wait()
    except TimeoutError:
        await _stop(process, output)
        raise DeadlineExceededError(
            f"git was stopped after {TIME_LIMIT_SECONDS:g} seconds; see if it hangs in {folder}"
        ) from None
    except asyncio.CancelledError:
        await asyncio.shield(_stop(process, output))
        raise
    if max(len(stdout), len(stderr)) > MAX_OUTPUT_BYTES:
        raise LimitExceededError(
            f"git's output is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB; ask for fewer paths"
        )
    return Outcome(code, stdout, stderr)


async def _collect(process: Process, stream: asyncio.StreamReader | None) -> bytes:
    assert stream
    data = bytearray()
    while chunk := await stream.read(1 << 20):
        if len(data) > MAX_OUTPUT_BYTES:
            _signal(process, force=False)
        else:
            data += chunk
    return bytes(data)


async def _stop(process: Process, output: asyncio.Future[tuple[bytes, bytes]]) -> None:
    # Asked to stop, git removes its lock files; killed, it would leave them.
    _signal(process, force=False)
    try:
        await asyncio.wait([output], timeout=_GRACE_SECONDS)
    finally:
        _signal(process, force=True)
    await asyncio.wait([output], timeout=_GRACE_SECONDS)
    await process.wait()


def _signal(process: Process, *, force: bool) -> None:
    # macOS answers EPERM for a group whose processes have all ended.
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)
