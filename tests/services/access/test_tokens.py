import asyncio
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from ferrum.api.access.v1.access_pb2 import Grant
from ferrum.client import (
    Ferrum,
    InvalidArgumentError,
    NotFoundError,
    PreconditionError,
    UnauthenticatedError,
)
from ferrum.client.context import OPERATOR
from ferrum.services.access.store import TokenStore


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@pytest.fixture
def access(dispatcher, context):
    return Ferrum(dispatcher, replace(context, scopes=frozenset({OPERATOR}))).access


@pytest.fixture
def store(settings):
    """As another process has it."""
    with closing(TokenStore(settings)) as store:
        yield store


async def test_a_token_works_until_it_is_revoked(access, store, workspace, home):
    grant = Grant(servers=["coding"], read_only=True, roots=[str(workspace)], namespaces=["a"])
    issued = await access.create_token(name="CI", grant=grant)
    assert (issued.token.name, issued.token.grant) == ("ci", grant)
    for _ in range(3):  # the last from the cache, on SQLite
        assert await store.check(issued.secret) == issued.token
    assert (await access.list_tokens()).tokens == [issued.token]
    assert not any(issued.secret[7:].encode() in file.read_bytes() for file in home.glob("db/*"))
    await access.revoke_token(name="Ci")
    with pytest.raises(UnauthenticatedError, match="unknown or revoked"):
        await store.check(issued.secret)
    with pytest.raises(NotFoundError):
        await access.revoke_token(name="ci")


async def test_an_expired_token_is_told_so_and_frees_its_name(access, store, monkeypatch):
    old = await access.create_token(name="a", expires_at=datetime.now(UTC) + timedelta(hours=1))
    await store.check(old.secret)
    later = time.time_ns() + 3601 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    with pytest.raises(UnauthenticatedError, match="expired at 20"):
        await store.check(old.secret)
    assert await store.check((await access.create_token(name="a")).secret)


async def test_of_rivals_for_a_name_one_wins(access):
    tries = [access.create_token(name="a") for _ in range(6)]
    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert sum(isinstance(outcome, PreconditionError) for outcome in outcomes) == 5


async def test_a_token_that_cant_be_is_not_stored(access, tmp_path):
    for fields, words in [
        ({"name": "two words"}, "can't name a token"),
        ({"name": "a", "expires_at": datetime(2001, 1, 1, tzinfo=UTC)}, "in the future"),
        ({"name": "a", "expires_at": {"seconds": 2**62}}, "years 1 to 9999"),
        ({"name": "a", "grant": Grant(roots=["src"])}, "not an absolute path"),
        ({"name": "a", "grant": Grant(roots=[str(tmp_path / "no")])}, "does not exist"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            await access.create_token(**fields)
    assert not (await access.list_tokens()).tokens
