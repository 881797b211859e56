"""A graph's runs as ATIF trajectories."""

import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langgraph.errors import GraphBubbleUp

from ferrum.adapters.sink import Sink

Json = dict[str, Any]


@dataclass
class _Run:
    id: UUID
    thread: str
    steps: list[Json] = field(default_factory=list)
    model: str = ""
    prompt: str | None = None

    def add(self, source: str, message: str, **fields: Any) -> Json:
        step = {"step_id": len(self.steps) + 1, "source": source, "message": message}
        step |= {"timestamp": datetime.now(UTC).isoformat(), **fields}
        self.steps.append(step)
        return step


@dataclass
class _Span:
    """A chain, a model call or a tool call that is under way."""

    run: _Run
    in_tool: bool
    began: float = field(default_factory=time.monotonic)
    step: Json = field(default_factory=dict)


class Capture(BaseCallbackHandler):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._spans: dict[UUID, _Span] = {}
        self._lock = threading.Lock()

    def on_chain_start(self, serialized: Json, inputs: Json, **event: Any) -> None:
        with self._lock:
            self._begin(event)

    def on_chain_end(self, outputs: Json, **event: Any) -> None:
        self._end(event)

    def on_chain_error(self, error: BaseException, **event: Any) -> None:
        self._end(event)

    def on_chat_model_start(
        self, serialized: Json, messages: list[list[BaseMessage]], **event: Any
    ) -> None:
        with self._lock:
            span = self._begin(event)
            run = span.run
            run.model = (event.get("metadata") or {}).get("ls_model_name") or run.model
            typed = [one.text for one in messages[0] if isinstance(one, HumanMessage)]
            # A tool's own use of a model is no word of the user's.
            if typed and typed[-1] != run.prompt and not span.in_tool:
                run.prompt = typed[-1]
                run.add("user", typed[-1])

    def on_llm_end(self, response: LLMResult, **event: Any) -> None:
        with self._lock:
            span = self._spans.get(event["run_id"])
            match response.generations:
                case [[ChatGeneration(message=AIMessage() as reply), *_], *_] if span:
                    span.run.add("agent", "" if span.in_tool else reply.text, metrics=_used(reply))
        self._end(event)

    def on_llm_error(self, error: BaseException, **event: Any) -> None:
        self._end(event)

    def on_tool_start(self, serialized: Json, input_str: str, **event: Any) -> None:
        call = {
            "tool_call_id": str(event["run_id"]),
            "function_name": event.get("name") or serialized.get("name", ""),
            "arguments": event.get("inputs") or ({} if input_str == "{}" else {"input": input_str}),
        }
        with self._lock:
            span = self._begin(event)
            span.in_tool = True
            span.step = span.run.add("agent", "", tool_calls=[call])

    def on_tool_end(self, output: Any, **event: Any) -> None:
        if isinstance(output, ToolMessage):
            self._answer(event, output.text, failed=output.status == "error")
        else:
            self._answer(event, str(output), failed=False)

    def on_tool_error(self, error: BaseException, **event: Any) -> None:
        if not isinstance(error, GraphBubbleUp):
            self._answer(event, f"{type(error).__name__}: {error}", failed=True)
            return
        # No failure, but a hand-over, or a wait for a person after which the tool is called anew.
        if span := self._spans.get(event["run_id"]):
            del span.step["tool_calls"]
        self._end(event)

    def _answer(self, event: Json, content: str, *, failed: bool) -> None:
        if span := self._spans.get(event["run_id"]):
            result = {"source_call_id": str(event["run_id"]), "content": content}
            span.step["observation"] = {"results": [result | {"extra": {"is_error": failed}}]}
            span.step["tool_calls"][0]["extra"] = {"seconds": time.monotonic() - span.began}
        self._end(event)

    def _begin(self, event: Json) -> _Span:
        if parent := self._spans.get(event.get("parent_run_id") or event["run_id"]):
            span = _Span(parent.run, parent.in_tool)
        else:
            thread = (event.get("metadata") or {}).get("thread_id", event["run_id"])
            span = _Span(_Run(event["run_id"], str(thread)), in_tool=False)
        self._spans[event["run_id"]] = span
        return span

    def _end(self, event: Json) -> None:
        with self._lock:
            span = self._spans.pop(event["run_id"], None)
            if span is None or span.run.id != event["run_id"]:
                return
            run = span.run
            self._spans = {id: one for id, one in self._spans.items() if one.run is not run}
        if run.steps:
            trajectory = {
                "schema_version": "ATIF-v1.8",
                "session_id": run.thread,
                "trajectory_id": str(run.id),
                "agent": {"name": "langgraph", "version": "unknown", "model_name": run.model},
                "steps": run.steps,
            }
            self._sink.send([trajectory])


def _used(reply: AIMessage) -> Json:
    if not (used := reply.usage_metadata):
        return {}
    return {
        "prompt_tokens": used["input_tokens"],
        "cached_tokens": used.get("input_token_details", {}).get("cache_read", 0),
        "completion_tokens": used["output_tokens"],
    }
