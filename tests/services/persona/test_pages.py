"""What changes between two pages repeats no entry and loses none."""

import pytest

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.services.persona import values
from tests.databases import long_on_postgres


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@long_on_postgres
async def test_the_log_and_the_feedback_grow_between_two_pages(person):
    async def add(text):
        await person.log_interaction(text=text)
        await person.record_feedback(name="deploy", success=True, comment=text)

    await person.set_asset(kind=pb.KIND_SKILL, name="deploy", text="Ship it.")
    for text in "abc":
        await add(text)
    log = await person.search_interactions(limit=2)
    feedback = await person.list_feedback(name="deploy", limit=2)
    await add("d")
    log.MergeFrom(await person.search_interactions(page_token=log.next_page_token))
    feedback.MergeFrom(
        await person.list_feedback(name="deploy", page_token=feedback.next_page_token)
    )
    assert [entry.text for entry in log.interactions] == ["c", "b", "a"]
    assert [report.comment for report in feedback.feedback] == ["c", "b", "a"]


@long_on_postgres
async def test_a_page_of_proposals_is_decided_before_the_next_is_read(agent, person, monkeypatch):
    monkeypatch.setattr(values, "now", lambda: 1_800_000_000_000_000)  # as on a coarse clock
    for name in "abc":
        await agent.propose(kind=pb.KIND_PROMPT, name=name, text="Be brief.")
    first = await person.list_proposals(limit=2)
    await person.decide(digest=first.proposals[0].asset.version.digest, approve=False)
    last = await person.list_proposals(page_token=first.next_page_token)
    assert sorted(one.asset.name for one in (*first.proposals, *last.proposals)) == ["a", "b", "c"]
