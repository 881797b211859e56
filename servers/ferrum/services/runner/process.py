"""One launcher process, from its start until nothing of the job is left."""

import marshal
import os
import selectors
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

_KEPT_BYTES = 16 * 1024
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 10


@dataclass
class Output:
    """The head and the tail of a stream."""

    head: bytes = b""
    tail: bytes = b""
    dropped: int = 0

    def add(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self.head)
        self.head += data[:room]
        tail = self.tail + data[room:]
        self.tail = tail[-_KEPT_BYTES:]
        self.dropped += len(tail) - len(self.tail)

    def text(self) -> str:
        gap = f"\n[{self.dropped} bytes dropped]\n".encode() if self.dropped else b""
        return (self.head + gap + self.tail).decode(errors="replace")


@dataclass
class Ending:
    stdout: Output = field(default_factory=Output)
    stderr: Output = field(default_factory=Output)
    report: Output = field(default_factory=Output)
    """The launcher's line."""
    stopped: bool = False
    """The job was told to stop, by its time limit or a cancellation."""
    launcher_code: int = 0
    seconds: float = 0


def launch(
    command: list[str], job: Mapping[str, object], timeout: float, cancelled: threading.Event
) -> Ending:
    """Run `command`, which starts the launcher, and hand it the job."""
    ending, started = Ending(), time.monotonic()
    lifeline, theirs = socket.socketpair()
    with lifeline:
        with theirs:
            process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",
                env={"LC_ALL": "C.UTF-8"},
                start_new_session=True,
            )
        with process, selectors.DefaultSelector() as streams:
            assert process.stdout
            assert process.stderr
            streams.register(process.stdout, selectors.EVENT_READ, ending.stdout)
            streams.register(process.stderr, selectors.EVENT_READ, ending.stderr)
            streams.register(lifeline, selectors.EVENT_READ, ending.report)
            try:
                # A launcher that failed to start has said why on its standard error.
                with suppress(ConnectionError):
                    lifeline.sendall(marshal.dumps(dict(job)))
                ending.stopped = not _read(streams, started + timeout, cancelled)
            finally:
                lifeline.shutdown(socket.SHUT_WR)
                if not _read(streams, time.monotonic() + _GRACE_SECONDS, threading.Event()):
                    os.killpg(process.pid, signal.SIGKILL)
    ending.launcher_code, ending.seconds = process.returncode, time.monotonic() - started
    return ending


def _read(streams: selectors.BaseSelector, deadline: float, cancelled: threading.Event) -> bool:
    """Read until every stream has ended. Returns False if the wait was cut short."""
    while streams.get_map():
        if cancelled.is_set() or time.monotonic() > deadline:
            return False
        for key, _ in streams.select(_POLL_SECONDS):
            try:
                data = os.read(key.fd, 65536)
            except ConnectionError:
                data = b""
            key.data.add(data)
            if not data:
                streams.unregister(key.fileobj)
    return True
