"""`ferrum serve`, started as a user would start it."""

import asyncio
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from mcp import Client, StdioServerParameters

from ferrum.api.access.v1.access_pb2 import CreateTokenRequest
from ferrum.core.settings import Settings
from ferrum.services.access.store import TokenStore
from tests.support import FERRUM, run_cli


@dataclass
class Served:
    process: subprocess.Popen
    environ: dict
    url: str
    grpc: str
    token: str
    log_file: Path

    @property
    def headers(self):
        return {"authorization": f"Bearer {self.token}"}

    def sleepers(self):
        """Its jobs' processes that run `sleep`."""
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.name() == "sleep":
                    found.append(child)
        return found

    def log(self):
        return [json.loads(line) for line in self.log_file.read_text().splitlines()]


def create_token(environ, name, *options):
    done = run_cli("token", "create", name, *options, environ=environ)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _issue(environ, name):
    """As `create_token`, without the second that a process takes to start."""
    with closing(TokenStore(Settings.load(environ))) as tokens, ThreadPoolExecutor() as thread:
        # The test's own event loop may be running.
        _, secret = thread.submit(asyncio.run, tokens.issue(CreateTokenRequest(name=name))).result()
    return secret


def front(address, environ, mode="auto"):
    """The official client, on `ferrum mcp --connect`."""
    command = StdioServerParameters(command=FERRUM, args=["mcp", "--connect", address], env=environ)
    return Client(command, mode=mode)


@contextmanager
def ferrum_serve(environ, *arguments, token_name="test"):
    """Both doors, on free ports, and a token that has every tool."""
    doors = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--json"]
    token = _issue(environ, token_name)
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            [FERRUM, "serve", *doors, *map(str, arguments)],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as process,
    ):
        try:
            document = b""
            while (line := process.stdout.readline()) not in (b"}\n", b""):
                document += line
            opened = json.loads(document + line or "{}")
            assert "http" in opened, Path(log.name).read_text()
            yield Served(process, environ, opened["http"], opened["grpc"], token, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()
