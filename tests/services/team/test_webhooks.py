import json
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from ferrum.client import PermissionDeniedError
from ferrum.services.team import webhooks
from tests.services.team.support import at_the_desk, decide, work
from tests.support import eventually


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.heard.append((self.headers["content-type"], event["sequence"]))
        self.send_response(503 if self.server.refuses(len(self.server.heard)) else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}/hook"
        server.refuses = lambda count: False
        Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def settings(settings, request, monkeypatch):
    monkeypatch.setattr(webhooks, "_PAUSES", (0.01,))
    return replace(settings, fetch_allow=getattr(request, "param", "127.0.0.1"))


async def test_each_event_arrives_in_order_though_one_is_refused(ferrum, writers, receiver):
    receiver.refuses = lambda count: count == 3
    done = await work(ferrum, "Explain tides", webhook=receiver.url)
    await eventually(lambda: len(receiver.heard) > done.events)
    kinds, numbers = zip(*receiver.heard, strict=True)
    assert (set(kinds), numbers) == (
        {"application/cloudevents+json"},
        (1, 2, 3, *range(3, done.events + 1)),
    )


async def test_a_failing_webhook_is_in_the_notes_until_it_recovers(operator, writers, receiver):
    async def complaints():
        notes = (await operator.team.get_workflow()).workflow.notes
        return [note for note in notes if "webhook" in note]

    async def is_quiet():
        return not await complaints()

    receiver.refuses = lambda count: True
    setup = at_the_desk(shape="approval_gate")
    waiting = await work(operator, "Explain tides", setup=setup, webhook=receiver.url)
    [complaint] = await eventually(complaints)
    assert "event 1: it answered 503" in complaint

    receiver.refuses = lambda count: False
    done = await decide(operator, waiting)
    await eventually(lambda: receiver.heard[-1][1] == done.events)
    await eventually(is_quiet)


@pytest.mark.parametrize("settings", [""], indirect=True)
async def test_a_private_address_is_refused(ferrum, receiver):
    with pytest.raises(PermissionDeniedError, match="FERRUM_FETCH_ALLOW"):
        await work(ferrum, "Explain tides", webhook=receiver.url)
