"""Spans over OTLP. They name the method, the caller and the outcome, and hold no argument."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from google.protobuf.descriptor import MethodDescriptor
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.util.re import parse_env_headers

from ferrum.client import CallContext, InvalidArgumentError
from ferrum.client.version import version
from ferrum.core.failures import status_of

# The last spans are sent as the process ends, which a collector that is down delays this long.
_EXPORT_SECONDS = 2


class Recorder:
    def __init__(self, endpoint: str, environ: Mapping[str, str]) -> None:
        self._ids = _Ids()
        name = environ.get("OTEL_SERVICE_NAME") or "ferrum"
        provider = TracerProvider(
            resource=Resource.create({"service.name": name, "service.version": version()}),
            id_generator=self._ids,
        )
        exporter = _exporter(endpoint, environ)
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=1000))
        self.tracer = provider.get_tracer("ferrum")

    @contextmanager
    def span(self, method: MethodDescriptor, context: CallContext) -> Iterator[CallContext]:
        self._ids.next_trace = int(context.trace_id, 16)
        name = f"{method.containing_service.full_name}/{method.name}"
        attributes = {"rpc.method": name, "ferrum.principal": context.principal}
        if context.run_id:
            attributes["ferrum.run_id"] = context.run_id
        span = self.tracer.start_span(name, _parent(context), trace.SpanKind.SERVER, attributes)
        self._ids.next_trace, failure = 0, None
        try:
            yield replace(context, span_id=trace.format_span_id(span.get_span_context().span_id))
        except BaseException as error:
            failure = error
            span.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            span.set_attribute("rpc.response.status_code", status_of(failure))
            span.end()


class _Ids(RandomIdGenerator):
    """Gives a root span the trace id that its call has already, and that the logs show."""

    next_trace = 0

    def generate_trace_id(self) -> int:
        return self.next_trace or super().generate_trace_id()


def _parent(context: CallContext) -> Context:
    if not context.span_id:
        return Context()
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    caller = trace.SpanContext(int(context.trace_id, 16), int(context.span_id, 16), True, sampled)
    return trace.set_span_in_context(trace.NonRecordingSpan(caller), Context())


def _exporter(base: str, environ: Mapping[str, str]) -> SpanExporter:
    def setting(name: str) -> str:
        general = environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
        return environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or general

    whole = environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    headers = dict(parse_env_headers(setting("HEADERS"), liberal=True))
    if setting("PROTOCOL") == "grpc":
        import ferrum.client.grpc_channel  # noqa: F401  # sets what gRPC reads as it loads

        # isort: split
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as by_grpc

        return by_grpc.OTLPSpanExporter(whole or base, headers=headers, timeout=_EXPORT_SECONDS)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as by_http

    url = whole or f"{base.rstrip('/')}/v1/traces"
    if not url.lower().startswith(("http://", "https://")):
        raise InvalidArgumentError("the OTLP endpoint must be a URL such as http://localhost:4318")
    return by_http.OTLPSpanExporter(url, headers=headers, timeout=_EXPORT_SECONDS)
