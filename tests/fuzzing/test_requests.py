"""Every RPC gets wrong and extreme requests, and neither fails inside nor hangs.

For a longer run with other requests, which prints what became of each RPC's:

    FUZZ_ROUNDS=64 FUZZ_SEED=2 .venv/bin/python -m pytest tests/fuzzing/test_requests.py -s
"""

import asyncio
import logging
import os
import socket
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import aclosing, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

import huggingface_hub
import pytest
from huggingface_hub import constants, hf_api

from ferrum.client import FerrumError, InternalError, UnavailableError
from ferrum.client.context import OPERATOR, PROVIDER_VARIABLES, USE
from ferrum.core.settings import Settings
from ferrum.host.registry import SERVERS
from tests.fuzzing.requests import Requests
from tests.fuzzing.texts import FILES, Texts
from tests.support import make_repository

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 4))
SEED = os.environ.get("FUZZ_SEED", "1")
# An RPC that starts programs, or waits, gets fewer requests: what fits in this for each round.
SECONDS_A_ROUND = 0.03
DEADLINE, PATIENCE, STREAM_SECONDS = 2, 0.1, 0.3
GRACE = 15
MOST_BLOCKING = 3
# Their arguments go into queries, and PostgreSQL is the stricter about types.
QUERYING = {"access", "evals", "knowledge", "mail", "memory", "metering", "payments", "persona"}
QUICK = {"access", "inference", "markets", "review", "runner"}


class _Anything(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(200 if self.path.startswith("/ok") else 404)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    do_HEAD = do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    """Stands for every host: of models, markets, agents and webhooks."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Anything) as server:
        (thread := threading.Thread(target=server.serve_forever, args=(0.05,))).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


@pytest.fixture
def faults(monkeypatch):
    """One example of each, by its kind and place. To look up a host's name is one."""
    found, resolve = {}, socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            found["a request reached for another host"] = repr(host)
            raise socket.gaierror("only loopback is in reach")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    return found


@pytest.fixture
def environ(environ, url, tmp_path, monkeypatch):
    markets = ("DEFILLAMA_API", "DEFILLAMA_COINS", "DEFILLAMA_YIELDS", "COINGECKO")
    environ |= {f"FERRUM_{name}_URL": f"{url}/ok" for name in markets}
    environ |= {name: "key" if name.endswith("KEY") else url for name in PROVIDER_VARIABLES}
    environ |= {
        "FERRUM_CHAIN_URLS": f"ethereum={url}/ok",
        "FERRUM_FETCH_ALLOW": "127.0.0.1",
        "FERRUM_MODEL": "stand-in",
        "FERRUM_MODEL_CACHE": str(tmp_path / "models"),
    }
    for name in list(os.environ):
        if name.startswith("HF_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", environ["HOME"])
    monkeypatch.setenv("HF_ENDPOINT", url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    # huggingface_hub has read its variables already.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    huggingface_hub.close_session()
    monkeypatch.chdir(environ["HOME"])
    # Not under tmp_path, as a socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield environ
    huggingface_hub.close_session()


@pytest.fixture
def settings(database, environ, request):
    if database == "postgres":
        environ["FERRUM_DATABASE_URL"] = request.getfixturevalue("postgres")()
    return Settings.load(environ)


@pytest.fixture
def operator(context, workspace, tmp_path):
    make_repository(workspace, FILES)
    (tmp_path / "outside").write_text("outside")
    (workspace / "link").symlink_to("../outside")
    (workspace / "loop").symlink_to("loop")
    os.mkfifo(workspace / "pipe")
    return replace(context, scopes=frozenset({USE, OPERATOR}))


class Caller:
    """Makes calls, and notes what is wrong with how they end."""

    def __init__(self, dispatcher, context, requests, faults):
        self._dispatcher, self._context = dispatcher, context
        self._requests, self._faults = requests, faults
        self._latest = ""
        self.endings = Counter()
        self.refusals = {}
        """Each RPC's first."""

    async def call(self, method, request):
        self._latest = f"{method.name} {_brief(request)}"
        seconds = STREAM_SECONDS if method.server_streaming else DEADLINE
        context = replace(self._context.new_call(patience=PATIENCE), deadline=time.time() + seconds)
        call = asyncio.create_task(self._answer(method, request, context))
        await asyncio.wait([call], timeout=seconds + GRACE)
        if call.cancel():
            self.note(f"{method.name} went on past its deadline")
            return
        try:
            call.result()
        except FerrumError as error:
            self.endings[method.name, error.status] += 1
            self.refusals.setdefault(method.name, str(error)[:100])
            self.judge(error)
        else:
            self.endings[method.name, "OK"] += 1

    async def _answer(self, method, request, context):
        if method.server_streaming:
            async with aclosing(self._dispatcher.stream(method, request, context)) as replies:
                async for reply in replies:
                    self._requests.hear(reply)
        else:
            self._requests.hear(await self._dispatcher.unary(method, request, context))
        self._requests.accept(method, request)

    def judge(self, error):
        if isinstance(error, InternalError):
            self.note(_origin(error), error)
        elif isinstance(error, UnavailableError) and "database" in str(error):
            self.note(f"{_origin(error)}: {str(error).partition('failed: ')[2][:30]}", error)

    def note(self, fault, error=None):
        self._faults.setdefault(fault, f"{str(_cause(error) or '')[:200]!r} at {self._latest}")

    async def watch_the_loop(self):
        """By its thread's processor time, which a busy machine doesn't stretch, or else by far."""
        while True:
            worked, began = time.thread_time(), time.monotonic()
            await asyncio.sleep(0.05)
            if time.thread_time() - worked > MOST_BLOCKING or time.monotonic() - began > GRACE:
                self.note(f"the event loop was blocked near {self._latest.split()[0]}")


def _cause(error):
    while isinstance(error, FerrumError) and error.__cause__:
        error = error.__cause__
    return error


def _origin(error):
    frames = traceback.extract_tb((cause := _cause(error)).__traceback__)
    own = [frame for frame in frames if "/ferrum/services/" in frame.filename] or frames
    place = "/".join(Path(own[-1].filename).parts[-2:])
    return f"{type(cause).__name__} at {place}:{own[-1].lineno}"


def _brief(message, depth=0):
    def shown(value):
        if hasattr(value, "ListFields"):
            return _brief(value, depth + 1) if depth < 6 else "..."
        if isinstance(value, str | bytes):
            return ascii(value) if len(value) < 60 else f"{value[:12]!a}...({len(value)})"
        if hasattr(value, "items"):
            return shown([list(pair) for pair, _ in zip(value.items(), range(3), strict=False)])
        if hasattr(value, "__len__"):
            more = f", ...({len(value)})" if len(value) > 3 else ""
            return f"[{', '.join(map(shown, value[:3]))}{more}]"
        return repr(value)

    fields = (f"{field.name}={shown(value)}" for field, value in message.ListFields())
    return f"({', '.join(fields)})"


def cases():
    """Each server once, or in a longer run on both databases."""
    for server in SERVERS:
        own = "postgres" if server in QUERYING else "sqlite"
        marks = [] if server in QUICK else [pytest.mark.long]
        for database in ("sqlite", "postgres") if "FUZZ_ROUNDS" in os.environ else (own,):
            yield pytest.param(server, database, marks=marks)


@pytest.mark.parametrize(("server", "database"), list(cases()))
async def test_no_request_is_an_internal_error_or_hangs(
    server, faults, dispatcher, operator, url, tmp_path, caplog
):
    requests = Requests(Texts(tmp_path.resolve(), url))
    caller = Caller(dispatcher, operator, requests, faults)
    methods, spent = SERVERS[server].descriptor().methods, Counter()
    dispatcher.service(server)  # so that its imports aren't taken for a call's work
    watching = asyncio.create_task(caller.watch_the_loop())
    for round in range(-2, ROUNDS):
        for method in methods:
            if round not in (-2, 0) and spent[method] > SECONDS_A_ROUND * (round + 5):
                continue
            random, began = Random(f"{SEED} {method.full_name} {round}"), time.monotonic()
            # Plausible requests leave something for the others to name.
            if round < 0 or round % 8 == 7:
                request = requests.plausible(method, random, varied=round != -2)
            else:
                request = requests.wrong(method, random)
            await caller.call(method, request)
            spent[method] += time.monotonic() - began
    assert watching.cancel()
    await dispatcher.aclose()
    for record in caplog.get_records("call"):
        if record.levelno >= logging.ERROR and record.exc_info:  # as work in the background fails
            faults.setdefault(_origin(record.exc_info[1]), f"logged: {record.getMessage()}")
    for method in methods:
        endings = {status: n for (name, status), n in caller.endings.items() if name == method.name}
        why = "" if "OK" in endings else f" first: {caller.refusals.get(method.name)!r}"
        print(f"{server}.{method.name}: {endings}{why}")
    if faults:
        pytest.fail("\n".join(f"{fault}: {example}" for fault, example in faults.items()), False)
