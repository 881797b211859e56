"""A command in a sandbox that is ready for it: its inputs, its run, and what it leaves behind."""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.core.text import printable
from ferrum.services.runner.changes import Baseline, Change, find_changes, listed
from ferrum.services.runner.digests import result_digests
from ferrum.services.runner.endings import set_ending, set_limit_passed, why_no_script
from ferrum.services.runner.environment import job_environment
from ferrum.services.runner.limits import Limits
from ferrum.services.runner.output import Output, Tap
from ferrum.services.runner.process import launch
from ferrum.services.runner.sandboxes.base import Cell
from ferrum.services.runner.transfer import (
    parse_patterns,
    place_inputs,
    take_artifacts,
    without_inputs,
)
from ferrum.services.runner.view import View
from ferrum.services.runner.watchdog import Watchdog

DEFAULT_TIMEOUT_SECONDS = 120


@dataclass(kw_only=True)
class Execution:
    """It is the overseer of its own process."""

    request: pb.RunCommandRequest
    grant: pb.Grant | None
    view: View
    cell: Cell
    scratch: Path
    baseline: Baseline | None
    """Set if the changes are to be applied."""
    shown_as: Path
    """The path by which the caller knows the tree."""
    limits: Limits
    cancelled: threading.Event
    tap: Tap | None
    caller: Mapping[str, str]
    """The caller's environment."""
    variables: Mapping[str, str]
    """Those that the policy passes on, and the seed of Python's hashes."""
    before_start: Callable[[], None]
    """Work that must precede the command, and is done while its sandbox starts."""

    def __post_init__(self) -> None:
        wanted = self.request.timeout_seconds or DEFAULT_TIMEOUT_SECONDS
        self._timeout = min(wanted, self.limits.seconds)
        self._deadline = math.inf
        self._streams = {name: Output(self.limits.output) for name in ("stdout", "stderr")}
        folders = [self.scratch, self.cell.layer.folder]
        self._watchdog = Watchdog(self.limits, folders, self.cell.watched)

    def run(self, afterwards: ExitStack) -> tuple[pb.RunCommandResponse, pb.ResultDigests]:
        layer = self.cell.layer.folder
        inputs = place_inputs(self.request.inputs, layer, self.view)
        for name in inputs.intersection(self.grant.executable if self.grant else ()):
            (layer / name).chmod(0o755)
        ending = launch(self.cell, self, afterwards)
        result = self.output()
        if ending.stopped == "cancelled" and self._deadline == math.inf:
            result.stderr = ""  # the launcher's complaint that it got no job
        result.seconds = round(ending.seconds, 3)
        set_ending(result, ending, self.request.argv[0], self._timeout, self.limits)

        if result.status == pb.JOB_STATUS_NOT_STARTED:
            result.message = (
                why_no_script(self.view.workspace, self.request.argv[0]) or result.message
            )

        written, removed = self.cell.layer.collect()
        # A quick job can pass the limit between two looks of the watchdog.
        size = sum(found.st_size for path, found in written.items() if path not in inputs)
        if size > self.limits.disk and result.status == pb.JOB_STATUS_EXITED:
            set_limit_passed(result, "disk", self.limits)
        patterns = parse_patterns(self.request.artifacts)
        result.artifacts.extend(take_artifacts(patterns, layer, written, self.limits))
        changes = without_inputs(find_changes(self.view.workspace, layer, written, removed), inputs)
        digests = result_digests(
            list(self._streams.values()),
            changes if result.status != pb.JOB_STATUS_LIMIT_EXCEEDED else [],
            layer,
            trees=[str(self.cell.folder), str(self.shown_as)],
            reports={file.path for file in result.artifacts if self.request.reports_tests},
        )
        self._settle(changes, result)
        return result, digests

    def output(self) -> pb.RunCommandResponse:
        stdout, stderr = self._streams.values()
        return pb.RunCommandResponse(
            stdout=self._as_seen_outside(stdout.text()),
            stderr=self._as_seen_outside(stderr.text()),
            stdout_dropped=stdout.dropped,
            stderr_dropped=stderr.dropped,
            working_folder=printable(str(self.cell.folder)),
        )

    def job(self) -> dict[str, object] | None:
        self.before_start()
        if self.cancelled.is_set():
            return None
        self._deadline = time.monotonic() + self._timeout
        environment = job_environment(self.cell, self.view, self.caller)
        return self.cell.describe(
            argv=[self._as_seen_inside(word) for word in self.request.argv],
            environment={**environment, **self.variables, **self.request.environment},
            folder=self.cell.folder,
            limits=self.limits,
            stdin=self._stdin(),
        )

    def hear(self, stream: str, data: bytes) -> None:
        self._streams[stream].add(data)
        if self.tap:
            self.tap.put(stream, data.replace(bytes(self.cell.folder), bytes(self.shown_as)))

    def is_ready(self) -> bool:
        return not (self.tap and self.tap.full)

    def reason_to_stop(self, pid: int) -> str:
        if self.cancelled.is_set():
            return "cancelled"
        return "time" if time.monotonic() > self._deadline else self._watchdog.passed_limit(pid)

    def _stdin(self) -> str:
        if not self.grant:
            return os.devnull
        (self.scratch / "tools" / "stdin").write_bytes(self.grant.stdin)
        return str(self.cell.private / "tools" / "stdin")

    def _settle(self, changes: list[Change], result: pb.RunCommandResponse) -> None:
        exited = result.status == pb.JOB_STATUS_EXITED
        # What an agent had done when it was stopped has been paid for.
        stopped_agent = self.grant and result.rule != "max_disk"
        if self.baseline and (exited or stopped_agent):
            self.baseline.apply(changes, self.cell.layer.folder, self.cell.folder)
        shown, result.changes_omitted = listed(changes)
        result.changes.extend(shown)
        if (
            exited
            and not self.request.reports_tests
            and not all(change.applied for change in shown)
        ):
            result.message = (
                "some changes were refused; each says why"
                if self.baseline
                else "the changes were discarded; set apply_changes to keep them"
            )

    def _as_seen_inside(self, word: str) -> str:
        """An argument that is a path in the workspace, as the job must spell it."""
        workspace = os.fspath(self.shown_as)
        inside = word == workspace or word.startswith(workspace + "/")
        return os.fspath(self.cell.folder) + word.removeprefix(workspace) if inside else word

    def _as_seen_outside(self, output: str) -> str:
        if self.cell.folder == self.shown_as:
            return output
        path = rf"(?<![\w.-]){re.escape(printable(str(self.cell.folder)))}(?![\w.-])"
        return re.sub(path, lambda _: printable(str(self.shown_as)), output)
