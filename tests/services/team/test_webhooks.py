import json
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from ferrum.client import PermissionDeniedError
from tests.services.team.support import work
from tests.support import eventually


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.heard.append((self.headers["content-type"], event["sequence"]))
        self.send_response(503 if len(self.server.heard) == 3 else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}/hook"
        Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def settings(settings, request):
    return replace(settings, fetch_allow=request.param)


@pytest.mark.parametrize("settings", ["127.0.0.1"], indirect=True)
async def test_each_event_arrives_in_order_though_one_is_refused(ferrum, writers, receiver):
    done = await work(ferrum, "Explain tides", webhook=receiver.url)
    await eventually(lambda: len(receiver.heard) > done.events)
    kinds, numbers = zip(*receiver.heard, strict=True)
    assert (set(kinds), numbers) == (
        {"application/cloudevents+json"},
        (1, 2, 3, *range(3, done.events + 1)),
    )


@pytest.mark.parametrize("settings", [""], indirect=True)
async def test_a_private_address_is_refused(ferrum, receiver):
    with pytest.raises(PermissionDeniedError, match="FERRUM_FETCH_ALLOW"):
        await work(ferrum, "Explain tides", webhook=receiver.url)
