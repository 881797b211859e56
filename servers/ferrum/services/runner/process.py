"""One launcher process, from its start until nothing of the job is left."""

import marshal
import os
import selectors
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from ferrum.services.runner.sandboxes.base import Cell

Hear = Callable[[str, bytes], None]

_POLL_SECONDS = 0.05
_HOLD_SECONDS = 0.002
_GRACE_SECONDS = 10
_MAX_REPORT_BYTES = 4096
_MAX_PIPE_READS = 32  # of 64 KiB, from a pipe that holds at most 1 MiB


class Overseer(Protocol):
    def job(self) -> Mapping[str, object] | None:
        """The launcher's description, or None to run nothing. The sandbox is starting meanwhile."""

    def hear(self, stream: str, data: bytes) -> None:
        """Take what the job wrote to `stdout` or `stderr`."""

    def is_ready(self) -> bool:
        """Whether there is room for more of that."""

    def reason_to_stop(self, pid: int) -> str:
        """Why the job under this process must be killed now, if it must."""


@dataclass
class Ending:
    report: bytes = b""
    """The launcher's line."""
    stopped: str = ""
    """The overseer's reason, if it had one."""
    launcher_code: int = 0
    seconds: float = 0


def launch(cell: Cell, overseer: Overseer, afterwards: ExitStack) -> Ending:
    """Run the cell's launcher. Once the job is gone, the sandbox's own end is for `afterwards`."""
    ending = Ending()

    def hear(stream: str, data: bytes) -> None:
        if stream == "report":
            ending.report = (ending.report + data)[:_MAX_REPORT_BYTES]
        else:
            overseer.hear(stream, data)

    with ExitStack() as running:
        process, lifeline, streams = running.enter_context(_started(cell, hear))
        if (job := overseer.job()) is None:
            return Ending(stopped="cancelled")
        started = time.monotonic()
        # A launcher that failed to start has said why on its standard error.
        with suppress(ConnectionError):
            lifeline.sendall(marshal.dumps(dict(job)))
        while streams.get_map() and not ending.report and not ending.stopped:
            if overseer.is_ready() or _has_reported(streams, lifeline):
                _read(streams, hear)
            ending.stopped = "" if ending.report else overseer.reason_to_stop(process.pid)
        if cell.watched and ending.report:
            # It reports after the job's last process has ended, so all output is in the pipes.
            for _ in range(_MAX_PIPE_READS):
                if not _read(streams, hear, wait=0):
                    break
            afterwards.push(running.pop_all())
    ending.launcher_code, ending.seconds = process.returncode or 0, time.monotonic() - started
    return ending


@contextmanager
def _started(
    cell: Cell, hear: Hear
) -> Iterator[tuple[subprocess.Popen[bytes], socket.socket, selectors.BaseSelector]]:
    """When the block ends, the job is told to stop, and is heard out."""
    lifeline, theirs = socket.socketpair()
    with lifeline:
        with theirs:
            process = subprocess.Popen(
                cell.command,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",
                env={"LC_ALL": "C.UTF-8"},
                start_new_session=True,
                pass_fds=cell.files,
            )
        with process, selectors.DefaultSelector() as streams:
            assert process.stdout
            assert process.stderr
            streams.register(process.stdout, selectors.EVENT_READ, "stdout")
            streams.register(process.stderr, selectors.EVENT_READ, "stderr")
            streams.register(lifeline, selectors.EVENT_READ, "report")
            try:
                yield process, lifeline, streams
            finally:
                with suppress(OSError):  # macOS objects if the other end has closed
                    lifeline.shutdown(socket.SHUT_WR)
                deadline = time.monotonic() + _GRACE_SECONDS
                while streams.get_map() and time.monotonic() < deadline:
                    _read(streams, hear)
                if streams.get_map():
                    os.killpg(process.pid, signal.SIGKILL)


def _has_reported(streams: selectors.BaseSelector, lifeline: socket.socket) -> bool:
    """A job that has ended isn't to time out because its reader is slow."""
    time.sleep(_HOLD_SECONDS)
    return any(key.fileobj is lifeline for key, _ in streams.select(0))


def _read(streams: selectors.BaseSelector, hear: Hear, wait: float = _POLL_SECONDS) -> bool:
    """Whether there was anything to read."""
    for key, _ in (ready := streams.select(wait)):
        try:
            data = os.read(key.fd, 65536)
        except ConnectionError:
            data = b""
        if data:
            hear(key.data, data)
        else:
            streams.unregister(key.fileobj)
    return bool(ready)
