from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace

import httpx2
import pytest
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from ferrum.api.access.v1.access_pb2 import Grant
from ferrum.client import Ferrum, connect
from ferrum.client.context import OPERATOR
from ferrum.core.listening import Address
from ferrum.host.gate import Gate
from ferrum.host.grpc_network import serve_grpc_on_tcp
from ferrum.host.http.server import serve_http

ANY_PORT = Address("127.0.0.1", 0)


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@dataclass
class Doors:
    """Both network doors in this process. `http` and the defaults use a token with every tool."""

    gate: Gate
    operator: Ferrum
    url: str
    grpc: str
    token: str = ""
    http: httpx2.AsyncClient = None

    async def issue(self, name="other", expires_at=None, **grant):
        access = self.operator.access
        issued = await access.create_token(name=name, grant=Grant(**grant), expires_at=expires_at)
        return issued.secret

    def call(self, tool, token=None, **arguments):
        return self.http.post(f"/tools/{tool}", json=arguments, headers=bearer(token or self.token))

    def client(self, token=None, roots=()):
        return connect(roots, {}, address=self.grpc, token=token or self.token)

    @asynccontextmanager
    async def mcp(self, path="/mcp", token=None, mode="legacy"):
        headers = bearer(token or self.token)
        async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
            if path.endswith("/sse"):
                transport = sse_client(self.url + path, headers)
            else:
                transport = streamable_http_client(self.url + path, http_client=http)
            async with Client(transport, mode=mode) as client:
                yield client


@pytest.fixture
def server_context(context):
    return context


@pytest.fixture
async def doors(settings, dispatcher, server_context):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        gate = await enter(aclosing(Gate(settings, dispatcher, server_context)))
        http = await enter(serve_http(gate, ANY_PORT, hosts=["ferrum.example"]))
        grpc = await enter(serve_grpc_on_tcp(gate, ANY_PORT))
        operator = Ferrum(dispatcher, replace(server_context, scopes=frozenset({OPERATOR})))
        doors = Doors(gate, operator, f"http://{http}", str(grpc))
        doors.token = await doors.issue("test")
        client = httpx2.AsyncClient(base_url=doors.url, headers=bearer(doors.token), timeout=60)
        doors.http = await enter(client)
        yield doors
