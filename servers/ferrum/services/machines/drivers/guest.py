"""The first process of a local machine. It runs as a script, inside the sandbox.

It connects to the socket that it is given. Each message there brings four open files: a socket for
one command, and that command's standard streams. A line of JSON describes the command, the exit
code goes back, and if the socket is closed before that the command is killed.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress


def main() -> None:
    # `pkill python` is meant for a server in the machine, and not for the machine.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("init")
    skeleton = os.environ.pop("FERRUM_SKELETON")
    subprocess.call(["cp", "-RPn", f"{skeleton}/.", "."], stderr=subprocess.DEVNULL)
    with socket.socket(socket.AF_UNIX) as host:
        host.connect(sys.argv[1])
        while files := socket.recv_fds(host, 1, 4)[1]:
            threading.Thread(target=_serve, args=files, daemon=True).start()


def _serve(channel: int, *streams: int) -> None:
    with suppress(OSError, ValueError), socket.socket(fileno=channel) as caller:
        try:
            with caller.makefile("rb") as lines:
                process = _start(lines.readline(), *streams)
        finally:
            for stream in streams:
                os.close(stream)
        if process:
            threading.Thread(target=_report, args=(process, caller), daemon=True).start()
            with suppress(OSError):
                caller.recv(1)
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        else:
            caller.sendall(b"127\n")


def _start(line: bytes, stdin: int, stdout: int, stderr: int) -> subprocess.Popen[bytes] | None:
    command = json.loads(line)
    folder = os.path.join(os.environ["HOME"], command["folder"]).rstrip("/") or "/"
    try:
        return subprocess.Popen(
            command["argv"],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=folder,
            env={**os.environ, "PWD": folder, **command["environment"]},
            start_new_session=True,
        )
    except OSError as error:
        name = error.filename or command["argv"][0]
        os.write(stderr, f"{name[:200]}: {error.strerror}\n".encode(errors="replace"))
        return None


def _report(process: subprocess.Popen[bytes], caller: socket.socket) -> None:
    code = process.wait()
    with suppress(OSError):
        caller.sendall(b"%d\n" % (code if code >= 0 else 128 - code))


if __name__ == "__main__":
    main()
