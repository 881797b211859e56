"""The launcher's protocol for a guest that has only a standard input and output.

`host` stands in for the launcher on this machine, and starts the guest. There, `guest` starts the
real one, and sends its two streams and then its line as frames: a channel, a size, and the bytes.
"""

import _thread
import marshal
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress

from ferrum.services.runner.launcher import main

_LIFELINE, _OUT, _ERR = 0, 1, 2
_HEADER = struct.Struct("!BH")
_MAX_FRAME = 32 * 1024
_GRACE_SECONDS = 2
_CLEAN_UP_SECONDS = 6


def host() -> None:
    """Run the plan in the file that the last argument names: see `sandboxes.base.relayed`."""
    with open(sys.argv[-1], "rb") as file:
        command, environment, clean_up = marshal.load(file)
    job = marshal.load(sys.stdin.buffer)
    main.adopt_orphans()
    pipe = subprocess.PIPE
    started = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
    )
    _thread.start_new_thread(_tell, (started, marshal.dumps(job)))
    ending = b""
    with suppress(OSError):
        ending = _hear(started)
    started.kill()
    if clean_up:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                clean_up, input=b"", capture_output=True, env=environment, timeout=_CLEAN_UP_SECONDS
            )
    main.kill_descendants(started.pid)
    with suppress(OSError):
        os.write(_LIFELINE, ending)
    os._exit(0)


def guest() -> None:
    _send(_LIFELINE, _run_launcher())


def virtual_machine() -> None:
    """A guest that starts as root, takes the ids in the last argument, and has disks to flush."""
    user, group = map(int, sys.argv[-1].split(":"))
    os.setgid(group)
    os.setuid(user)
    ending = _run_launcher()
    os.sync()
    _send(_LIFELINE, ending)
    signal.pause()  # the machine would stop with this process, and lose what is still on its way


def _tell(started: "subprocess.Popen[bytes]", description: bytes) -> None:
    """Pass on the description and then the order to stop, which a guest has a moment to obey."""
    assert started.stdin
    pipe = started.stdin.fileno()
    # A guest that never starts reads nothing, and must be killed all the same.
    _thread.start_new_thread(_offer, (pipe, description))
    with suppress(OSError):
        os.read(_LIFELINE, 1)
    _thread.start_new_thread(_offer, (pipe, b"."))
    time.sleep(_GRACE_SECONDS)
    with suppress(OSError):
        os.killpg(started.pid, signal.SIGKILL)


def _hear(started: "subprocess.Popen[bytes]") -> bytes:
    """Pass on the job's output. Returns the launcher's line, or nothing if the guest died."""
    assert started.stdout
    while len(header := started.stdout.read(_HEADER.size)) == _HEADER.size:
        channel, size = _HEADER.unpack(header)
        if channel not in (_LIFELINE, _OUT, _ERR):
            return b"broken the guest wrote something other than the job's output"
        data = started.stdout.read(size)
        if channel == _LIFELINE:
            return data
        _write(channel, data)
    return b""


def _run_launcher() -> bytes:
    """Start the launcher, and carry its streams until it has ended. Returns its line."""
    main.adopt_orphans()
    # Process 1 gets only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    ours, theirs = (end.detach() for end in socket.socketpair())
    pipes = {channel: os.pipe() for channel in (_OUT, _ERR)}
    if (launcher := os.fork()) == 0:
        os.close(ours)
        os.dup2(theirs, _LIFELINE)
        for channel, (_, writer) in pipes.items():
            os.dup2(writer, channel)
        main.main()
    os.close(theirs)
    _thread.start_new_thread(_carry_input, (ours,))
    channels = {reader: channel for channel, (reader, _) in pipes.items()}
    while True:
        ready = select.select([*channels, ours], [], [])[0]
        if ours in ready:
            break
        for reader in ready:
            _send(channels[reader], os.read(reader, _MAX_FRAME))
    # A job that killed its launcher would otherwise write on.
    main.kill_descendants(launcher)
    for reader, channel in channels.items():
        while select.select([reader], [], [], 0)[0]:
            _send(channel, os.read(reader, _MAX_FRAME))
    with suppress(ConnectionError):
        if line := os.read(ours, _MAX_FRAME):
            return line
    return b"signaled %d" % signal.SIGKILL


def _carry_input(launcher: int) -> None:
    with suppress(OSError):
        while data := os.read(0, _MAX_FRAME):
            _write(launcher, data)
    _offer(launcher, b".")


def _send(channel: int, data: bytes) -> None:
    _write(_OUT, _HEADER.pack(channel, len(data)) + data)


def _offer(descriptor: int, data: bytes) -> None:
    with suppress(OSError):
        _write(descriptor, data)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # runsc shares our standard error, and makes it non-blocking
            select.select([], [descriptor], [])
