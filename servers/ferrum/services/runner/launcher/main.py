"""Start one job and see it to its end.

Standard input is a socket. The job's description arrives on it, and one line goes back: `exited
CODE`, `signaled NUMBER`, `not_started ERRNO` or `broken REASON`. When Ferrum closes its end, or
dies, the job is killed.
"""

import _thread
import marshal
import os
import resource
import signal
import sys

from ferrum.services.runner.launcher import kernel

_LIFELINE = 0


def main() -> None:
    job = marshal.load(sys.stdin.buffer)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        if job["namespaces"]:
            kernel.enter_namespaces(job["writable"])
        kernel.adopt_orphans()
        ending = _supervise(job)
    except OSError as error:
        ending = f"broken {error}"
    _kill_descendants()
    os.write(_LIFELINE, ending.encode())
    os._exit(0)


def probe() -> None:
    """Print Landlock's ABI version, and whether a job can have namespaces of its own."""
    try:
        kernel.enter_namespaces([])
        namespaces = 1
    except OSError:
        namespaces = 0
    print(kernel.landlock_abi() if kernel.can_filter_calls() else 0, namespaces)


def _supervise(job: "kernel.Description") -> str:
    failures, failure = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.write(failure, _become(job).encode())
        finally:
            os._exit(127)
    os.close(failure)
    _thread.start_new_thread(_kill_when_abandoned, (child,))
    # A successful exec closes the pipe with nothing written.
    if reason := os.read(failures, 4096):
        return reason.decode()
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    return f"exited {code}" if code >= 0 else f"signaled {-code}"


def _become(job: "kernel.Description") -> str:
    """Turn this process into the job's program. Returns only to say why it couldn't."""
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), _LIFELINE)
        os.chdir(job["folder"])
        kernel.confine(job)
        _limit(resource.RLIMIT_CORE, 0)
        _limit(resource.RLIMIT_FSIZE, job["file_bytes"])
        # A limit on address space would stop node and Java, which reserve far more than they use.
        _limit(resource.RLIMIT_DATA, job["memory_bytes"])
    except OSError as error:
        return f"broken {error}"
    # Python ignores these two, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(job["argv"][0], job["argv"], job["environment"])
    except OSError as error:
        return f"not_started {error.errno}"


def _limit(kind: int, value: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    if ceiling != resource.RLIM_INFINITY:
        value = min(value, ceiling)
    resource.setrlimit(kind, (value, value))


def _kill_when_abandoned(child: int) -> None:
    try:
        os.read(_LIFELINE, 1)
    finally:
        _kill(child)


def _kill_descendants() -> None:
    """A killed child's children become ours, so this goes on until there are none."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                children = _children()
                for child in children:
                    _kill(child)
                for child in children:
                    os.waitpid(child, 0)
    except ChildProcessError:
        return


def _children() -> list[int]:
    processes = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [process for process in processes if _parent(process) == os.getpid()]


def _parent(process: int) -> int | None:
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def _kill(process: int) -> None:
    try:
        os.kill(process, signal.SIGKILL)
    except ProcessLookupError:
        return
