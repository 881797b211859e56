"""`ferrum mcp` as a process: what is on its streams, and how it ends."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from ferrum.host.jsonrpc import MAX_LINE_BYTES
from tests.support import FERRUM, eventually

INITIALIZE = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


class Server(subprocess.Popen):
    def send(self, method, params=None, id=None):
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}}
        self.send_line(json.dumps(message | ({"id": id} if id else {})).encode())

    def send_line(self, line):
        self.stdin.write(line + b"\n")
        self.stdin.flush()

    def receive(self):
        return json.loads(self.stdout.readline())

    def ask(self, method, params=None):
        self.send(method, params, id=1)
        return self.receive()["result"]

    def sleepers(self):
        return [p for p in psutil.Process(self.pid).children(recursive=True) if is_sleeper(p)]


def is_sleeper(process):
    try:
        return process.name() == "sleep" and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def serving(workspace, environ, command=(FERRUM,), **streams):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | streams
    with Server([*command, "mcp"], cwd=workspace, env=environ, **pipes) as server:
        try:
            server.ask("initialize", INITIALIZE)
            server.send("notifications/initialized")
            yield server
        finally:
            server.kill()


def test_listing_loads_no_service_and_writes_nothing(workspace, environ, home, tmp_path):
    with (
        open(tmp_path / "log", "wb") as log,
        serving(workspace, environ | {"PYTHONVERBOSE": "1"}, stderr=log) as server,
    ):
        assert server.ask("tools/list")["tools"]
        assert server.ask("resources/list")["resources"]
        assert server.ask("resources/templates/list")["resourceTemplates"]
        assert server.ask("prompts/list")["prompts"]
    imported = (tmp_path / "log").read_text()
    assert "import 'ferrum.host.catalogue'" in imported
    for heavy in ("ferrum.services", "grpc", "sqlalchemy", "anthropic", "numpy", "xllamacpp"):
        assert f"import '{heavy}'" not in imported
    assert "coding_pb2" not in imported
    assert not home.exists()


def test_stray_output_misses_the_wire(workspace, environ):
    noisy = (
        "import os; from ferrum.host.catalogue import Catalogue; from ferrum.cli.main import main\n"
        "find = Catalogue.find\n"
        "Catalogue.find = lambda *a: (os.write(1, b'a'), os.system('echo b'), find(*a))[-1]\n"
        "main()"
    )
    with serving(workspace, environ, [sys.executable, "-c", noisy]) as server:
        assert not server.ask("tools/call", {"name": "list_dir"})["isError"]


def request(params, id_first=False):
    """The official clients differ in where they write the id."""
    members = [b'"method":"tools/call"', b'"params":' + params, b'"jsonrpc":"2.0"', b'"id":7']
    return b"{%b}" % b",".join(reversed(members) if id_first else members)


def nested(depth):
    return b'{"name":"list_dir","arguments":{"path":%b}}' % (b"[" * depth + b"]" * depth)


def bad_lines():
    """Each with the code, id and words of its refusal."""
    yield b"hello", -32700, None, "JSON"
    yield b"\xff\xfe{", -32700, None, "UTF-8"
    yield request(b'{"name":"caf\xe9"}'), -32700, 7, "UTF-8"
    yield request(rb'{"name":"\ud800"}'), -32700, 7, "JSON"
    yield request(b"{", id_first=True), -32700, 7, "JSON"
    yield b'{"method":"tools/call","params":{"a":1,"id":3}', -32700, None, "JSON"
    yield b"[%b]" % request(b"{}"), -32600, None, "batches"
    yield b"null", -32600, None, "object"
    yield b'{"jsonrpc":"2.0","id":7}', -32600, 7, "`method`"
    yield b'{"id":"a","method":"ping"}', -32600, "a", "`jsonrpc`"
    yield b'{"jsonrpc":"2.0","id":1.5,"method":"ping"}', -32600, None, "`id`"
    yield b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600, None, "`id`"
    yield request(b"[]"), -32600, 7, "`params`"
    yield request(b'{"name":1}'), -32602, 7, "parameters"
    yield b"[" * 100_000, -32600, None, "200 levels"
    yield request(nested(200)), -32600, 7, "200 levels"
    yield request(nested(100_000), id_first=True), -32600, 7, "200 levels"
    yield request(b'{"a":"%b"}' % (b"x" * (MAX_LINE_BYTES + 1_000_000))), -32600, 7, "64 MiB"


def test_every_bad_line_is_answered_and_it_serves_on(workspace, environ):
    with serving(workspace, environ) as server:
        for line, code, id, words in bad_lines():
            server.send_line(line)
            reply = server.receive()
            assert (reply["error"]["code"], reply["id"]) == (code, id), line[:80]
            assert words in reply["error"]["message"], line[:80]
        server.send_line(request(nested(197)))
        assert "must be a string" in server.receive()["result"]["content"][0]["text"]
        for unanswered in (
            b" ",
            b'{"jsonrpc":"2.0","id":null,"method":"notifications/initialized"}',
            b'{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"no"}}',
        ):
            server.send_line(unanswered)
        server.send_line(b'\xef\xbb\xbf{"jsonrpc":"2.0","id":2,"method":"ping"}\r')
        assert server.receive() == {"jsonrpc": "2.0", "id": 2, "result": {}}


@pytest.mark.parametrize(
    "how",
    [
        "end of input",
        *(pytest.param(one, marks=pytest.mark.long) for one in ("SIGTERM", "SIGKILL")),
    ],
)
async def test_no_job_outlives_its_call(workspace, environ, how):
    with serving(workspace, environ) as server:
        server.send(
            "tools/call", {"name": "run_command", "arguments": {"argv": ["sleep", "60"]}}, id=2
        )
        (sleeper,) = await eventually(server.sleepers)
        if how == "end of input":
            server.stdin.close()
        else:
            server.send_signal(signal.Signals[how])
        await eventually(lambda: not is_sleeper(sleeper))
        if how in ("end of input", "SIGTERM"):
            assert server.wait(30) == 0


def test_input_from_a_file_is_served_too(workspace, environ, tmp_path):
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE}
    (tmp_path / "input").write_text(f"{' ' * MAX_LINE_BYTES}1\n{json.dumps(request)}")
    with open(tmp_path / "input") as file:
        output = subprocess.check_output([FERRUM, "mcp"], stdin=file, cwd=workspace, env=environ)
    refusal, reply = map(json.loads, output.splitlines())
    assert "64 MiB" in refusal["error"]["message"]
    assert reply["result"]["serverInfo"]["name"] == "ferrum"
