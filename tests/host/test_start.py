"""What a server loads as it starts."""

import subprocess
import sys

PROGRAM = """
import asyncio, os, sys
from ferrum.client import CallContext
from ferrum.console.routes import console_routes
from ferrum.core.listening import Address
from ferrum.core.settings import Settings
from ferrum.host.gate import Gate
from ferrum.host.grpc_network import serve_grpc_on_tcp
from ferrum.host.http.server import serve_http

async def main():
    gate, address = Gate(Settings.load(os.environ), None, CallContext()), Address.parse("0")
    async with serve_http(gate, address, pages=console_routes(gate)):
        async with serve_grpc_on_tcp(gate, address):
            print(*sys.modules)

asyncio.run(main())
"""


def test_the_doors_open_without_the_libraries_that_only_some_callers_need(environ):
    loaded = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], env=environ, text=True
    ).split()
    assert not {"a2a", "cryptography", "jinja2", "mcp", "pydantic"} & set(loaded)
    assert "sqlalchemy.orm" in loaded, "it can't load safely once threads build queries"
