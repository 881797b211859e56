"""What every server with queues does alike: open them on first use, and see its work through."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ferrum.client import UnavailableError
from ferrum.core.nodes import Shift
from ferrum.core.service import ask_to_resume
from ferrum.core.settings import Settings
from ferrum.engines.durable import Due, Lane

if TYPE_CHECKING:
    from ferrum.engines.durable.queues import Durable

SECONDS_BETWEEN_READS = 1
"""This process learns of another's changes only by reading the database."""


class Launcher:
    """One server's queues. DBOS isn't loaded until they are needed."""

    def __init__(
        self,
        settings: Settings,
        server: str,
        lanes: Callable[[int], Mapping[str, Lane]],
        unfinished: Callable[[], Awaitable[Sequence[Due]]],
    ) -> None:
        """`lanes` is given a worker's `--at-once`, or else 0."""
        self._settings, self._server = settings, server
        self._lanes, self._unfinished = lanes, unfinished
        self._waking = asyncio.Lock()
        self._closed = False
        self.shift: Shift | None = None
        self.durable: Durable | None = None
        """None until the first `wake` has ended, and after `aclose`."""

    async def wake(self, shift: Shift | None = None) -> "Durable":
        """With a shift, the process takes other processes' work too from now on."""
        async with self._waking:
            if self._closed:
                raise UnavailableError("the daemon is ending; try again")
            self.shift = shift or self.shift
            if self.durable is None:
                from ferrum.engines.durable.queues import Durable

                ask_to_resume(self._settings, self._server)
                lanes = self._lanes(self.shift.at_once if self.shift else 0)
                self.durable = await Durable.launch(
                    self._settings, self.shift, lanes, self._unfinished
                )
            self.durable.take_role(self.shift)
            return self.durable

    async def aclose(self) -> None:
        self._closed = True
        durable, self.durable = self.durable, None
        if durable:
            await durable.aclose()


async def see_through(work: asyncio.Task[Any], is_wanted: Callable[[], Awaitable[bool]]) -> None:
    """Wait for `work`. It is cancelled if this is, or once the database says it isn't wanted."""
    try:
        while True:
            await asyncio.wait([work], timeout=SECONDS_BETWEEN_READS)
            with suppress(UnavailableError):
                if work.done() or not await is_wanted():
                    return
    finally:
        if work.cancel():
            await asyncio.wait([work])
