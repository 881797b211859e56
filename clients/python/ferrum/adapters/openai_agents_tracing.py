"""The Agents SDK's traces, as the lines that they export."""

import json
from contextlib import suppress
from typing import Any

from agents.tracing import ResponseSpanData, Span, Trace, TracingProcessor

from ferrum.adapters.sink import Sink


class Capture(TracingProcessor):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._rows: dict[str, list[dict[str, Any]]] = {}

    def on_trace_start(self, trace: Trace) -> None:
        pass

    def on_trace_end(self, trace: Trace) -> None:
        if rows := self._rows.pop(trace.trace_id, None):
            self._sink.send(rows)

    def on_span_start(self, span: Span[Any]) -> None:
        pass

    def on_span_end(self, span: Span[Any]) -> None:
        if (row := span.export()) is None:
            return
        data = dict(row["span_data"])
        # The export of a Responses API call leaves out what was said.
        if isinstance(held := span.span_data, ResponseSpanData):
            data["input"] = held.input
            if held.response:
                data["model"] = held.response.model
                data["output"] = [{"content": held.response.output_text}]
        # As JSON in a string, long arguments couldn't be shortened one by one.
        elif data.get("type") == "function":
            with suppress(TypeError, ValueError):
                data["input"] = json.loads(data["input"])
        # Each call's input repeats the whole conversation.
        if data.get("type") != "function" and isinstance(data.get("input"), list):
            data["input"] = data["input"][-1:]
        self._rows.setdefault(span.trace_id, []).append(row | {"span_data": data})

    def shutdown(self) -> None:
        """Store what there is of traces that never ended."""
        while self._rows:
            self._sink.send(self._rows.popitem()[1])

    def force_flush(self) -> None:
        pass
