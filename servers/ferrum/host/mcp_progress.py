"""Progress notifications for one MCP request."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from mcp.server.session import ServerSession

if TYPE_CHECKING:
    from ferrum.api.common.v1.progress_pb2 import Progress

HEARTBEAT_SECONDS = 2.0
_PAUSE_SECONDS = 0.1
# MCP wants every notification's figure to be greater than the last, even if only the words change.
_NUDGE = 1e-6


class Reporter:
    """Tells the client the latest news, or that there is none, until the block ends.

    The work never waits for the client, which skips reports that come too fast. A call that ends
    before the first heartbeat pays for one timer.
    """

    def __init__(self, session: ServerSession, *, expects_news: bool) -> None:
        """Without news to expect, the seconds waited stand for the progress."""
        self._session = session
        self._expects_news = expects_news
        self._latest: Progress | None = None
        self._news = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._wake)
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._sender:
            self._sender.cancel()

    def report(self, progress: "Progress") -> None:
        self._latest = progress
        self._wake()

    def _wake(self) -> None:
        self._timer.cancel()
        self._news.set()
        self._sender = self._sender or asyncio.create_task(self._send())

    async def _send(self) -> None:
        least = 0.0
        while True:
            self._news.clear()
            done, total, message = self._state()
            done = max(done, least)
            least = round(done + _NUDGE, 6)
            await self._session.report_progress(done, total and max(total, done), message)
            await asyncio.sleep(_PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS - _PAUSE_SECONDS):
                    await self._news.wait()

    def _state(self) -> tuple[float, float | None, str | None]:
        if latest := self._latest:
            return latest.done, latest.total or None, latest.message or None
        seconds = round(time.monotonic() - self._started)
        return 0 if self._expects_news else seconds, None, f"still working after {seconds} s"
