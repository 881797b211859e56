"""A sandbox that is kept for a machine: a job with a lasting home, no workspace and no deadline."""

import asyncio
import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, PermissionDeniedError, PreconditionError
from ferrum.client.context import AGENT
from ferrum.client.home import policy_file
from ferrum.core.clipping import Clipped
from ferrum.core.settings import STRONGER_SANDBOXES
from ferrum.services.runner import set_ups
from ferrum.services.runner.endings import set_ending
from ferrum.services.runner.environment import furnish, job_environment
from ferrum.services.runner.policy import Policy
from ferrum.services.runner.policy_file import load_policy
from ferrum.services.runner.process import launch
from ferrum.services.runner.sandboxes.base import Cell, Sandbox
from ferrum.services.runner.sandboxes.choice import choose_sandbox
from ferrum.services.runner.scratch import empty_tree, scratch_folder, scratch_root
from ferrum.services.runner.view import Site, View, view_of
from ferrum.services.runner.watchdog import Watchdog, job_processes

_NAP_SECONDS = 0.5
_LEISURE = 20
_GRACE_SECONDS = 5
_FREEZING_ROUNDS = 100


def require_machines_server(context: CallContext) -> None:
    if AGENT not in context.scopes:
        raise PermissionDeniedError("this is for Ferrum's machines server; use machine_create")


def admit(argv: Sequence[str], context: CallContext, data_folder: Path) -> int:
    """For how many seconds the policy lets the command run."""
    policy = _policy(context, data_folder)
    if denial := policy.denial(argv):
        raise PermissionDeniedError(denial.message, field="argv")
    return policy.limits.seconds


class Held:
    """It is the overseer of its own process, in a thread of its own."""

    def __init__(self, request: pb.HoldSandboxRequest, context: CallContext, data: Path) -> None:
        self._request, self._context, self._data = request, context, data.resolve()
        self._policy = _policy(context, data)
        memory = min(self._policy.limits.memory, request.memory_bytes or self._policy.limits.memory)
        self._limits = replace(self._policy.limits, memory=memory)
        self._said = Clipped(1000)
        self._started: Future[pb.HoldSandboxResponse] = Future()
        self._started.set_running_or_notify_cancel()
        self._released = threading.Event()
        self._frozen: list[psutil.Process] = []
        thread = ThreadPoolExecutor(1, "held")
        self._running = asyncio.wrap_future(thread.submit(self._run))
        thread.shutdown(wait=False)

    async def start(self) -> pb.HoldSandboxResponse:
        either: list[asyncio.Future[Any]] = [asyncio.wrap_future(self._started), self._running]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._started.done():
            raise PreconditionError(await self.ending())
        return self._started.result()

    async def ending(self) -> str:
        try:
            return await asyncio.shield(self._running)
        except OSError as error:
            raise PreconditionError(f"the sandbox's files can't be set up: {error}") from error

    async def release(self) -> None:
        """Returns once its processes are gone."""
        self._released.set()
        await asyncio.gather(asyncio.shield(self._running), return_exceptions=True)

    def signal(self, which: pb.SandboxSignal.ValueType) -> None:
        if which == pb.SANDBOX_SIGNAL_FREEZE:
            self._freeze()
            return
        _send(signal.SIGCONT, self._frozen)
        self._frozen = []
        if which == pb.SANDBOX_SIGNAL_TERMINATE:
            _send(signal.SIGTERM, self._awake())
            deadline = time.monotonic() + _GRACE_SECONDS
            while len(self._awake()) > 1 and time.monotonic() < deadline:
                time.sleep(0.05)

    def job(self) -> dict[str, object]:
        return self._description

    def hear(self, stream: str, data: bytes) -> None:
        self._said.add(data)

    def is_ready(self) -> bool:
        return True

    def reason_to_stop(self, pid: int) -> str:
        if not self._started.done():
            self._pid = pid
            self._started.set_result(self._isolation)
        if self._released.wait(_NAP_SECONDS):
            return "cancelled"
        return self._watchdog.passed_limit(pid)

    def _run(self) -> str:
        home = Path(self._request.home).resolve()
        with empty_tree() as tree, scratch_folder() as scratch, ExitStack() as afterwards:
            view, sandbox = self._view(tree, home), self._sandbox(tree)
            furnish(scratch, view, self._context.environment)
            # Nothing is written to the home from outside, where its links could lead anywhere.
            (scratch / "home").rename(scratch / "tools" / "skeleton")
            (scratch / "home").symlink_to(home)
            with sandbox.cell(view, self._limits, scratch) as cell:
                self._description = self._describe(cell, view, scratch, home)
                self._isolation = pb.HoldSandboxResponse(
                    isolation=sandbox.name, isolation_gaps=sandbox.gaps(view)
                )
                folders = [home, scratch, cell.layer.folder]
                self._watchdog = Watchdog(self._limits, folders, cell.watched, _LEISURE)
                ending = launch(cell, self, afterwards)
        result = pb.RunCommandResponse(stderr=self._said.text())
        set_ending(result, ending, self._request.argv[0], 0, self._limits)
        if result.rule == "max_memory" and self._limits != self._policy.limits:
            return "its processes took more memory than its size has"
        message = result.message.replace("the job", "it")
        return message or f"its first process exited with {result.exit_code}: {result.stderr}"

    def _view(self, tree: Path, home: Path) -> View:
        context, private = self._context, (self._data, scratch_root())
        site = Site.of(context.roots[0], context) if context.roots else Site(tree, tree, tree)
        view = set_ups.bare(view_of(tree, site, context, self._policy, private))
        own = [home, *map(Path, self._request.writable)]
        return replace(view, writable=(*view.writable, *own))

    def _sandbox(self, tree: Path) -> Sandbox:
        name = self._policy.sandbox_for(self._context.sandbox)
        if name in STRONGER_SANDBOXES:
            raise PreconditionError(
                f"the sandbox is set to {name}, in which a local machine can't be kept; "
                "it needs bubblewrap, Landlock or Seatbelt"
            )
        return choose_sandbox(replace(self._context, sandbox=name), tree)

    def _describe(self, cell: Cell, view: View, scratch: Path, home: Path) -> dict[str, object]:
        # Where it is mounted, every machine's home has one path, which a snapshot's scripts need.
        inside = home if cell.private == scratch else cell.private / "home"
        variables = job_environment(cell, view, self._context.environment)
        variables |= self._policy.passed_on(self._context.variables)
        variables |= {
            "HOME": str(inside),
            "FERRUM_SKELETON": str(cell.private / "tools" / "skeleton"),
        }
        return cell.describe(self._request.argv, variables, inside, self._limits)

    def _freeze(self) -> None:
        # A process may fork between being listed and being stopped.
        for _ in range(_FREEZING_ROUNDS):
            if not (awake := self._awake()):
                return
            _send(signal.SIGSTOP, awake)
            self._frozen += awake
            time.sleep(0.01)
        raise PreconditionError("some of its processes don't stop")

    def _awake(self) -> list[psutil.Process]:
        still = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
        awake = []
        for process in job_processes(self._pid):
            with suppress(psutil.Error):
                if process.status() not in still:
                    awake.append(process)
        return awake


def _policy(context: CallContext, data_folder: Path) -> Policy:
    checkout = Site.of(context.roots[0], context).checkout if context.roots else None
    return load_policy(policy_file(data_folder), checkout)


def _send(number: signal.Signals, processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
