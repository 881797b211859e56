"""One job from its request to its result. Everything here blocks, so a job has its own thread."""

import errno
import os
import re
import signal
import threading
from dataclasses import asdict, dataclass
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext
from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.services.runner.changes import Baseline, find_changes, listed, printable
from ferrum.services.runner.environment import furnish, job_environment
from ferrum.services.runner.process import Ending, launch
from ferrum.services.runner.sandboxes.base import Cell
from ferrum.services.runner.sandboxes.choice import choose_sandbox
from ferrum.services.runner.scratch import scratch_folder, scratch_root
from ferrum.services.runner.transfer import (
    parse_patterns,
    place_inputs,
    take_artifacts,
    without_inputs,
)
from ferrum.services.runner.view import view_of

DEFAULT_TIMEOUT_SECONDS = 120
MEMORY_BYTES = 8 * 1024**3
FILE_BYTES = 2 * 1024**3


@dataclass(frozen=True)
class Job:
    id: str
    request: pb.RunCommandRequest
    workspace: Path
    context: CallContext
    data_folder: Path
    cancelled: threading.Event

    def run(self) -> pb.RunCommandResponse:
        if not self.request.argv[0]:
            raise InvalidArgumentError('argv must begin with a program, as in ["ls", "-l"]')
        if wrong := [name for name in self.request.environment if not name or "=" in name]:
            raise InvalidArgumentError(f"{wrong[0]!r} can't be the name of a variable")
        try:
            with scratch_folder() as scratch:
                return self._run(scratch)
        except OSError as error:
            raise PreconditionError(f"the job's files can't be set up or read: {error}") from error

    def _run(self, scratch: Path) -> pb.RunCommandResponse:
        request = self.request
        patterns = parse_patterns(request.artifacts)
        view = view_of(self.workspace, self.context, private=(self.data_folder, scratch_root()))
        sandbox = choose_sandbox(self.context, self.workspace)
        baseline = Baseline(view) if request.apply_changes else None
        furnish(scratch, view)
        cell = sandbox.prepare(view, scratch)
        layer = cell.layer.folder
        inputs = place_inputs(request.inputs, layer, view)

        result = self._execute(cell)
        result.isolation = sandbox.name
        result.isolation_gaps.extend(sandbox.gaps)

        written, removed = cell.layer.collect()
        result.artifacts.extend(take_artifacts(patterns, layer, written))
        changes = find_changes(self.workspace, layer, written, removed)
        changes = without_inputs(changes, inputs)
        if baseline and result.status == pb.JOB_STATUS_EXITED:
            baseline.apply(changes, layer, cell.folder)
        shown, result.changes_omitted = listed(changes)
        result.changes.extend(shown)
        if result.status == pb.JOB_STATUS_EXITED and not all(change.applied for change in shown):
            result.message = (
                "some changes were refused; each says why"
                if baseline
                else "the changes were discarded; set apply_changes to keep them"
            )
        return result

    def _execute(self, cell: Cell) -> pb.RunCommandResponse:
        timeout = self.request.timeout_seconds or DEFAULT_TIMEOUT_SECONDS
        workspace, seen_at = str(self.workspace), str(cell.folder)
        description = asdict(cell.confinement) | {
            "argv": [_as_seen_inside(word, workspace, seen_at) for word in self.request.argv],
            "environment": job_environment(cell, self.context.environment)
            | dict(self.request.environment),
            "folder": seen_at,
            "memory_bytes": MEMORY_BYTES,
            "file_bytes": FILE_BYTES,
        }
        ending = launch(cell.command, description, timeout, self.cancelled)
        result = pb.RunCommandResponse(
            job_id=self.id,
            stdout=_as_seen_outside(ending.stdout.text(), workspace, seen_at),
            stderr=_as_seen_outside(ending.stderr.text(), workspace, seen_at),
            stdout_dropped=ending.stdout.dropped,
            stderr_dropped=ending.stderr.dropped,
            seconds=round(ending.seconds, 3),
            working_folder=printable(seen_at),
        )
        self._set_status(result, ending, timeout)
        return result

    def _set_status(self, result: pb.RunCommandResponse, ending: Ending, timeout: float) -> None:
        word, _, detail = ending.report.text().partition(" ")
        if not word and ending.launcher_code < 0:
            word, detail = "signaled", str(-ending.launcher_code)
        if ending.stopped and self.cancelled.is_set():
            result.status, result.message = pb.JOB_STATUS_CANCELLED, "the job was cancelled"
        elif ending.stopped:
            result.status = pb.JOB_STATUS_TIMED_OUT
            result.message = f"the job was killed after {timeout:g} s; timeout_seconds sets that"
        elif word == "exited":
            result.status, result.exit_code = pb.JOB_STATUS_EXITED, int(detail)
        elif word == "signaled":
            names = {number.value: number.name for number in signal.Signals}
            result.status, result.signal = pb.JOB_STATUS_SIGNALED, names.get(int(detail), detail)
            result.message = (
                f"signal {result.signal} ({signal.strsignal(int(detail))}) ended the job"
            )
        elif word == "not_started":
            result.status = pb.JOB_STATUS_NOT_STARTED
            result.message = _why_not_started(self.request.argv[0], int(detail))
        else:
            reason = detail or result.stderr.strip()[-1000:]
            raise PreconditionError(f"the sandbox failed, so the job didn't run: {reason}")


def _as_seen_inside(word: str, workspace: str, seen_at: str) -> str:
    """An argument that is a path in the workspace, as the job must spell it."""
    inside = word == workspace or word.startswith(workspace + "/")
    return seen_at + word.removeprefix(workspace) if inside else word


def _as_seen_outside(output: str, workspace: str, seen_at: str) -> str:
    path = rf"(?<![\w.-]){re.escape(printable(seen_at))}(?![\w.-])"
    return re.sub(path, lambda _: printable(workspace), output)


def _why_not_started(program: str, number: int) -> str:
    reason = f"{program[:200]!r} can't be started: {os.strerror(number)}"
    if number != errno.ENOENT:
        return reason
    if " " in program:
        return f'{reason}. Give each word its own item of argv, or use ["sh", "-c", "..."]'
    return f"{reason}. A job sees the system's programs and the project's toolchain"
