"""A loopback stand-in for the Hugging Face hub, with `MODEL` and any others given."""

import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import close_session, constants, hf_api

MODEL = "ferrum-tests/tiny"
_COMMIT = "c0" * 20
_WEIGHTS = (".safetensors", ".gguf")


@dataclass
class Repository:
    files: dict
    info: dict = field(default_factory=dict)


class HubMock:
    def __init__(self, files):
        self.files = files
        self.repositories = {MODEL: Repository(files)}
        self.downloads = []
        self.starts = []
        """For each of the downloads, the byte at which it began."""
        self.takes_ranges = True
        self.lists_trees = True
        self.claimed_sizes = {}
        self.refusals = {}
        """HTTP statuses, by the name of a file, or "" for questions about the model."""
        self.cut_off = None
        """A file of which only the first half is sent."""
        self.drops_midway = False
        """Whether each file that is asked for from its start breaks off halfway."""
        self.damaged = None
        """A file whose last byte is sent wrong."""
        self.flowing = threading.Event()
        """While it is clear, weights stall halfway."""
        self.flowing.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()

    @contextlib.contextmanager
    def for_this_process(self, home, monkeypatch):
        """huggingface_hub has read its variables already, so setting them reaches only children."""
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, self.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hf_api.api, "endpoint", self.url)
        close_session()
        try:
            yield
        finally:
            close_session()

    def close(self):
        self.flowing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, self.path.partition("?")[0]
        id, rest = re.fullmatch(r"(?:/api/models)?/([^/]*/?[^/]*)(.*)", path).groups()
        name = rest.partition("/resolve/")[2].partition("/")[2]
        if not (repository := hub.repositories.get(id)):
            self._begin(401, {"X-Error-Code": "RepoNotFound"})
        elif name in hub.refusals:
            self._begin(hub.refusals[name], {})
        elif name:
            with contextlib.suppress(ConnectionError):
                self._send_file(hub, name, repository.files[name])
        elif not rest:
            siblings = [{"rfilename": name} for name in repository.files]
            self._send_json({"id": id, "sha": _COMMIT, "siblings": siblings, **repository.info})
        elif (deep := "recursive=true" in self.path.lower()) and not hub.lists_trees:
            self._begin(404, {})
        else:
            files = [file for file in repository.files.items() if deep or "/" not in file[0]]
            self._send_json([_entry(hub, *file) for file in files])

    def do_HEAD(self):
        self.do_GET()

    def _send_file(self, hub, name, data):
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start, half = int(asked[1]) if asked and hub.takes_ranges else 0, len(data) // 2
        headers = {"ETag": _digest(name, data), "X-Repo-Commit": _COMMIT}
        if self.command == "HEAD" or name != hub.cut_off:
            headers["Content-Length"] = len(data) - start
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self._begin(206 if start else 200, headers)
        if name == hub.damaged:
            data = data[:-1] + bytes([data[-1] ^ 1])
        if self.command == "GET":
            self.wfile.write(data[start:half])
            hub.starts.append(start)
            hub.downloads.append(name)
            if name.endswith(_WEIGHTS):
                hub.flowing.wait()
            if name != hub.cut_off and (start or not hub.drops_midway):
                self.wfile.write(data[max(start, half) :])

    def _send_json(self, document):
        self._begin(200, {})
        self.wfile.write(json.dumps(document).encode())

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def _entry(hub, name, data):
    size, digest = hub.claimed_sizes.get(name, len(data)), _digest(name, data)
    entry = {"type": "file", "path": name, "size": size, "oid": digest}
    if name.endswith(_WEIGHTS):
        entry |= {"oid": "0" * 40, "lfs": {"oid": digest, "size": size, "pointerSize": 134}}
    return entry


def _digest(name, data):
    if name.endswith(_WEIGHTS):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
