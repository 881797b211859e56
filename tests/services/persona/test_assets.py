import asyncio
from dataclasses import replace

import pytest

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import (
    Ferrum,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PreconditionError,
)
from ferrum.client.context import OPERATOR, USE
from ferrum.services.persona import assets
from tests.databases import long_on_postgres, on_sqlite_only

REVIEW = {"kind": pb.KIND_PROMPT, "name": "review"}


@pytest.fixture
def settings(stored_settings):
    return stored_settings


async def digests(person):
    return [one.asset.version.digest for one in (await person.list_proposals()).proposals]


async def text_in_force(agent):
    return (await agent.get_asset(**REVIEW)).asset.version.text


@long_on_postgres
async def test_two_profile_blocks_with_one_label_become_versions_of_one(agent, person):
    labels = ["human", "Human", " HUMAN ", "\uff48uman"]
    await asyncio.gather(
        *(person.set_asset(kind=pb.KIND_PROFILE, name=x, text=f"I am {x!a}") for x in labels)
    )
    (block,) = (await agent.list_assets()).assets
    assert (block.name, block.in_force) == ("human", 4)
    kept = [await agent.get_asset(kind=block.kind, name="human", version=n) for n in range(1, 5)]
    assert {one.asset.version.text for one in kept} == {f"I am {x!a}" for x in labels}
    assert (await agent.build_context(task="anything")).text.count("I am") == 1


async def test_a_preference_keeps_who_said_it_who_wrote_it_and_who_approved(agent, person):
    await person.set_asset(kind=pb.KIND_PREFERENCE, name="a", text="Tabs")
    await agent.propose(kind=pb.KIND_PREFERENCE, name="b", text="Short", said_by="the user")
    (digest,) = await digests(person)
    decided = await person.decide(digest=digest[:12].upper(), approve=True, reason="I did")
    approval = decided.asset.version.approval
    assert (approval.kind, approval.digest, approval.approved) == ("preference", digest, True)
    assert (approval.decided_by, approval.reason) == ("local", "I did")
    sources = [asset.version.source for asset in (await agent.list_assets()).assets]
    assert [(s.author, s.principal, s.said_by) for s in sources] == [
        (pb.AUTHOR_PERSON, "local", ""),
        (pb.AUTHOR_AGENT, "local", "the user"),
    ]


@on_sqlite_only
async def test_a_proposal_s_diff_shows_its_description_and_follows_what_is_in_force(agent, person):
    await person.set_asset(**REVIEW, text="Read it.\nBe kind.", description="For diffs")
    await agent.propose(**REVIEW, text="Read it.\nBe brief.", description="For all")
    (proposal,) = (await person.list_proposals()).proposals
    changes = [line for line in proposal.diff.split("\n")[2:] if line[0] in "+-"]
    assert changes == [
        "-description: For diffs",
        "+description: For all",
        "-Be kind.",
        "+Be brief.",
    ]
    changed = await person.set_asset(**REVIEW, text="Be thorough.")
    assert changed.asset.version.description == "For diffs"
    (proposal,) = (await person.list_proposals()).proposals
    assert "-Be thorough." in proposal.diff
    assert (proposal.asset.version.based_on, proposal.asset.in_force) == (1, 3)


@long_on_postgres
async def test_rolling_back_retraces_what_was_in_force_and_loses_nothing(agent, person):
    await person.set_asset(**REVIEW, text="one")
    await agent.propose(**REVIEW, text="never approved")
    await person.set_asset(**REVIEW, text="three")
    await person.set_asset(**REVIEW, text="four")
    assert (await agent.diff_versions(**REVIEW)).diff.endswith("-three\n+four")
    for text in ("three", "one"):
        await person.roll_back(**REVIEW)
        assert await text_in_force(agent) == text
    with pytest.raises(PreconditionError, match="before this one"):
        await person.roll_back(**REVIEW)
    with pytest.raises(NotFoundError, match="no approved version 2"):
        await person.roll_back(**REVIEW, version=2)
    restored = await person.roll_back(**REVIEW, version=4)
    assert restored.asset.version.approval.reason == "rolled back from version 1"
    assert "four" in (await agent.build_context(task="four")).text


@on_sqlite_only
async def test_a_decision_holds_for_one_version_and_repeating_it_changes_nothing(agent, person):
    for namespace in ("", "bob"):
        await agent.propose(**REVIEW, text="Same words", namespace=namespace)
    first, second = await digests(person)
    await person.decide(digest=first, approve=True)
    assert await digests(person) == [second]
    await person.set_asset(**REVIEW, text="Newer")
    await person.decide(digest=first, approve=True)
    assert await text_in_force(agent) == "Newer"
    with pytest.raises(PreconditionError, match="rollback"):
        await person.decide(digest=first, approve=False)


@long_on_postgres
async def test_proposing_the_same_words_again_adds_nothing(agent, person):
    again = await asyncio.gather(*(agent.propose(**REVIEW, text="Be brief.") for _ in range(6)))
    assert {(one.version, one.state) for one in again} == {(1, pb.STATE_PENDING)}
    (digest,) = await digests(person)
    for approve, state in ((False, pb.STATE_REJECTED), (True, pb.STATE_APPROVED)):
        await person.decide(digest=digest, approve=approve)
        assert (await agent.propose(**REVIEW, text="\ufeffBe brief.\r\n")).state == state
        assert await digests(person) == []


async def test_an_operator_limited_to_a_namespace_decides_only_there(
    agent, person, dispatcher, context
):
    for namespace in ("alice", "session-agent:main:main"):
        await agent.propose(**REVIEW, text="x", namespace=namespace)
    own, other = await digests(person)
    limits = {"scopes": frozenset({USE, OPERATOR}), "namespaces": frozenset({"alice"})}
    alice = Ferrum(dispatcher, replace(context, **limits)).persona
    assert await digests(alice) == [own]
    with pytest.raises(NotFoundError):
        await alice.decide(digest=other, approve=True)


async def test_removing_erases_every_version(agent, person, settings):
    await person.set_asset(**REVIEW, text="zanzibar one")
    await agent.propose(**REVIEW, text="zanzibar two")
    removed = await person.remove_asset(**REVIEW)
    assert await digests(person) == []
    assert not (await agent.build_context(task="zanzibar")).included
    assert removed.erased == (not settings.database_url)
    assert not [f for f in settings.home.glob("db/*") if b"zanzibar" in f.read_bytes()]


@on_sqlite_only
async def test_long_texts_make_short_pages_that_miss_nothing(agent, person):
    for number in range(5):
        await person.set_asset(kind=pb.KIND_PROMPT, name=f"p{number}", text="x" * 10_000)
    pages, token = [], ""
    while token or not pages:
        page = await agent.list_assets(page_token=token)
        pages.append([asset.name for asset in page.assets])
        token = page.next_page_token
    assert pages == [["p0", "p1"], ["p2", "p3"], ["p4"]]


async def test_bad_input_is_refused_with_its_cause_and_stores_nothing(agent, person, monkeypatch):
    monkeypatch.setattr(assets, "MAX_PENDING", 1)
    widest = {"namespace": "\U0001f600" * 200, "name": "\u4e2d" * 100, "text": "\u4e2d" * 20_000}
    await agent.propose(kind=pb.KIND_SKILL, **widest)
    for change, error, words in [
        ({"text": ""}, InvalidArgumentError, "required"),
        ({"text": " \r\n"}, InvalidArgumentError, "blank"),
        ({"text": "a\0"}, InvalidArgumentError, "NUL"),
        ({"text": "x" * 20_001}, LimitExceededError, "limit is 20,000"),
        ({"name": " "}, InvalidArgumentError, "blank"),
        ({"name": "a\x1b[2J"}, InvalidArgumentError, "can't be printed"),
        ({"name": "\ufdfa" * 100}, LimitExceededError, "100 characters"),
        ({"namespace": "a\nb"}, InvalidArgumentError, "can't be printed"),
        ({"namespace": widest["namespace"]}, LimitExceededError, "persona pending"),
    ]:
        with pytest.raises(error, match=words):
            await agent.propose(**REVIEW | {"text": "x"} | change)
    assert len(await digests(person)) == 1
    with pytest.raises(InvalidArgumentError, match="no digest"):
        await person.decide(digest="%" * 12, approve=True)
    with pytest.raises(InvalidArgumentError, match="no page token"):
        await agent.list_assets(page_token="-1")
