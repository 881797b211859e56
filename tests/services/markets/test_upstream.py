"""Caching, time-outs and back-off."""

import asyncio
import threading
from email.utils import formatdate

import httpx2
import pytest
from pydantic import TypeAdapter

from ferrum.client import PreconditionError, UnavailableError
from ferrum.services.markets.upstream import Upstream

START = 1_800_000_000


class Asker:
    def __init__(self, http, sources, timeout=30):
        self.now = START
        self._upstream = Upstream(
            http, "api", f"http://{sources.host}/api", timeout, now=lambda: self.now
        )

    def __call__(self):
        return self._upstream.get("/tvl/lender", TypeAdapter(float), fresh_for=60)


@pytest.fixture
async def http():
    async with httpx2.AsyncClient() as client:
        yield client


@pytest.fixture
def ask(http, sources):
    return Asker(http, sources)


async def test_callers_share_an_answer_while_it_is_fresh(ask, sources):
    assert {answer.value for answer in await asyncio.gather(*(ask() for _ in range(9)))} == {5e9}
    ask.now += 59
    assert ((await ask()).at, len(sources.asked)) == (START, 1)
    ask.now += 1
    assert ((await ask()).at, len(sources.asked)) == (START + 60, 2)


async def test_a_passing_fault_is_tried_again(ask, sources):
    sources.faults = {"api": [(503, {}), (429, {"retry-after": "nonsense"})]}
    assert (await ask()).value == 5e9


async def test_a_lasting_fault_earns_ever_longer_rests(ask, sources):
    sources.faults = {"api": [(500, {})] * 6}
    for seconds_later, requests in [(0, 3), (4, 3), (1, 6), (9, 6)]:
        ask.now += seconds_later
        with pytest.raises(UnavailableError, match="answered 500"):
            await ask()
        assert len(sources.asked) == requests
    ask.now += 1
    assert (await ask()).value == 5e9


@pytest.mark.parametrize("header", ["120", formatdate(START + 180, usegmt=True)])
async def test_retry_after_is_obeyed_and_the_last_answer_serves_meanwhile(ask, sources, header):
    await ask()
    sources.faults = {"api": [(429, {"retry-after": header})]}
    for ask.now, stale, requests in [
        (START + 60, True, 2),
        (START + 179, True, 2),
        (START + 180, False, 3),
    ]:
        assert ((await ask()).source.stale, len(sources.asked)) == (stale, requests)


async def test_an_answer_is_never_over_an_hour_old(ask, sources):
    await ask()
    ask.now += 3600
    sources.faults = {"api": [b"<html>"]}
    with pytest.raises(UnavailableError, match="documented"):
        await ask()


async def test_a_source_that_hangs_redirects_or_floods(http, sources, monkeypatch):
    monkeypatch.setattr("ferrum.services.markets.upstream._MAX_BYTES", 1 << 20)
    sources.faults = {
        "api": [(302, {"location": "/gecko"}), bytes(2 << 20), hung := threading.Event()]
    }
    for timeout, words in [
        (30, "answered 302"),
        (30, "more than 1 MiB"),
        (0.1, "within 0.1 seconds"),
    ]:
        with pytest.raises(UnavailableError, match=words):
            await Asker(http, sources, timeout)()
    hung.set()


async def test_an_address_that_is_none_is_named_but_not_shown(http):
    with pytest.raises(PreconditionError, match=r"^the address that is set for node isn't an http"):
        Upstream(http, "node", "wss://key@host", 1)
