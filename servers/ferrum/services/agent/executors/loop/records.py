"""The files in which a person can see all that happened, with no result pruned."""

import json
from dataclasses import asdict
from pathlib import Path

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.services.agent.executors.loop.state import State
from ferrum.services.agent.executors.loop.summaries import Summary
from ferrum.services.agent.executors.loop.turns import Turn
from ferrum.services.agent.texts import fenced

_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_COLUMNS = ("attempt", "step", "prompt_bytes", "max_tokens", *_TOKENS, "cost")


class Records:
    """But for the state, they are only added to, so a resumed run loses none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def turn(self, heading: str, turn: Turn) -> None:
        parts = [f"## {heading}", turn.said.strip()]
        for exchange in turn.exchanges:
            parts += [fenced(exchange.action), "Error:" if exchange.failed else "Result:"]
            parts.append(fenced(exchange.result))
        if turn.notice:
            parts += ["Ferrum:", fenced(turn.notice)]
        self._add("transcript.md", *parts)

    def summary(self, heading: str, summary: Summary) -> None:
        self._add("summaries.md", f"## {heading}", f"({summary.source})", fenced(summary.text))

    def prompt(
        self, attempt: int, step: int, size: int, max_tokens: int, reply: pb.GenerateResponse
    ) -> None:
        tokens = (getattr(reply.usage, kind) for kind in _TOKENS)
        with self._path("prompts.tsv").open("a", encoding="utf-8") as file:
            if not file.tell():
                print(*_COLUMNS, sep="\t", file=file)
            print(attempt, step, size, max_tokens, *tokens, reply.cost, sep="\t", file=file)

    def state(self, state: State) -> None:
        text = json.dumps(asdict(state), indent=2, ensure_ascii=False)
        self._path("state.json").write_text(f"{text}\n", encoding="utf-8")

    def _add(self, name: str, *paragraphs: str) -> None:
        with self._path(name).open("a", encoding="utf-8") as file:
            file.writelines(f"{paragraph}\n\n" for paragraph in paragraphs if paragraph)

    def _path(self, name: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / name
