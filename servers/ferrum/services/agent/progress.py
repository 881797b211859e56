"""The live state of a run, for whoever watches it."""

import asyncio
from collections.abc import AsyncGenerator

from ferrum.api.agent.v1 import agent_pb2 as pb


class Progress:
    def __init__(self, run: pb.Run) -> None:
        self.run = run
        self._changed = asyncio.Event()

    def report(self, activity: str) -> None:
        """Say what is being done, and show watchers every change since the last report."""
        self.run.activity = activity
        self._changed.set()
        self._changed = asyncio.Event()

    def snapshot(self) -> pb.Run:
        return pb.Run.FromString(self.run.SerializeToString())

    async def watch(self) -> AsyncGenerator[pb.Run, None]:
        while True:
            changed, state = self._changed, self.snapshot()
            yield state
            if state.status != pb.RUN_STATUS_RUNNING:
                return
            await changed.wait()


def conclude(run: pb.Run, status: pb.RunStatus.ValueType, error: str = "") -> None:
    """End a run. A task that has no outcome yet won't get one."""
    run.status, run.error, run.activity = status, error, ""
    for task in run.tasks:
        if task.status in (pb.TASK_STATUS_PENDING, pb.TASK_STATUS_RUNNING):
            task.status, task.reason = pb.TASK_STATUS_BLOCKED, "the run ended first"
        task.activity = ""
