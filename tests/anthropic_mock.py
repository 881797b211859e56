"""A loopback stand-in for Anthropic's Messages API."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Request:
    api_key: str
    body: dict
    headers: dict


@dataclass(frozen=True)
class Failure:
    """A reply that is an HTTP error."""

    status: int
    type: str
    message: str


def events(text, stop_reason="end_turn", **usage):
    """The stream of a whole reply. A test may cut it short, or alter it."""
    usage = {"input_tokens": 10, "output_tokens": len(text.split()), **usage}
    message = {"id": "msg_mock", "type": "message", "role": "assistant", "model": "claude-mock"}
    halves = text[: len(text) // 2], text[len(text) // 2 :]
    return [
        {
            "type": "message_start",
            "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": half},
            }
            for half in halves
        ),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason, "stop_sequence": None},
            "usage": {"output_tokens": usage["output_tokens"]},
        },
        {"type": "message_stop"},
    ]


class AnthropicMock:
    """Streams `reply(request_body)`: text, a `Failure`, or events such as `events` gives.

    Each request has a thread of its own, so `reply` may block.
    """

    def __init__(self, reply):
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.reply = reply
        self._server.requests = self.requests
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
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        self.server.requests.append(Request(key, body, headers))
        if self.path == "/v1/messages":
            reply = self.server.reply(body)
        else:
            reply = Failure(404, "not_found_error", f"no route {self.path}")
        try:
            if isinstance(reply, Failure):
                self._fail(reply)
            else:
                self._stream(events(reply) if isinstance(reply, str) else reply)
        except ConnectionError:
            pass  # The client left.

    def _fail(self, failure):
        self.send_response(failure.status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        error = {"type": failure.type, "message": failure.message}
        self.wfile.write(json.dumps({"type": "error", "error": error}).encode())

    def _stream(self, stream):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in stream:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
