"""Start one job and see it to its end.

Standard input is a socket. The job's description arrives on it, and one line goes back: `exited
CODE`, `signaled NUMBER`, `not_started ERRNO` or `broken REASON`. When Ferrum closes its end, or
dies, the job is killed.
"""

import _thread
import errno
import marshal
import resource
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    import signal

    from ferrum.services.runner.launcher.description import Description
else:
    import _signal as signal
    import posix as os

if sys.platform == "linux":
    from ferrum.services.runner.launcher import kernel as system
else:
    from ferrum.services.runner.launcher import darwin as system

_LIFELINE = 0


def main() -> None:
    # Unbuffered, or an order to stop that came with the description would be lost.
    job = marshal.load(open(_LIFELINE, "rb", buffering=0, closefd=False))  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        if sys.platform == "linux" and job["namespaces"]:
            system.enter_namespaces(job["writable"], job["network"])
        adopt_orphans()
        ending = _supervise(job)
    except OSError as error:
        ending = f"broken {error}"
    os.write(_LIFELINE, ending.encode(errors="replace"))
    os._exit(0)


def adopt_orphans() -> None:
    if sys.platform == "linux":
        system.adopt_orphans()


def kill_descendants(leader: int) -> None:
    """Kill all that this process started: on macOS, only the process group of its child."""
    if sys.platform != "linux":
        _kill(-leader)
        return
    # A killed child's children become ours, so this goes on until there are none.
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


def _supervise(job: "Description") -> str:
    failures, failure = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.write(failure, _become(job).encode(errors="replace"))
        finally:
            os._exit(127)
    os.close(failure)
    try:
        _thread.start_new_thread(_kill_when_abandoned, (child,))
        # A successful exec closes the pipe with nothing written.
        if reason := os.read(failures, 4096):
            return reason.decode(errors="replace")
        while (ended := os.wait())[0] != child:
            pass
    finally:
        kill_descendants(child)
    code = os.waitstatus_to_exitcode(ended[1])
    return f"exited {code}" if code >= 0 else f"signaled {-code}"


def _become(job: "Description") -> str:
    """Turn this process into the job's program. Returns only to say why it couldn't."""
    try:
        os.setsid()
        os.dup2(os.open(job["stdin"], os.O_RDONLY), _LIFELINE)
        os.chdir(job["folder"])
        if job["confined"]:
            system.confine(job)
        _limit(resource.RLIMIT_CORE, 0)
        _limit(resource.RLIMIT_FSIZE, job["file_bytes"])
        # A limit on address space would stop node and Java, which reserve far more than they use.
        # macOS refuses any limit below what is mapped already, which is hundreds of GiB.
        if sys.platform == "linux":
            _limit(resource.RLIMIT_DATA, job["memory_bytes"])
        if job["tasks"]:
            _limit(resource.RLIMIT_NPROC, job["tasks"])
    except OSError as error:
        return f"broken {error}"
    # Python ignores these two, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return f"not_started {_execute(job['argv'], job['environment'])}"


def _execute(argv: list[str], environment: dict[str, str]) -> "int | None":
    """`os.execvpe`, without the modules that it imports. Returns the number of the error."""
    found = [f"{folder or '.'}/{argv[0]}" for folder in environment["PATH"].split(":")]
    reason: int | None = errno.ENOENT
    for program in argv[:1] if "/" in argv[0] else found:
        try:
            os.execve(program, argv, environment)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            reason = error.errno
    return reason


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


def _children() -> list[int]:
    processes = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [process for process in processes if _parent(process) == os.getpid()]


def _parent(process: int) -> "int | None":
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def _kill(process: int) -> None:
    try:
        os.kill(process, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return
