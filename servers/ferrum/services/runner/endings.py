"""How a job ended, in a result's words."""

import errno
import os
import signal
from contextlib import suppress
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import PreconditionError
from ferrum.services.runner.limits import Limits, readable_size
from ferrum.services.runner.process import Ending


def set_ending(
    result: pb.RunCommandResponse, ending: Ending, program: str, timeout: float, limits: Limits
) -> None:
    """Raises PreconditionError if it was the sandbox that failed."""
    word, _, detail = ending.report.decode(errors="replace").partition(" ")
    if not word and ending.launcher_code < 0:
        word, detail = "signaled", str(-ending.launcher_code)
    if ending.stopped == "cancelled":
        result.status, result.message = pb.JOB_STATUS_CANCELLED, "the job was cancelled"
    elif ending.stopped == "time":
        result.status = pb.JOB_STATUS_TIMED_OUT
        result.rule = "max_seconds" if timeout >= limits.seconds else ""
        setting = "the policy's max_seconds" if result.rule else "timeout_seconds"
        result.message = f"the job was killed after {timeout:g} s; {setting} sets that"
    elif ending.stopped:
        set_limit_passed(result, ending.stopped, limits)
    elif word == "exited":
        result.status, result.exit_code = pb.JOB_STATUS_EXITED, int(detail)
    elif word == "signaled":
        names = {number.value: number.name for number in signal.Signals}
        result.status, result.signal = pb.JOB_STATUS_SIGNALED, names.get(int(detail), detail)
        result.message = f"signal {result.signal} ({signal.strsignal(int(detail))}) ended the job"
        if result.signal == "SIGXFSZ":
            set_limit_passed(result, "file_size", limits)
    elif word == "not_started":
        result.status = pb.JOB_STATUS_NOT_STARTED
        result.message = _why_not_started(program, int(detail))
    else:
        reason = detail or result.stderr.strip()[-1000:]
        raise PreconditionError(f"the sandbox failed, so the job didn't run: {reason}")


def set_limit_passed(result: pb.RunCommandResponse, limit: str, limits: Limits) -> None:
    result.status = pb.JOB_STATUS_LIMIT_EXCEEDED
    result.ClearField("exit_code")
    if limit == "reserve":
        result.rule, result.message = "max_disk", "the job was killed as its disk was nearly full"
        return
    ceiling = getattr(limits, limit)
    shown = f"{ceiling:,}" if limit == "processes" else readable_size(ceiling)
    result.rule = f"max_{limit}"
    result.message = f"the job passed the policy's {result.rule} of {shown}"


def why_no_script(workspace: Path, program: str) -> str:
    """The system says "no such file" also of a script whose interpreter is what it can't find."""
    script = Path(os.path.realpath(workspace / program))
    if "/" not in program or not script.is_relative_to(workspace) or not os.path.isfile(script):
        return ""
    with suppress(OSError), script.open("rb") as opened:
        line = opened.readline(200).removesuffix(b"\n").decode(errors="replace")
        if line.startswith("#!") and os.access(script, os.X_OK):
            remedy = "save it with LF line ends" if line.endswith("\r") else "that isn't there"
            return f"{program[:200]!r} can't be started: it asks for {line[2:]!r}; {remedy}"
    return ""


def _why_not_started(program: str, number: int) -> str:
    reason = f"{program[:200]!r} can't be started: {os.strerror(number)}"
    if number != errno.ENOENT:
        return reason
    if " " in program:
        return f'{reason}. Give each word its own item of `argv`, or use ["sh", "-c", "..."]'
    return (
        f"{reason}. A job sees the system's programs and the project's toolchain; "
        "the user can show it more with `ferrum allow --read PATH`"
    )
