"""Summaries of turns that leave the prompt."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import FerrumError
from ferrum.services.agent.executors.loop.turns import Turn, pruned
from ferrum.services.agent.executors.model import Model
from ferrum.services.agent.executors.protocol import Assignment
from ferrum.services.agent.texts import in_one_line

MAX_SECONDS = 180

_MAX_TOKENS = 200
_SHORTEST_LINE = 90
_SYSTEM = "You write short, exact summaries."
_REQUEST = (
    "Above is the log of a programmer's work. In at most five sentences, say what was tried, "
    "what was found out and what failed. Name the files. Add nothing that the log doesn't say."
)


@dataclass(frozen=True)
class Summary:
    text: str
    source: str
    """The model that wrote it, or why none did."""


class Summarizer:
    def __init__(self, assignment: Assignment, charge: pb.Charge) -> None:
        # These calls are no part of the work, so the episode doesn't note them.
        self._inference = assignment.ferrum.using(assignment.ferrum.context).inference
        self._report = assignment.report
        self._charge = charge
        self._too_slow = ""

    async def summarize(self, turns: Sequence[Turn], room: int) -> Summary:
        """In `room` bytes. If no model writes it, it is a list of what was done."""
        if not (problem := self._too_slow):
            try:
                async with asyncio.timeout(MAX_SECONDS):
                    model = await self._ready_model()
                    text = await self._ask(model, turns) if model else ""
                if model and text:
                    return Summary(pruned(text, room), f"written by {model.name}")
                problem = f"{model.name} wrote nothing" if model else "no model for it is ready"
            except TimeoutError:
                problem = self._too_slow = f"the model took more than {MAX_SECONDS} seconds"
            except FerrumError as error:
                problem = str(error)
        return Summary(_log(turns, room), f"mechanical, since {problem}")

    async def _ready_model(self) -> Model | None:
        """The route's first that needs no download. Finding it needs no network."""
        listed = await self._inference.list_models()
        ready = {_plain(model.name) for model in listed.models}
        route = next(route for route in listed.routes if route.purpose == pb.PURPOSE_SUMMARY)
        for name in route.models:
            if _plain(name) in ready:
                description = await self._inference.describe_model(model=name)
                if description.ready:
                    return Model(description)
        return None

    async def _ask(self, model: Model, turns: Sequence[Turn]) -> str:
        self._report(f"summarizing earlier steps with {model.name}")
        prompt = f"{_log(turns, model.room)}\n\n{_REQUEST}"
        reply = await self._inference.generate(
            model=model.name,
            purpose=pb.PURPOSE_SUMMARY,
            charge=self._charge,
            system=_SYSTEM,
            messages=[pb.Message(role=pb.ROLE_USER, content=prompt)],
            max_tokens=_MAX_TOKENS,
        )
        text = reply.text.strip()
        return f"{text}…" if text and reply.stop_reason == pb.STOP_REASON_MAX_TOKENS else text


def _plain(name: str) -> str:
    return name.lower().removeprefix("anthropic/")


def _log(turns: Sequence[Turn], room: int) -> str:
    """A line for each thing said and done, as long as `room` allows."""
    entries = [entry for turn in turns for entry in _entries(turn)]
    width = max(room // max(len(entries), 1), _SHORTEST_LINE)
    lines = (
        " -> ".join(in_one_line(p, width // len(entry) - 6) for p in entry) for entry in entries
    )
    return pruned("\n".join(lines), room)


def _entries(turn: Turn) -> Iterator[tuple[str, ...]]:
    if turn.said.strip():
        yield (f"Said: {turn.said}",)
    for exchange in turn.exchanges:
        yield exchange.action, f"error: {exchange.result}" if exchange.failed else exchange.result
    if turn.notice:
        yield (f"Was told: {turn.notice}",)
