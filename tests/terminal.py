"""The installed command, on a terminal of its own."""

import os
import pty
import re
import select
import signal
import subprocess
import time
from contextlib import contextmanager

import psutil

from tests.support import FERRUM


def press_ctrl_c(process):
    """Once it waits, since Python overlooks a signal that comes just as it begins to."""
    deadline = time.monotonic() + 30
    while psutil.Process(process.pid).status() != psutil.STATUS_SLEEPING:
        assert time.monotonic() < deadline, "it never came to wait"
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)


@contextmanager
def terminal(*arguments, environ, cwd):
    """Runs the program. Yields it, and a function that types a line and waits for some text."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)

    def converse(line, awaited):
        os.write(ours, line.encode())
        seen = b""
        while not re.search(awaited.encode(), seen, re.DOTALL):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)
        return seen.decode()

    # In a new session, a passphrase isn't asked on the terminal of whoever runs the tests.
    with subprocess.Popen(
        [FERRUM, *arguments], env=environ, cwd=cwd, start_new_session=True, **streams
    ) as process:
        os.close(theirs)
        try:
            yield process, converse
        finally:
            process.kill()
            os.close(ours)
