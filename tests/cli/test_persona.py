import asyncio
import json
import re
from contextlib import aclosing
from dataclasses import replace

import pytest

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import Ferrum
from ferrum.client.context import AGENT
from ferrum.host.host import Host
from tests.anthropic_mock import AnthropicMock


@pytest.fixture
def persona(cli):
    return lambda *arguments, **options: cli("persona", *arguments, **options).output


@pytest.fixture
def propose(settings, environ, context):
    async def call(**arguments):
        async with aclosing(Host(settings, environ)) as host:
            await Ferrum(host, context).persona.propose(kind=pb.KIND_PROMPT, **arguments)

    return lambda **arguments: asyncio.run(call(**arguments))


def digests(shown):
    return re.findall(r"^([0-9a-f]{12})  ", shown, re.M)


def test_a_person_reads_the_diff_then_approves_rejects_and_rolls_back(persona, propose):
    assert "Nothing waits" in persona("pending")
    persona("set", "Prompt", "review", "Be kind.")
    propose(name="review", text="Be brief.", reason="Reviews ran long")
    propose(name="review", text="Be rude.")
    shown = persona("pending")
    assert "  | -Be kind.\n  | +Be brief.\n" in shown
    assert "Reason: Reviews ran long" in shown
    brief, rude = digests(shown)
    assert persona("approve", brief) == "The prompt review, version 2, is in force.\n"
    assert "Version 2 came into force since" in persona("pending")
    assert "is rejected" in persona("reject", rude, "--reason", "No")
    assert "Be brief." in persona("context", "review this")
    assert "+Be rude." in persona("diff", "prompt", "review", "--to", 3)
    assert "version 1, is in force" in persona("rollback", "prompt", "review")
    history = persona("show", "prompt", "review")
    states = re.findall(r"^  \d  \w{12}  (.*?)\. From (an? \w+)", history, re.M)
    assert states == [
        ("rejected", "an agent"),
        ("approved, but no longer in force", "an agent"),
        ("in force", "a person"),
    ]
    assert "no version has the digest" in persona("approve", "0" * 12, code=2)
    persona("remove", "prompt", "review")
    assert "Nothing is in force" in persona("list")


def test_an_agent_s_text_stays_text_and_hides_nothing(cli, persona, propose):
    odd = "a\x1b[2J\x9b\x08\u202e\U000e0041\ufe0f\u3164\u2028b"
    forged = f"{odd}\n{'0' * 12}  prompt safe, version 1"
    propose(name="x", text=forged, description=odd, said_by=odd, reason=forged)
    shown = persona("pending")
    assert r"+a\x1b[2J\x9b\x08\u202e\U000e0041\ufe0f\u3164\u2028b" in shown
    (digest,) = digests(shown)
    as_json = persona("pending", "--json")
    assert json.loads(as_json)["proposals"][0]["asset"]["version"]["text"] == forged
    shown += as_json + persona("show", "prompt", "x") + persona("approve", digest)
    shown += persona("list") + persona("context", "prompt safe") + persona("diff", "prompt", "x")
    persona("log", "add", forged, "--said-by", odd)
    shown += persona("log", "search")
    assert re.fullmatch("[ -~\n]+", shown)


def test_a_file_gives_the_same_text_however_it_was_saved(persona, workspace):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "latin-1"):
        (workspace / "p.md").write_bytes("Café\r\nfirst\r\n".encode(encoding))
        stored = json.loads(persona("set", "prompt", "p", "--file", "p.md", "--json"))
        version = stored["asset"]["version"]
        assert (version["number"], version["text"]) == (1, "Café\nfirst")
    assert "either" in persona("set", "prompt", "p", code=2)
    assert "aren't UTF-8" in persona("set", "prompt", "p", "a\udcff", code=2)


def test_the_log_is_searched_past_a_page_and_forgotten(cli, persona):
    ids = [persona("log", "add", f"tabs {n} " + "x " * 3900).strip() for n in range(5)]
    first = cli("persona", "log", "search", "--limit", 4, "--json")
    assert [entry["id"] for entry in json.loads(first.stdout)["interactions"]] == ids[:0:-1]
    rest = persona("log", "search", *first.stderr.removeprefix("For more, add ").split())
    assert re.findall(r"interaction-\w+", rest) == ids[:1]
    assert "forgotten: 2" in persona("log", "forget", *ids[:2])
    assert persona("log", "search", "tabs").count("interaction-") == 3


def test_a_failing_skill_is_drafted_and_then_revised_by_the_model(persona, no_daemon):
    persona("set", "skill", "deploy", "Run the script.")
    assert "over 30% of 1 or more" in persona("skill", "configure", "deploy", "--min-attempts", 1)
    with AnthropicMock(lambda _: "Migrate, then run the script.") as api:
        model = {"FERRUM_MODEL": "claude-mock"}
        assert "is drafted" in persona("skill", "report", "deploy", "failure", "no tables", **model)
        assert "| +- no tables" in persona("pending")
        model |= {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": api.url}
        revised = persona("skill", "revise", "deploy", **model)
    assert "From Ferrum, with a model" in revised
    assert "| +Migrate, then run the script." in revised
    assert "| no tables" in persona("skill", "feedback", "deploy")


def test_the_list_of_all_approvals_shows_a_proposal_without_its_colours(cli, propose, no_daemon):
    propose(name="review", text="Be brief.")
    shown = cli("approvals").stdout
    assert (len(digests(shown)), "x1b" in shown) == (1, False)


def test_the_prompts_that_a_team_installed_are_shown(persona, settings, environ, context):
    async def install():
        async with aclosing(Host(settings, environ)) as host:
            team = Ferrum(host, replace(context, scopes=context.scopes | {AGENT}))
            await team.persona.use_skill(name="planner", namespace="team", bundled="Plan it.")

    asyncio.run(install())
    assert "| Plan it." in persona("list", "-n", "team")
    assert "in force. From Ferrum" in persona("show", "skill", "planner", "-n", "team")
