"""The bounded prompt: the task, the state, summaries of older turns, and the recent turns."""

from dataclasses import dataclass

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.services.agent.executors.loop.records import Records
from ferrum.services.agent.executors.loop.state import State
from ferrum.services.agent.executors.loop.summaries import Summarizer
from ferrum.services.agent.executors.loop.turns import Turn, size, size_of

_LEAST_ROOM = 8000
_MAX_RESULT_BYTES = 32_000
_DROPPED = "Earlier turns were dropped to save room. This is where the work stood then."
_SUMMARIES = "Summaries of dropped turns, which may be inexact:"


@dataclass(frozen=True)
class _Kept:
    turn: Turn
    messages: list[pb.Message]
    size: int


class Window:
    """Between compactions it only grows at its end, so each prompt is cached for the next.

    Its room is what the bound leaves beside the tools and the task, which is never cut. A
    compaction gives an eighth of it to the state, an eighth to summaries and a quarter to turns.
    """

    def __init__(
        self, bound: int, overhead: int, state: State, summarizer: Summarizer, records: Records
    ) -> None:
        self._bound, self._overhead = bound, overhead
        self._state, self._summarizer, self._records = state, summarizer, records
        self._instructions = ""
        self._opening = ""
        self._summaries: list[str] = []
        self._kept: list[_Kept] = []
        self._dropped = 0

    @property
    def messages(self) -> list[pb.Message]:
        opening = pb.Message(role=pb.ROLE_USER, content=self._opening)
        return [opening, *(message for kept in self._kept for message in kept.messages)]

    @property
    def size(self) -> int:
        return self._overhead + size(self._opening) + sum(kept.size for kept in self._kept)

    def instruct(self, heading: str, instructions: str) -> None:
        """Begin an attempt. From the next compaction on, its instructions open the prompt."""
        self._instructions = instructions
        if self._opening:
            self.add(heading, Turn(notice=instructions))
        else:
            self._opening = instructions
            self._records.turn(heading, Turn(notice=instructions))

    def add(self, heading: str, turn: Turn) -> None:
        messages = turn.messages(min(self._room // 4, _MAX_RESULT_BYTES))
        self._kept.append(_Kept(turn, messages, size_of(messages)))
        self._records.turn(f"Turn {self._dropped + len(self._kept)}: {heading}", turn)
        self._records.state(self._state)

    async def fit(self) -> None:
        if self.size > self._fixed + self._room:
            await self._compact()

    async def shrink(self) -> bool:
        """Lower the bound for good, and say whether the prompt has become smaller."""
        before = self.size
        self._bound = self._fixed + (before - self._fixed) * 3 // 4
        await self.fit()
        return self.size < before

    @property
    def _fixed(self) -> int:
        return self._overhead + size(self._instructions)

    @property
    def _room(self) -> int:
        return max(self._bound - self._fixed, _LEAST_ROOM)

    async def _compact(self) -> None:
        if count := len(self._kept) - self._staying():
            turns = [kept.turn for kept in self._kept[:count]]
            summary = await self._summarizer.summarize(turns, self._room // 20)
            heading = f"Turns {self._dropped + 1} to {self._dropped + count}"
            self._summaries.append(f"{heading}:\n{summary.text}")
            self._records.summary(heading, summary)
            self._kept, self._dropped = self._kept[count:], self._dropped + count
        self._opening = self._fresh_opening(self._room // 8)
        self._records.turn("Compacted: the prompt now begins", Turn(notice=self._opening))

    def _staying(self) -> int:
        """The newest turn stays if it can at all, since the model hasn't seen its results yet."""
        sizes = [kept.size for kept in self._kept]
        if sizes and sizes[-1] > self._room * 2 // 3:
            return 0
        return _last_that_fit(sizes, self._room // 4) or len(sizes[-1:])

    def _fresh_opening(self, share: int) -> str:
        count = _last_that_fit([size(summary) + 2 for summary in self._summaries], share)
        summaries = [_SUMMARIES, *self._summaries[-count:]] if count else []
        parts = [self._instructions.rstrip(), _DROPPED, self._state.text(share), *summaries]
        return "\n\n".join(filter(None, parts))


def _last_that_fit(sizes: list[int], room: int) -> int:
    for count, one in enumerate(reversed(sizes)):
        if (room := room - one) < 0:
            return count
    return len(sizes)
