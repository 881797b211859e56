"""`ferrum mcp` as a process: what is on its streams, and how it ends."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from ferrum.host.stdio import MAX_LINE_BYTES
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


def test_listing_tools_loads_no_service_and_writes_nothing(workspace, environ, home, tmp_path):
    with (
        open(tmp_path / "log", "wb") as log,
        serving(workspace, environ | {"PYTHONVERBOSE": "1"}, stderr=log) as server,
    ):
        assert server.ask("tools/list")["tools"]
    imported = (tmp_path / "log").read_text()
    assert "import 'ferrum.host.catalogue'" in imported
    for heavy in ("ferrum.services", "grpc", "sqlalchemy", "anthropic", "numpy", "xllamacpp"):
        assert f"import '{heavy}'" not in imported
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


def test_it_serves_on_after_lines_that_are_no_messages(workspace, environ):
    with serving(workspace, environ) as server:
        server.send_line(b"x" * (MAX_LINE_BYTES + 1))
        assert "64 MiB" in server.receive()["error"]["message"]
        for line in (b"", b"\xff\xfe{", b"[" * 100_000):
            server.send_line(line)
        server.send("ping", id=2)
        while (reply := server.receive()).get("id") != 2:
            assert "error" in reply
        assert reply["result"] == {}


@pytest.mark.parametrize("how", ["end of input", "SIGTERM", "SIGKILL", "cancellation"])
async def test_no_job_outlives_its_call(workspace, environ, how):
    with serving(workspace, environ) as server:
        server.send(
            "tools/call", {"name": "run_command", "arguments": {"argv": ["sleep", "60"]}}, id=2
        )
        (sleeper,) = await eventually(server.sleepers)
        if how == "cancellation":
            server.send("notifications/cancelled", {"requestId": 2})
        elif how == "end of input":
            server.stdin.close()
        else:
            server.send_signal(signal.Signals[how])
        await eventually(lambda: not is_sleeper(sleeper))
        if how in ("end of input", "SIGTERM"):
            assert server.wait(30) == 0


def test_input_from_a_file_is_served_too(workspace, environ, tmp_path):
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE}
    (tmp_path / "input").write_text(json.dumps(request) + "\n")
    with open(tmp_path / "input") as file:
        output = subprocess.check_output([FERRUM, "mcp"], stdin=file, cwd=workspace, env=environ)
    assert json.loads(output)["result"]["serverInfo"]["name"] == "ferrum"
