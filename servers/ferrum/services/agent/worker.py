"""The attempts at one task."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import FerrumError, LimitExceededError
from ferrum.services.agent.executors.protocol import Attempt, PausedError, Session
from ferrum.services.agent.pauses import Clock, Pauses
from ferrum.services.agent.recorder import verdict_call
from ferrum.services.agent.referee import Judgement, Referee
from ferrum.services.agent.scorecard import Scorecard
from ferrum.services.agent.store import Checkpoint
from ferrum.services.agent.verify.trees import Tree
from ferrum.services.agent.workplace import Work, Workplace

_GRACE_SECONDS = 10
_MAX_REPEATS = 3


@dataclass
class Worker:
    session: Session
    place: Workplace
    referee: Referee
    scorecard: Scorecard
    note: Callable[[ToolCall], None]
    """Adds to the episode."""
    clock: Clock
    pauses: Pauses
    max_attempts: int
    seconds: float
    """What is left of the task's time, as it begins."""
    checkpoint: Checkpoint
    save: Callable[[], Awaitable[None]]
    """Stores the checkpoint."""
    report: Callable[[str], None]
    remark: str = ""
    """What cut the last attempt short."""
    worked: float = 0
    """How much of `seconds` the attempts have taken. Pauses take none of it."""
    setbacks: dict[str, int] = field(default_factory=dict)
    """Each reason for which work wasn't accepted, and the first attempt that had it."""
    _seen: Counter[str] = field(default_factory=Counter)

    async def work(self) -> Judgement:
        """The best that the attempts came to. What they leave is stored however this ends."""
        last = best = await self._pick_up()
        while self._goes_on(last):
            try:
                last = await self._attempt(last)
            except LimitExceededError:
                # What was paid for may be enough.
                if not (last := await self.referee.judge(await self._keep())).refused:
                    self.checkpoint.attempts += 1
                    return last
                if best.refused:
                    raise
                break
            except BaseException:
                with suppress(FerrumError):
                    await self._keep()
                raise
            if best.refused or not last.refused:
                best = last
        if best is not last:  # what is stored is what a person reads before merging
            await self._store(best.tree)
        return best

    async def _pick_up(self) -> Judgement:
        checkpoint, referee = self.checkpoint, self.referee
        if checkpoint.patch:
            await self.place.restore(checkpoint.patch)
        if checkpoint.tests and not referee.tests:
            referee.tests = checkpoint.tests
            referee.red = await referee.try_tests(checkpoint.tests)
        return await referee.judge(None if checkpoint.attempts else Work(self.place.shown))

    def _goes_on(self, last: Judgement) -> bool:
        if not last.improvable or self.checkpoint.attempts >= self.max_attempts:
            return False
        if self.worked >= self.seconds:
            self.remark = self.remark or "its time ran out"
            return False
        # An agent that stands by doubtful work isn't asked a third time.
        if self._seen[last.tree.id] >= (_MAX_REPEATS if last.refused else 2):
            self.remark = self.remark or "the attempts keep coming to the same"
            return False
        return True

    async def _attempt(self, last: Judgement) -> Judgement:
        naps, worked = self.clock.naps, self.worked
        while True:
            try:
                with self._timed():
                    self.remark = await self._ask(last)
                break
            except PausedError as pause:
                self.worked -= pause.lost_seconds
                await self._keep()
                await self.pauses.wait(pause, self.report)
        self.pauses.passed()
        slept = self.clock.naps > naps
        if not slept:
            self.checkpoint.attempts += 1
        with self._timed():
            judgement = await self.referee.judge(await self._keep())
        self.note(verdict_call(judgement, self.checkpoint.patch))
        if judgement.improvable:
            self.setbacks.setdefault(judgement.reason, self.checkpoint.attempts)
        if not slept:
            self._seen[judgement.tree.id] += 1
            await self.scorecard.judged(judgement)
        else:
            self.worked = worked
            if not judgement.improvable:
                self.checkpoint.attempts += 1
        return judgement

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.worked += time.monotonic() - started

    async def _ask(self, last: Judgement) -> str:
        attempt = Attempt(
            number=self.checkpoint.attempts + 1,
            seconds=max(self.seconds - self.worked, 1),
            failures=last.failures,
            findings=self._feedback(last),
        )
        self.report("working")
        try:
            async with (
                self.scorecard.attempt(attempt.number),
                asyncio.timeout(attempt.seconds + _GRACE_SECONDS),
            ):
                return await self.session.attempt(attempt)
        except TimeoutError:
            return "its time ran out"

    def _feedback(self, last: Judgement) -> list[str]:
        if not self._seen and not self.checkpoint.patch:
            return []
        return [*(finding.message for finding in last.objections), *last.left_out]

    async def _keep(self) -> Work:
        work = await self.place.look()
        await self._store(work.tree)
        return work

    async def _store(self, tree: Tree) -> None:
        self.checkpoint.patch = await self.place.patch(tree)
        self.checkpoint.tests = self.referee.tests
        await self.save()
