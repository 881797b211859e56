"""One job: request, policy, snapshot, sandbox, record. It blocks, so a job has its own thread."""

import os
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, FerrumError, InvalidArgumentError, PreconditionError
from ferrum.client.home import policy_file, private_folder
from ferrum.core.settings import STRONGER_SANDBOXES
from ferrum.core.text import printable
from ferrum.services.runner import granting, replay, set_ups
from ferrum.services.runner.changes import Baseline
from ferrum.services.runner.environment import furnish
from ferrum.services.runner.execution import Execution
from ferrum.services.runner.fingerprint import fingerprint, toolchain_of
from ferrum.services.runner.output import Tap
from ferrum.services.runner.policy import Policy
from ferrum.services.runner.policy_file import load_policy
from ferrum.services.runner.sandboxes.base import Sandbox
from ferrum.services.runner.sandboxes.choice import SandboxSettings, choose_sandbox
from ferrum.services.runner.scratch import empty_tree, scratch_folder, scratch_root
from ferrum.services.runner.snapshots import Snapshots
from ferrum.services.runner.transfer import parse_patterns
from ferrum.services.runner.view import Site, View, view_of

_REPLAYABLE = (
    pb.JOB_STATUS_EXITED,
    pb.JOB_STATUS_SIGNALED,
    pb.JOB_STATUS_TIMED_OUT,
    pb.JOB_STATUS_LIMIT_EXCEEDED,
    pb.JOB_STATUS_NOT_STARTED,
)


@dataclass(kw_only=True)
class Job:
    id: str
    request: pb.RunCommandRequest
    site: Site
    context: CallContext
    data_folder: Path
    snapshots: Snapshots
    original: pb.JobRecord | None = None
    """The job that this one is a replay of."""
    grant: pb.Grant | None = field(default=None, repr=False)
    tap: Tap | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    _execution: Execution | None = None

    def __post_init__(self) -> None:
        """Raises InvalidArgumentError for a wrong request or a wrong policy."""
        _check(self.request)
        self.policy: Policy = load_policy(policy_file(self.data_folder), self.site.checkout)
        self._set_ups = set_ups.SetUps(self.data_folder, self.site.checkout)
        self._used = [self._set_ups.find(name) for name in self.request.set_ups]
        self.record = pb.JobRecord(
            job_id=self.id,
            principal=self.context.principal,
            run_id=self.context.run_id,
            checkout=printable(str(self.site.checkout)),
            request=self.request,
            result=pb.RunCommandResponse(job_id=self.id, status=pb.JOB_STATUS_RUNNING),
            replay_of=self.original.job_id if self.original else "",
            site=pb.Site(**{name: os.fsencode(path) for name, path in vars(self.site).items()}),
        )
        if submitted_in := self.context.stands_for:
            self.record.site.stands_for = os.fsencode(submitted_in)
            self.record.checkout = printable(str(submitted_in))
        self.record.started_at.GetCurrentTime()
        if self.grant:
            self.policy = granting.widened(self.policy, self.grant)
            granting.make_discreet(self.record, self.grant)

    def run(self, afterwards: ExitStack) -> pb.JobRecord:
        """The record of the ended job. `record` itself stays as it was at the start.

        Tidying up that the caller needn't wait for is left to `afterwards`.
        """
        record = pb.JobRecord()
        record.CopyFrom(self.record)
        if denial := self.policy.denial(self.request.argv):
            record.result.status, record.result.rule = pb.JOB_STATUS_DENIED, denial.rule
            record.result.message = denial.message
        elif self.request.keep_as and self._set_ups.has(self.request.keep_as):
            record.result.status, record.result.exit_code = pb.JOB_STATUS_EXITED, 0
            record.result.message = "this set-up is kept already"
        else:
            try:
                self._run(record, afterwards)
            except OSError as error:
                raise PreconditionError(
                    f"the job's files can't be set up or read: {error}"
                ) from error
        if self.grant:
            granting.make_discreet(record, self.grant)
        elif self.request.keep_as:
            record.not_replayable = "it was a set-up step"
        elif record.result.status not in _REPLAYABLE:
            record.not_replayable = "it didn't run to its end"
        return record

    def so_far(self) -> pb.RunCommandResponse:
        """The result of a job that is still running. For any thread."""
        shown = None if self.grant else self._execution
        result = shown.output() if shown else pb.RunCommandResponse()
        result.job_id, result.status = self.id, pb.JOB_STATUS_RUNNING
        return result

    def _run(self, record: pb.JobRecord, afterwards: ExitStack) -> None:
        # A data folder that appeared while the job ran wouldn't be hidden from it.
        private_folder(self.data_folder)
        variables = self.policy.passed_on(self.context.variables)
        # It differs from job to job, but a replay's sets must come out in the job's order.
        seed = zlib.crc32((self.original or record).job_id.encode())
        with self._view(record) as view:
            for folder in self._used:
                view = set_ups.furnished(view, folder, self.context)
            kept = {set_ups.VARIABLE: os.pathsep.join(map(str, self._used))} if self._used else {}
            scratch = afterwards.enter_context(scratch_folder())
            sandbox = self._sandbox(view.workspace)
            baseline = Baseline(view) if self.request.apply_changes else None
            furnish(scratch, view, self.context.environment)
            if self.grant:
                view = granting.opened(view, self.grant, scratch)
            with sandbox.cell(view, self.policy.limits, scratch) as cell:
                self._execution = Execution(
                    request=self.request,
                    grant=self.grant,
                    view=view,
                    cell=cell,
                    scratch=scratch,
                    baseline=baseline,
                    shown_as=self.site.workspace,
                    limits=self.policy.limits,
                    cancelled=self.cancelled,
                    tap=self.tap,
                    caller=self.context.environment,
                    variables={"PYTHONHASHSEED": str(seed), **variables, **kept},
                    before_start=lambda: self._record_inputs(record, view, sandbox, variables),
                )
                result, digests = self._execution.run(afterwards)
                if self.request.keep_as and result.HasField("exit_code") and not result.exit_code:
                    self._set_ups.keep(self.request.keep_as, cell.layer.folder)
                    result.message = ""
        result.job_id, result.isolation = self.id, sandbox.name
        result.isolation_gaps.extend(sandbox.gaps(view))
        asked = {*self.policy.readable, *self.policy.writable}
        if result.exit_code and (unmet := asked - {*view.readable, *view.writable}):
            gone = f"the policy's {min(unmet)} is missing, or in the workspace or the data folder"
            result.message = printable(f"{result.message}; {gone}".lstrip("; "))
        record.result.CopyFrom(result)
        record.digests.CopyFrom(digests)

    def _record_inputs(
        self, record: pb.JobRecord, view: View, sandbox: Sandbox, variables: Iterable[str]
    ) -> None:
        record.toolchain.update(toolchain_of(view, sandbox.name, variables))
        record.toolchain_fingerprint = fingerprint(record.toolchain)
        if self.grant:
            return
        try:
            record.input_digest = (
                self.original.input_digest
                if self.original
                else self.snapshots.take(view.workspace, view.leaves_out, self.cancelled).digest
            )
        except (FerrumError, OSError) as error:
            record.not_replayable = printable(f"it has no snapshot: {error}")

    @contextmanager
    def _view(self, record: pb.JobRecord) -> Iterator[View]:
        """Of the workspace, or of the snapshot that is to be replayed."""
        private = (self.data_folder.resolve(), scratch_root())
        if self.request.keep_as:
            with empty_tree() as tree:
                yield set_ups.bare(view_of(tree, self.site, self.context, self.policy, private))
            return
        if self.original is None:
            yield view_of(self.site.workspace, self.site, self.context, self.policy, private)
            return
        with empty_tree() as tree:
            left_out = replay.restore(self.original, self.snapshots, tree)
            view = view_of(tree, self.site, self.context, self.policy, private)
            record.notes.extend(replay.lend(left_out, self.site, view))
            yield view

    def _sandbox(self, workspace: Path) -> Sandbox:
        name = self.request.isolation.lower() or self.policy.sandbox_for(self.context.sandbox)
        settings = SandboxSettings(image=self.policy.image, kernel=self.policy.kernel)
        return choose_sandbox(replace(self.context, sandbox=name), workspace, settings)


def _check(request: pb.RunCommandRequest) -> None:
    if not request.argv[0]:
        raise InvalidArgumentError(
            '`argv` must begin with a program, as in ["ls", "-l"]', field="argv"
        )
    if wrong := [name for name in request.environment if not name or "=" in name]:
        raise InvalidArgumentError(
            f"{wrong[0]!r} in `environment` is no variable's name; use one without `=`",
            field="environment",
        )
    if request.isolation.lower() not in ("", *STRONGER_SANDBOXES):
        raise InvalidArgumentError(
            f"`isolation` must be one of {', '.join(STRONGER_SANDBOXES)}; "
            "only the user can choose another sandbox, by FERRUM_SANDBOX",
            field="isolation",
        )
    if request.keep_as and request.apply_changes:
        raise InvalidArgumentError(
            "a set-up step has no changes to apply; leave out `apply_changes`",
            field="apply_changes",
        )
    parse_patterns(request.artifacts)
