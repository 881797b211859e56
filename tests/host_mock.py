"""What the loopback stand-ins for hosted models share."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = object()
"""In a stream: send nothing more, and set the mock's `left` once the client has gone."""


@dataclass(frozen=True)
class Request:
    api_key: str
    body: dict
    headers: dict
    path: str


@dataclass(frozen=True)
class Failure:
    """A reply that is an HTTP error."""

    status: int
    type: str
    message: str
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def in_turn(*replies):
    """A `reply` that gives these one after another, and the last from then on."""
    remaining = list(replies)
    return lambda body: remaining.pop(0) if len(remaining) > 1 else remaining[0]


class HostMock:
    """Answers with `reply(request_body)`: text, a `Failure`, a JSON object or a stream of events.

    Each request has a thread of its own, so `reply` may block. Bytes in a stream go as they are.
    """

    def __init__(self, reply):
        self.reply = reply
        self.requests = []
        self.left = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.02,))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server.mock
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        mock.requests.append(Request(key, body, headers, self.path))
        if self.path in mock.paths:
            reply = mock.reply(body)
        else:
            reply = Failure(404, "not_found_error", f"no route {self.path}")
        with suppress(ConnectionError):  # The client left.
            if isinstance(reply, Failure):
                error = {"type": "error", "error": {"type": reply.type, "message": reply.message}}
                self._send_json(reply.status, error, reply.headers)
            elif isinstance(reply, dict):
                self._send_json(200, reply, {})
            else:
                self._stream(mock, mock.stream_of(reply) if isinstance(reply, str) else reply)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, status, body, headers):
        self._begin(status, {"content-type": "application/json", **headers})
        self.wfile.write(json.dumps(body).encode())

    def _stream(self, mock, stream):
        self._begin(200, {"content-type": "text/event-stream"})
        for event in stream:
            if event is HANG:
                self.connection.settimeout(60)
                with suppress(ConnectionError):
                    self.connection.recv(1)
                mock.left.set()
                return
            self.wfile.write(event if isinstance(event, bytes) else mock.frame(event).encode())

    def log_message(self, *_):
        pass
