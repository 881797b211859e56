"""The OpenAI Agents SDK: what its traces and spans export, one to a line."""

from datetime import UTC, datetime

from ferrum.services.learning.traces.commands import stated_exit_code
from ferrum.services.learning.traces.fields import Json, count, moment, objects, part, string, words
from ferrum.services.learning.traces.model import Call, Trace, Usage
from ferrum.services.learning.traces.reader import LineReader, Step
from ferrum.services.learning.traces.texts import Redactor

_NEVER = datetime.max.replace(tzinfo=UTC)


class SpanReader(LineReader):
    format = agent = "openai-agents"

    def __init__(self, redactor: Redactor, source: str) -> None:
        super().__init__(redactor, source)
        self._of_turns = Usage()
        """Repeats the usage of the model's own spans, which not every model has."""

    @staticmethod
    def recognizes(row: Json) -> bool:
        return row.get("object") in ("trace", "trace.span")

    @staticmethod
    def session_of(row: Json) -> str:
        return string(row.get("id" if row.get("object") == "trace" else "trace_id"))

    def add(self, row: Json) -> bool:
        self.trace.session_id = self.trace.session_id or self.session_of(row)
        data, error = part(row, "span_data"), part(row, "error")
        started, ended = moment(row.get("started_at")), moment(row.get("ended_at"))
        match data:
            case {"type": "generation" | "response"}:
                self._generation(data, started)
            case {"type": "function"}:
                call = self.call(None, string(data.get("name")), data.get("input"), started)
                cause = string(part(error, "data").get("error")) or string(error.get("message"))
                output = words(data.get("output")) or cause
                code = stated_exit_code(output) if call.command else None
                self.answer(None, output, failed=bool(error), exit_code=code, at=ended)
            case {"type": "custom", "data": {"sdk_span_type": "turn"}}:
                self._of_turns += _usage(part(data, "data", "usage"))
            case _:
                return row.get("object") == "trace"
        self.note(ended)
        return True

    def _generation(self, data: Json, at: datetime | None) -> None:
        self.note(at)
        self.trace.model = string(data.get("model")) or self.trace.model
        self.trace.usage += _usage(part(data, "usage"))
        # The input is the whole conversation, of which only the end is new.
        match data.get("input"):
            case str(text):
                self.prompt(text, at)
            case [*_, {"role": "user", "content": content}]:
                self.prompt(words(content), at)
        self.say("\n".join(words(one.get("content")) for one in objects(data.get("output"))), at)

    def steps(self) -> list[Step]:
        """Spans are written as they end. A prompt during a call is for an agent that is a tool."""
        steps = sorted(super().steps(), key=lambda step: step.at or _NEVER)
        kept, busy_until = [], 0.0
        for step in steps:
            began = step.at.timestamp() if step.at else 0
            if isinstance(step.content, Call):
                busy_until = max(busy_until, began + step.content.seconds)
            elif 0 < began < busy_until:
                continue
            kept.append(step)
        return kept

    def finish(self) -> Trace | None:
        if self.trace.usage == Usage():
            self.trace.usage = self._of_turns
        return super().finish()


def _usage(used: Json) -> Usage:
    cached = part(used, "input_tokens_details").get(
        "cached_tokens", used.get("cached_input_tokens")
    )
    return Usage(count(used.get("input_tokens")), count(cached), count(used.get("output_tokens")))
