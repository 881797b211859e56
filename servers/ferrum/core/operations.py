"""Work that may outlast the patience of the call that started it."""

import asyncio
import secrets
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ferrum.client import CallContext
from ferrum.client.errors import LimitExceededError, NotFoundError

T = TypeVar("T")

MAX_RUNNING = 64
_KEPT_RESULTS = 64


@dataclass(frozen=True)
class _Operation(Generic[T]):
    task: asyncio.Task[T]
    owner: CallContext

    def visible_to(self, context: CallContext) -> bool:
        return context.principal == self.owner.principal and all(
            context.reaches(root) for root in self.owner.roots
        )


class Operations(Generic[T]):
    """Running work and its latest results, by id, in this process's memory."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._operations: dict[str, _Operation[T]] = {}

    @property
    def busy(self) -> bool:
        return any(not operation.task.done() for operation in self._operations.values())

    def new_id(self) -> str:
        return f"{self._noun}-{secrets.token_hex(6)}"

    def start(self, id: str, work: Coroutine[Any, Any, T], context: CallContext) -> None:
        """Begin `work`, which goes on until it ends or is cancelled."""
        ended = [id for id, operation in self._operations.items() if operation.task.done()]
        if len(self._operations) - len(ended) >= MAX_RUNNING:
            work.close()
            message = f"{MAX_RUNNING} {self._noun}s are running; wait for one"
            raise LimitExceededError(message, reason="rate")
        for old in ended[:-_KEPT_RESULTS]:
            del self._operations[old]
        task = asyncio.create_task(work, name=id)
        # A failure that nobody comes back for isn't worth asyncio's warning.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._operations[id] = _Operation(task, context)

    async def run(
        self, id: str, work: Coroutine[Any, Any, T], context: CallContext
    ) -> asyncio.Task[T]:
        """Start `work` and `wait` for it. A caller that leaves before it has the id cancels it."""
        self.start(id, work, context)
        try:
            return await self.wait(id, context)
        except asyncio.CancelledError:
            await self.cancel(id, context)
            raise

    async def wait(self, id: str, context: CallContext) -> asyncio.Task[T]:
        """The work's task, once it is done or the caller's patience has run out."""
        task = self._find(id, context)
        await asyncio.wait([task], timeout=context.patience)
        return task

    async def cancel(self, id: str, context: CallContext) -> asyncio.Task[T]:
        """Stop the work unless it has ended, and wait until it has cleaned up."""
        task = self._find(id, context)
        await _stop(task)
        return task

    async def aclose(self) -> None:
        await asyncio.gather(*(_stop(operation.task) for operation in self._operations.values()))

    def _find(self, id: str, context: CallContext) -> asyncio.Task[T]:
        operation = self._operations.get(id)
        if operation is None or not operation.visible_to(context):
            raise NotFoundError(
                f"there is no {self._noun} {id!r}; the process that ran them keeps "
                f"the last {_KEPT_RESULTS}"
            )
        return operation.task


async def _stop(task: asyncio.Task[T]) -> None:
    # A second cancellation would interrupt the clean-up that the first began.
    if not task.cancelling():
        task.cancel()
    await asyncio.wait([task])
