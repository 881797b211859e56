"""Indexing and answering as operations, whose progress a stream reports."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.client import CallContext
from ferrum.core.operations import Operations

Result = pb.Report | pb.Answer
Response = TypeVar(
    "Response",
    pb.AddSourceResponse,
    pb.SyncSourcesResponse,
    pb.AskQuestionResponse,
    pb.WaitOperationResponse,
)

_REPORT_SECONDS = 0.2


class Work(Operations[Result]):
    def __init__(self) -> None:
        super().__init__("operation")
        self._progress: dict[str, Progress] = {}

    async def begin(
        self,
        work: Callable[[Progress], Coroutine[Any, Any, Result]],
        response: type[Response],
        context: CallContext,
    ) -> AsyncGenerator[Response, None]:
        """Start and `follow` the work. A caller that leaves before its last message cancels it."""
        id, progress = self.new_id(), Progress()
        self.start(id, work(progress), context)
        self._progress[id] = progress
        self._find(id, context).add_done_callback(lambda _: self._progress.pop(id))
        try:
            async with aclosing(self.follow(id, response, context)) as states:
                async for state in states:
                    yield state
        except (asyncio.CancelledError, GeneratorExit):
            await self.cancel(id, context)
            raise

    async def follow(
        self, id: str, response: type[Response], context: CallContext
    ) -> AsyncGenerator[Response, None]:
        """The work's states, until it ends or the caller's patience has run out."""
        until = time.monotonic() + (math.inf if context.patience is None else context.patience)
        while True:
            pause = max(0, min(_REPORT_SECONDS, until - time.monotonic()))
            task = await self.wait(id, replace(context, patience=pause))
            state = response(id=id, status=_status_of(task))
            if state.status == pb.STATUS_RUNNING:
                state.progress.CopyFrom(self._progress[id])
            elif state.status == pb.STATUS_DONE:
                result = task.result()
                field = "report" if isinstance(result, pb.Report) else "answer"
                getattr(state, field).CopyFrom(result)
            last = task.done() or time.monotonic() >= until
            yield state
            if last:
                return


def _status_of(task: asyncio.Task[Result]) -> "pb.Status.ValueType":
    if not task.done():
        return pb.STATUS_RUNNING
    return pb.STATUS_CANCELLED if task.cancelled() else pb.STATUS_DONE
