"""The Agent Trajectory Interchange Format, read and written. What it lacks goes in `extra`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple
from datetime import datetime
from decimal import Decimal

from ferrum.services.learning.traces.commands import stated_exit_code
from ferrum.services.learning.traces.fields import (
    Json,
    amount,
    count,
    dollars,
    integer,
    moment,
    objects,
    part,
    string,
    texts,
    words,
)
from ferrum.services.learning.traces.model import Call, Trace, Usage
from ferrum.services.learning.traces.reader import DocumentReader
from ferrum.services.learning.traces.texts import Redactor

SUBAGENTS = "subagent_trajectories"

_VERSION = "ATIF-v1.8"
_TOKENS = ("prompt_tokens", "cached_tokens", "completion_tokens")
_ID = re.compile(r"[\w.:-]{1,200}", re.ASCII)


class AtifReader(DocumentReader):
    format = "atif"
    lists = ("steps", SUBAGENTS)

    def __init__(self, redactor: Redactor, source: str) -> None:
        super().__init__(redactor, source)
        self._trajectory_id = ""
        self._first_step = ""
        self._exported: Json = {}

    def identity(self) -> tuple[object, ...]:
        """A continuation has its session's id, and some writers make ids of file names."""
        session = self.trace.session_id
        if self._first_step:
            return (session, self._trajectory_id, self._first_step, self.trace.task)
        return (session or self.source, self._trajectory_id, self.opening)

    def add_item(self, key: str, item: Json) -> bool:
        if item.get("is_copied_context") is True:
            return False
        at = moment(item.get("timestamp"))
        self._first_step = self._first_step or (at.isoformat() if at else "")
        self.note(at)
        match item.get("source"):
            case "user":
                self.prompt(words(item.get("message")), at)
            case "agent":
                self._act(item, at)
            case _:
                return False
        return True

    def _act(self, step: Json, at: datetime | None) -> None:
        trace, metrics = self.trace, part(step, "metrics")
        self.say(words(step.get("message")), at)
        trace.model = string(step.get("model_name")) or trace.model
        trace.usage += Usage(*(count(metrics.get(key)) for key in _TOKENS))
        if (cost := dollars(metrics.get("cost_usd"))) is not None:
            trace.cost = (trace.cost or Decimal()) + cost
        calls = objects(step.get("tool_calls"))
        for given in calls:
            id, extra = string(given.get("tool_call_id")), part(given, "extra")
            call = self.call(id, string(given.get("function_name")), given.get("arguments"))
            call.seconds = amount(extra.get("seconds"))
            if edited := texts(extra.get("edited")):
                self.set_edited(call, edited)
        only = string(calls[0].get("tool_call_id")) if len(calls) == 1 else None
        for result in objects(part(step, "observation").get("results")):
            source, extra = string(result.get("source_call_id")) or only, part(result, "extra")
            output, code = words(result.get("content")), integer(extra.get("exit_code"))
            answered = self.called(source)
            if "exit_code" not in extra and answered and answered.command:
                code = stated_exit_code(output)
            self.answer(source, output, failed=extra.get("is_error") is True, exit_code=code)

    def add_rest(self, root: Json) -> bool:
        trace, agent, totals = self.trace, part(root, "agent"), part(root, "final_metrics")
        own = self._exported = part(root, "extra", "ferrum")
        trace.agent = string(agent.get("name"))
        trace.model = string(agent.get("model_name")) or trace.model
        trace.real_folder = string(part(agent, "extra").get("cwd"))
        trace.session_id = string(root.get("session_id"))
        self._trajectory_id = string(root.get("trajectory_id"))
        summed = astuple(trace.usage)
        stated = (count(totals.get(f"total_{key}")) for key in _TOKENS)
        trace.usage = Usage(*(total or sum_ for total, sum_ in zip(stated, summed, strict=True)))
        if (cost := dollars(totals.get("total_cost_usd"))) is not None:
            trace.cost = cost
        trace.omitted_calls += min(count(own.get("omitted_calls")), 10**8)
        trace.domain, trace.seconds = string(own.get("domain")), amount(own.get("seconds"))
        trace.subagent |= own.get("subagent") is True
        return string(root.get("schema_version")).startswith("ATIF-")

    def finish(self) -> Trace | None:
        """An exported episode keeps its id, but no file is believed about its outcome."""
        trace = super().finish()
        if trace and self._exported and _ID.fullmatch(self._trajectory_id):
            trace.id = self.redactor.text(self._trajectory_id, 190)
            trace.revision = min(count(self._exported.get("revision")), 2**32 - 1)
        return trace


def to_atif(trace: Trace) -> Json:
    """The trace as a trajectory of ATIF v1.8, with a step for each prompt and each call."""
    steps = [{"step_id": number} | step for number, step in enumerate(_steps(trace), 1)]
    if trace.started_at:
        steps[0]["timestamp"] = trace.started_at.isoformat()
    totals: Json = {f"total_{k}": n for k, n in zip(_TOKENS, astuple(trace.usage), strict=True)}
    if trace.cost is not None:
        totals["total_cost_usd"] = float(trace.cost)
    own = ("revision", "outcome", "test_result", "omitted_calls", "subagent", "domain", "seconds")
    return _stated(
        schema_version=_VERSION,
        session_id=trace.session_id,
        trajectory_id=trace.id,
        agent=_stated(
            name=trace.agent or "unknown",
            version="unknown",
            model_name=trace.model,
            extra=_stated(cwd=trace.folder),
        ),
        extra={"ferrum": {name: getattr(trace, name) for name in own}},
        final_metrics=totals | {"total_steps": len(steps)},
        steps=steps,
    )


def _steps(trace: Trace) -> Iterator[Json]:
    prompts = defaultdict(list)
    for prompt in trace.prompts:
        prompts[min(prompt.after_calls, len(trace.calls))].append(prompt.text)
    yield {"source": "user", "message": trace.task}
    for number, call in enumerate([*trace.calls, None]):
        yield from ({"source": "user", "message": text} for text in prompts[number])
        if call:
            yield _step(f"call-{number + 1}", call)
    if trace.answer:
        yield {"source": "agent", "message": trace.answer}


def _step(id: str, call: Call) -> Json:
    made = {"tool_call_id": id, "function_name": call.name, "arguments": call.arguments}
    made |= _stated(extra=_stated(edited=call.edited, seconds=call.seconds))
    step: Json = {"source": "agent", "message": call.remark, "tool_calls": [made]}
    if not call.unanswered:
        extra = {"is_error": call.failed, "exit_code": call.exit_code}
        result = {"source_call_id": id, "content": call.result, "extra": extra}
        step["observation"] = {"results": [result]}
    return step


def _stated(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
