"""A bounded queue in front of an engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrum.client import LimitExceededError

MAX_WAITING = 32


class Queue:
    """Callers take their turns in order of arrival. When too many wait, the next is refused."""

    def __init__(self, name: str, at_once: int) -> None:
        self._name = name
        self._room = at_once + MAX_WAITING
        self._turns = asyncio.Semaphore(at_once)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if not self._room:
            raise LimitExceededError(
                f"{MAX_WAITING} requests are waiting for {self._name} already; try again later",
                reason="rate",
            )
        self._room -= 1
        try:
            async with self._turns:
                yield
        finally:
            self._room += 1
