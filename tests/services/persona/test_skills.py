import asyncio
import json
import threading
from contextlib import aclosing
from dataclasses import replace

import pytest

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import Ferrum, NotFoundError, PreconditionError
from ferrum.client.context import OPERATOR, USE
from ferrum.host.dispatch import Dispatcher
from ferrum.services.persona.service import PersonaService
from tests.anthropic_mock import AnthropicMock, Failure, events
from tests.databases import long_on_postgres, on_sqlite_only
from tests.services.inference import tiny_checkpoint
from tests.support import eventually, write_files

DEPLOY = {"kind": pb.KIND_SKILL, "name": "deploy"}
PROMPT = "Run the deploy script."


@pytest.fixture
def settings(stored_settings, tmp_path):
    return replace(stored_settings, model_cache=tmp_path / "models")


@pytest.fixture(autouse=True)
async def skill(person):
    await person.set_asset(**DEPLOY, text=PROMPT, description="Ship it")


@pytest.fixture
def drafts(person, dispatcher):
    async def settled():
        await eventually(lambda: not dispatcher.background_work)
        return [one.asset.version for one in (await person.list_proposals()).proposals]

    return settled


@pytest.fixture
def served_by(dispatcher, context):
    def client(api, scopes=context.scopes):
        keys = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": api.url}
        return Ferrum(dispatcher, replace(context, providers=keys, scopes=scopes)).persona

    return client


async def report(client, outcomes, comment="forgot the migrations", **arguments):
    """Which of the outcomes, + or -, drafted which version."""
    arguments |= {"name": "deploy", "comment": comment}
    answers = [await client.record_feedback(success=one == "+", **arguments) for one in outcomes]
    return {at: one.drafted_version for at, one in enumerate(answers, 1) if one.drafted_version}


async def test_calls_and_outcomes_are_counted_and_a_retry_counts_once(agent, person):
    for _ in range(3):
        used = await agent.use_skill(name="Deploy")
    assert (used.text, used.version) == (PROMPT, 1)
    await asyncio.gather(*(report(agent, "-", request_id="r") for _ in range(4)))
    await report(agent, "+", "fine")
    await person.set_asset(**DEPLOY, text="Second")
    await report(agent, "+", "")
    (asset,) = (await agent.list_assets(kind=pb.KIND_SKILL)).assets
    counts = [(t.calls, t.successes, t.failures) for t in (asset.version.tally, asset.skill.total)]
    assert counts == [(1, 1, 0), (4, 2, 1)]
    assert asset.skill.total.last_used_at == asset.version.tally.last_used_at
    assert asset.skill.total.last_used_at.seconds
    listed = (await person.list_feedback(name="deploy")).feedback
    assert [(f.version, f.comment) for f in listed] == [
        (2, ""),
        (1, "fine"),
        (1, "forgot the migrations"),
    ]


@on_sqlite_only
async def test_a_draft_waits_for_the_minimum_and_comes_once_even_if_rejected(agent, person, drafts):
    assert await report(agent, "----+--") == {5: 2}
    (draft,) = await drafts()
    assert (draft.source.author, draft.description) == (pb.AUTHOR_TEMPLATE, "Ship it")
    assert draft.text.startswith(PROMPT)
    assert draft.text.count("- forgot the migrations") == 1
    assert draft.reason.startswith("4 of 5 attempts with version 1 failed. Drafted without a model")
    assert "ANTHROPIC_API_KEY" in draft.reason
    assert (await agent.use_skill(name="deploy")).text == PROMPT
    await person.decide(digest=draft.digest, approve=False)
    assert await report(agent, "---") == {}


@long_on_postgres
async def test_thresholds_are_per_skill_and_count_only_the_version_in_force(agent, person, drafts):
    await person.configure_skill(name="deploy", failure_threshold=0.5)
    await person.configure_skill(name="deploy", min_attempts=2)
    assert await report(agent, "+-+--") == {5: 2}
    (first,) = await drafts()
    await person.decide(digest=first.digest, approve=True)
    assert await report(agent, "---", version=1) == {}
    assert await report(agent, "--") == {2: 3}
    (second,) = await drafts()
    assert second.text.startswith(f"{first.text}\n- 2 of 2 attempts with version 2 failed")
    other = await person.set_asset(kind=pb.KIND_SKILL, name="other", text="x")
    assert (other.asset.skill.failure_threshold, other.asset.skill.min_attempts) == (0.3, 5)


@pytest.mark.long
async def test_concurrent_feedback_from_two_hosts_is_all_kept_and_drafts_once(
    agent, settings, dispatcher, context, drafts
):
    async with aclosing(Dispatcher(lambda _: PersonaService(settings, dispatcher))) as second:
        clients = [agent, Ferrum(second, context).persona] * 15
        drafted = await asyncio.gather(*(report(client, "-") for client in clients))
    assert [one for one in drafted if one] == [{1: 2}]
    assert len(await drafts()) == 1
    assert (await agent.get_asset(**DEPLOY)).asset.version.tally.failures == 30


@on_sqlite_only
@pytest.mark.parametrize("decided_meanwhile", [False, True])
async def test_feedback_does_not_wait_for_the_model_nor_an_approval_cover_its_words(
    served_by, person, drafts, decided_meanwhile
):
    release = threading.Event()
    with AnthropicMock(lambda _: release.wait(30) and "```\nMigrate, then deploy.\n```") as api:
        try:
            assert await report(served_by(api), "------") == {5: 2}
            (seen,) = [one.asset.version for one in (await person.list_proposals()).proposals]
            assert seen.source.author == pb.AUTHOR_TEMPLATE
            if decided_meanwhile:
                await person.decide(digest=seen.digest, approve=True)
        finally:
            release.set()
        pending = await drafts()
    (request,) = api.requests
    assert all(words in json.dumps(request.body) for words in (PROMPT, "forgot the migrations"))
    if decided_meanwhile:
        assert (pending, (await person.use_skill(name="deploy")).text) == ([], seen.text)
        return
    (draft,) = pending
    assert (draft.number, draft.text) == (2, "Migrate, then deploy.")
    assert (draft.source.author, "by claude-mock" in draft.reason) == (pb.AUTHOR_MODEL, True)
    with pytest.raises(NotFoundError, match="rewritten"):
        await person.decide(digest=seen.digest, approve=True)
    await person.decide(digest=draft.digest, approve=True)
    assert (await person.use_skill(name="deploy")).text == draft.text


@pytest.mark.long
@on_sqlite_only
async def test_a_bad_reply_leaves_the_template_s_draft_and_says_why(served_by, agent, person):
    with pytest.raises(PreconditionError, match="no recorded failure"):
        await person.draft_revision(name="deploy")
    await report(agent, "-")
    for reply, cause in [
        (Failure(401, "authentication_error", "no"), "key"),
        (events("Half a pro", "max_tokens"), "didn't finish"),
        ("  ", "empty"),
        ("x" * 20_001, "too long"),
        (PROMPT, "only repeated"),
        (None, "only repeated"),
    ]:
        with AnthropicMock(lambda body, reply=reply: reply or json.dumps(body["messages"])) as api:
            operator = served_by(api, frozenset({USE, OPERATOR}))
            draft = (await operator.draft_revision(name="deploy")).proposal.asset.version
        assert (draft.number, draft.source.author) == (2, pb.AUTHOR_TEMPLATE)
        assert cause in draft.reason.partition("without a model: ")[2]


@on_sqlite_only
async def test_a_model_that_is_not_ready_is_not_pulled(
    dispatcher, context, settings, tmp_path, drafts
):
    write_files(tmp_path / "tiny", tiny_checkpoint.files())
    agent = Ferrum(dispatcher, replace(context, model=str(tmp_path / "tiny"))).persona
    await report(agent, "-----")
    (draft,) = await drafts()
    assert "isn't downloaded and converted" in draft.reason
    assert not list(settings.model_cache.rglob("*.gguf"))
