import asyncio
from contextlib import aclosing
from dataclasses import replace

import httpx2
import pytest
from playwright.async_api import async_playwright, expect

from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE
from ferrum.console.routes import console_routes
from ferrum.console.sessions import new_link
from ferrum.core.listening import Address
from ferrum.host.gate import Gate
from ferrum.host.http.server import serve_http
from tests.services.team.support import PROJECT, Desk
from tests.support import make_repository, require_program


@pytest.fixture
def operator(dispatcher, context, workspace):
    make_repository(workspace, PROJECT)
    return Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR})))


@pytest.fixture
async def workers(operator):
    serving = asyncio.create_task((desk := Desk(operator.mail, "workers")).serve())
    yield desk
    serving.cancel()
    await asyncio.wait([serving])


@pytest.fixture
async def url(settings, dispatcher, context):
    async with (
        aclosing(Gate(settings, dispatcher, context)) as gate,
        serve_http(gate, Address.parse("127.0.0.1:0"), pages=console_routes(gate)) as address,
    ):
        yield f"http://{address}"
        await gate.cut_off()


@pytest.fixture
async def http(url):
    async with httpx2.AsyncClient(
        base_url=url, trust_env=False, follow_redirects=True, timeout=60
    ) as client:
        yield client


@pytest.fixture
async def signed_in(http, operator, url):
    assert (await http.get(await new_link(operator, url))).status_code == 200
    return http


@pytest.fixture
async def page(operator, url):
    """Signed in. A script's error, or a breach of the content security policy, fails the test."""
    expect.set_options(timeout=90_000)
    async with async_playwright() as playwright:
        program = require_program("chromium")
        browser = await playwright.chromium.launch(
            executable_path=program, args=["--no-proxy-server"]
        )
        page = await browser.new_page(base_url=url)
        complaints, said = [], []
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: said.append(message.text))
        await page.goto(await new_link(operator, url))
        yield page
        await browser.close()
    assert not complaints
    assert not [text for text in said if "Content Security" in text]
