import asyncio
import threading

import pytest
from dbos import DBOS

from ferrum.client import UnavailableError
from ferrum.engines.durable import FETCHES, Due, Lane, hosting
from tests.engines.used_folder import with_queues


@pytest.fixture
def home(home):
    return with_queues(home)


def pollers():
    return [thread for thread in threading.enumerate() if FETCHES in thread.name]


async def test_closing_ends_the_pollers_before_it_blocks_the_loop(settings, monkeypatch):
    """One that had just taken an entry would hold the closing up for ten seconds."""
    worked, left_polling, destroy = asyncio.Event(), [], DBOS.destroy

    async def work(key):
        worked.set()

    async def unfinished():
        return [Due(FETCHES, "key", "", travels=False)]

    def note_and_destroy():
        left_polling.extend(pollers())
        destroy()

    monkeypatch.setattr(DBOS, "destroy", note_and_destroy)
    launcher = hosting.Launcher(settings, "relay", lambda _: {FETCHES: Lane(work, 1)}, unfinished)
    await launcher.wake()
    try:
        async with asyncio.timeout(60):
            await worked.wait()
        assert pollers()
    finally:
        await launcher.aclose()

    assert not left_polling
    with pytest.raises(UnavailableError, match="ending"):
        await launcher.wake()


async def test_work_goes_on_through_an_outage_until_it_is_no_longer_wanted(monkeypatch):
    monkeypatch.setattr(hosting, "SECONDS_BETWEEN_READS", 0.001)
    answers = [True, UnavailableError("the database is down"), True, False]

    async def is_wanted():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    work = asyncio.create_task(asyncio.Event().wait())
    await hosting.see_through(work, is_wanted)
    assert (work.cancelled(), answers) == (True, [])
