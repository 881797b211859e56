from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import httpx2
import pytest

from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE
from ferrum.services.gateway.adapters.mcp import Mcp
from ferrum.services.gateway.adapters.models import Ledger, Models
from ferrum.services.gateway.proxy.gateway import Gateway
from ferrum.services.gateway.proxy.serving import admin_plane, data_plane
from ferrum.services.gateway.proxy.source import Source
from tests.services.gateway.upstream import Upstream

ANYWHERE = {"listen": "127.0.0.1:0", "admin": "127.0.0.1:0"}


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def upstream(stack):
    return await stack.enter_async_context(Upstream().serving())


@pytest.fixture
def metering(dispatcher, context):
    return Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR}))).metering


@pytest.fixture
def serve(stack, tmp_path, metering):
    """Runs a gateway on a file's text."""

    async def serve(text, **options):
        (file := tmp_path / "gateway.toml").write_text(text)
        ledger = await stack.enter_async_context(aclosing(Ledger(metering)))
        gateway = Gateway(
            lambda: Source(file.name, file.read_text(), ANYWHERE, {"KEY": "k-1"}, tmp_path),
            {"models": partial(Models, ledger), "mcp": Mcp},
            **options,
        )
        admin = await stack.enter_async_context(admin_plane(gateway))
        url = await stack.enter_async_context(data_plane(gateway))
        http = httpx2.AsyncClient(base_url=url, trust_env=False, timeout=30)
        await stack.enter_async_context(http)
        return SimpleNamespace(
            gateway=gateway, url=url, admin=admin, http=http, file=file, ledger=ledger
        )

    return serve


@pytest.fixture
def one_route(serve, upstream):
    async def one_route(route="", *, top="", pool="", urls=None, **options):
        upstreams = urls or [upstream.url]
        lines = [
            top,
            "[pools.app]",
            f"upstreams = {upstreams}",
            pool,
            "[[routes]]",
            'pool = "app"',
            route,
        ]
        return await serve("\n".join(lines), **options)

    return one_route
