"""Spans, as a collector on loopback receives them."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from tests.serving import ferrum_serve
from tests.support import FERRUM, run_cli

TRACE, PARENT = "0123456789abcdef" * 2, "fedcba9876543210"


def spans_of(request):
    return [span for r in request.resource_spans for scope in r.scope_spans for span in scope.spans]


def rpc(span):
    return span.name.rpartition("/")[2]


@contextmanager
def http_collector():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if (self.path, self.headers["x-team"]) == ("/v1/traces", "a b"):
                spans.extend(spans_of(otlp.ExportTraceServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}/"}
        try:
            yield endpoint | {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b"}, spans
        finally:
            server.shutdown()


@pytest.mark.long
async def test_one_trace_follows_an_mcp_call_through_services_and_processes(environ, workspace):
    meta = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
    question = {"model": "stand-in", "messages": [{"role": "user", "content": "private"}]}
    with http_collector() as (variables, spans):
        environ |= variables | {"ANTHROPIC_API_KEY": "sk-secret"}
        words = ["mcp", "coding", "inference"]
        command = StdioServerParameters(command=FERRUM, args=words, env=environ, cwd=workspace)
        async with Client(command) as client:
            assert not (await client.call_tool("generate", question, meta=meta)).is_error
            await client.call_tool("read_file", {"path": "private.txt"})
        run_cli("daemon", "stop", environ=environ)

    traced = {span.span_id.hex(): span for span in spans if span.trace_id.hex() == TRACE}
    parents = {PARENT: "the caller"} | {id: rpc(span) for id, span in traced.items()}
    edges = {(parents[span.parent_span_id.hex()], rpc(span)) for span in traced.values()}
    assert {("the caller", "Generate"), ("Generate", "RecordUsage")} <= edges
    (failed,) = [span for span in spans if rpc(span) == "ReadFile" and not span.parent_span_id]
    assert (failed.status.code, "NOT_FOUND" in str(failed)) == (
        failed.status.STATUS_CODE_ERROR,
        True,
    )
    assert not {"private", "private.txt", "sk-secret"} & set(str(spans).replace('"', " ").split())


def test_over_grpc_a_span_has_the_trace_id_of_the_log(environ):
    spans = []

    class Collector(otlp_grpc.TraceServiceServicer):
        def Export(self, request, context):  # noqa: N802
            spans.extend(spans_of(request))
            return otlp.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    port = collector.add_insecure_port("127.0.0.1:0")
    collector.start()
    environ["FERRUM_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
    environ["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    with ferrum_serve(environ) as server:
        httpx2.post(f"{server.url}/tools/list_roots", headers=server.headers)
        (entry,) = [entry for entry in server.log() if entry["svc"] == "coding"]
    collector.stop(None).wait()
    (span,) = [span for span in spans if rpc(span) == "ListRoots"]
    assert span.trace_id.hex() == entry["trace"]


def test_without_an_endpoint_nothing_of_opentelemetry_is_loaded(environ):
    command = [sys.executable, "-X", "importtime", FERRUM, "call", "list_roots"]
    imports = subprocess.run(command, env=environ, capture_output=True, text=True).stderr
    assert ("ferrum.core.traces" in imports, "opentelemetry" in imports) == (True, False)
