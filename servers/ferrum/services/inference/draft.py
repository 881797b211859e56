"""Turns a local model's output, token by token, into pieces of text and then a reply."""

from collections.abc import Iterator

from ferrum.services.inference.actions import Action
from ferrum.services.inference.engine import Event, Prompt, Reply, StopReason, Usage


class Draft:
    """A reply so far. Text that may be the start of a stop string is held back."""

    def __init__(self, prompt: Prompt, tier: str, usage: Usage) -> None:
        self.usage = usage
        self._prompt = prompt
        self._tier = tier
        self._action = Action(prompt) if prompt.tools else None
        self._longest_stop = max(map(len, prompt.stop), default=0)
        self._text = ""
        self._given = 0
        self._stop_reason: StopReason | None = None

    @property
    def ended(self) -> bool:
        return self._stop_reason is not None

    def add(self, output: str, usage: Usage, stop_reason: StopReason | None = None) -> None:
        """Take the next of the output. What comes after the end is ignored."""
        if self.ended:
            return
        start = max(0, len(self._text) - self._longest_stop)
        self._text += self._action.feed(output) if self._action else output
        self.usage, self._stop_reason = usage, stop_reason
        if found := [at for stop in self._prompt.stop if (at := self._text.find(stop, start)) >= 0]:
            self._text, self._stop_reason = self._text[: min(found)], StopReason.STOP_SEQUENCE

    def news(self) -> Iterator[Event]:
        """The usage, the text that has become certain, and the reply if it has ended."""
        yield self.usage
        if self._prompt.streamed and (piece := self._text[self._given : self._certain()]):
            self._given += len(piece)
            yield piece
        if self._stop_reason:
            whole = self._stop_reason is StopReason.END_TURN
            calls = self._action.calls() if self._action and whole else ()
            yield Reply(
                text=self._text,
                tier=self._tier,
                stop_reason=StopReason.TOOL_USE if calls else self._stop_reason,
                usage=self.usage,
                tool_calls=calls,
            )

    def _certain(self) -> int:
        end = len(self._text)
        if not self.ended:
            for start in range(max(self._given, end - self._longest_stop), end):
                if any(stop.startswith(self._text[start:]) for stop in self._prompt.stop):
                    return start
        return end
