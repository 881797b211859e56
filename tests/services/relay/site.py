"""A web site on loopback, which counts the requests for each path."""

import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Site(ThreadingHTTPServer):
    """The query says how it answers: `fail` times with 503, `to` another place, `size` bytes.

    It does so after `wait` seconds, and by default with its `page` or else the path.
    """

    request_queue_size = 128

    def __init__(self, host="127.0.0.1", page=b""):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.page = page
        self.asked = Counter()
        self.open = threading.Event()
        """Requests for /held… wait for it."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed here."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, address = self.server, urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        site.asked[address.path] += 1
        if address.path.startswith("/held"):
            site.open.wait()
        time.sleep(float(query.get("wait", 0)))
        fails = site.asked[address.path] <= int(query.get("fail", 0))
        body = (
            "é".encode("latin-1") * int(query.get("size", 0)) or site.page or address.path.encode()
        )
        self.send_response(
            503 if fails else 302 if "to" in query else int(query.get("status", 200))
        )
        self.send_header("content-type", "text/plain; charset=latin-1")
        self.send_header("location", query.get("to", ""))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
