import asyncio

import pytest

from ferrum.api.memory.v1 import sessions_pb2 as pb
from ferrum.client import LimitExceededError, NotFoundError, PreconditionError
from ferrum.services.memory import sessions
from tests.databases import long_on_postgres, on_sqlite_only
from tests.services.memory.support import files_with, found, listed


async def entries(memory, id="s"):
    return [entry.text for entry in (await memory.read_session(session_id=id)).entries]


@long_on_postgres
async def test_closing_makes_memories_of_the_entries_once(memory):
    id = (await memory.open_session(title="Flaky test")).session_id
    for text in ("clue one", "clue two", "clue one"):
        await memory.append_to_session(session_id=id, text=text)
    assert (await entries(memory, id), await found(memory, "clue")) == (
        ["clue one", "clue two"],
        [],
    )
    closings = [memory.close_session(session_id=id, summary="clue solved") for _ in range(4)]
    outcomes = [(one.consolidated, one.already_closed) for one in await asyncio.gather(*closings)]
    assert sorted(outcomes) == [(0, True)] * 3 + [(3, False)]
    assert sorted(await found(memory, "clue")) == ["clue one", "clue solved", "clue two"]
    with pytest.raises(PreconditionError, match="is closed"):
        await memory.append_to_session(session_id=id, text="late")


@on_sqlite_only
async def test_an_entry_that_arrives_during_the_close_is_kept(memory, monkeypatch):
    prepare = sessions.prepare

    async def interrupted(*arguments):
        await memory.append_to_session(session_id="s", text="late clue")
        return await prepare(*arguments)

    await memory.append_to_session(session_id="s", text="early clue")
    monkeypatch.setattr(sessions, "prepare", interrupted)
    assert (await memory.close_session(session_id="s")).consolidated == 2


async def test_storing_opens_a_session_and_keeps_an_entry_that_it_repeats(memory):
    await memory.store_memory(text="first", session_id="s")
    [session] = (await memory.list_sessions(state=pb.SESSION_STATE_OPEN)).sessions
    entry = await memory.append_to_session(session_id=session.id, text="second")
    assert (await memory.store_memory(text="second", session_id="s")).id == entry.id
    assert await entries(memory) == ["first", "second"]
    assert await found(memory, "second") == ["second", "first"], "its neighbour comes next"
    assert (await memory.close_session(session_id="s")).consolidated == 0


async def test_an_idle_session_expires_and_only_what_was_stored_stays(memory, home, monkeypatch):
    def wait(seconds):
        later = sessions.now() + seconds * 10**6
        monkeypatch.setattr(sessions, "now", lambda: later)

    await memory.open_session(session_id="s", ttl_seconds=600)
    await memory.store_memory(text="lasting", session_id="s")
    for text in ("zebra1", "zebra2"):
        wait(400)
        await memory.append_to_session(session_id="s", text=text)
    wait(601)
    assert await entries(memory) == await listed(memory) == ["lasting"]
    assert files_with(home, "zebra") == []
    with pytest.raises(PreconditionError, match="expired"):
        await memory.close_session(session_id="s")


@on_sqlite_only
async def test_a_full_or_unknown_session_says_so(memory, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_ENTRIES", 1)
    await memory.append_to_session(session_id="s", text="one")
    with pytest.raises(LimitExceededError, match="close it"):
        await memory.append_to_session(session_id="s", text="two")
    assert await entries(memory) == ["one"]
    with pytest.raises(NotFoundError):
        await memory.close_session(session_id="s", namespace="other")


async def test_sessions_are_listed_in_pages_from_the_last_opened(memory):
    for id in "abc":
        await memory.open_session(session_id=id)

    first = await memory.list_sessions(limit=2)
    rest = await memory.list_sessions(limit=2, page_token=first.next_page_token)

    assert [[one.id for one in page.sessions] for page in (first, rest)] == [["c", "b"], ["a"]]
    assert not rest.next_page_token
    assert len((await memory.list_sessions()).sessions) == 3
