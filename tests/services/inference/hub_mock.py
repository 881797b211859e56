"""A loopback stand-in for the Hugging Face hub, with one model."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "ferrum-tests/tiny"
_COMMIT = "c0" * 20


class HubMock:
    def __init__(self, files):
        self.files = files
        self.downloads = []
        self.claimed_sizes = {}
        self.refusals = {}
        """HTTP statuses, by the name of a file, or "" for questions about the model."""
        self.cut_off = None
        """A file of which only half is sent."""
        self.flowing = threading.Event()
        """While it is clear, weights stall halfway."""
        self.flowing.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()

    def close(self):
        self.flowing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, self.path.partition("?")[0]
        name = path.partition("/resolve/")[2].partition("/")[2]
        if f"/{MODEL}/" not in f"{path}/":
            self._begin(401, {"X-Error-Code": "RepoNotFound"})
        elif name in hub.refusals:
            self._begin(hub.refusals[name], {})
        elif name:
            with contextlib.suppress(ConnectionError):
                self._send_file(hub, name)
        elif path.endswith(MODEL):
            self._begin(200, {})
            self.wfile.write(json.dumps({"id": MODEL, "sha": _COMMIT}).encode())
        else:
            sizes = {name: len(data) for name, data in hub.files.items()} | hub.claimed_sizes
            tree = [{"type": "file", "path": n, "size": s, "oid": n} for n, s in sizes.items()]
            self._begin(200, {})
            self.wfile.write(json.dumps(tree).encode())

    def do_HEAD(self):
        self.do_GET()

    def _send_file(self, hub, name):
        data = hub.files[name]
        headers = {"ETag": hashlib.sha256(data).hexdigest(), "X-Repo-Commit": _COMMIT}
        if self.command == "HEAD" or name != hub.cut_off:
            headers["Content-Length"] = len(data)
        self._begin(200, headers)
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2])
            hub.downloads.append(name)
            if name.endswith(".safetensors"):
                hub.flowing.wait()
            if name != hub.cut_off:
                self.wfile.write(data[len(data) // 2 :])

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
