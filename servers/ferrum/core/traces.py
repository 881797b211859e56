"""Spans for calls. Nothing is recorded, and OpenTelemetry isn't loaded, unless the user opts in."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

from google.protobuf.descriptor import MethodDescriptor

from ferrum.client import CallContext
from ferrum.core.settings import Settings

_record: Callable[[MethodDescriptor, CallContext], AbstractContextManager[CallContext]] | None = (
    None
)


def start_tracing(settings: Settings, environ: Mapping[str, str]) -> None:
    """Send this process's spans to the collector that the user named, if any."""
    global _record
    base = settings.otlp_endpoint or environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "")
    if base or environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from ferrum.core.otlp import Recorder

        _record = Recorder(base, environ).span


def span(method: MethodDescriptor, context: CallContext) -> AbstractContextManager[CallContext]:
    """Covers one call, and gives the context under which its nested calls are its children."""
    return _record(method, context) if _record else nullcontext(context)
