"""Spans for calls. Nothing is recorded, and OpenTelemetry isn't loaded, unless the user opts in."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from google.protobuf.descriptor import MethodDescriptor

from ferrum.client import CallContext
from ferrum.core.settings import Settings

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from ferrum.core.otlp import Recorder

_recorder: "Recorder | None" = None


def start_tracing(settings: Settings, environ: Mapping[str, str]) -> None:
    """Send this process's spans to the collector that the user named, if any."""
    global _recorder
    base = settings.otlp_endpoint or environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "")
    if base or environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from ferrum.core.otlp import Recorder

        _recorder = Recorder(base, environ)


def span(method: MethodDescriptor, context: CallContext) -> AbstractContextManager[CallContext]:
    """Covers one call, and gives the context under which its nested calls are its children."""
    return _recorder.span(method, context) if _recorder else nullcontext(context)


def tracer() -> "Tracer | None":
    """For spans of other things than calls."""
    return _recorder.tracer if _recorder else None
