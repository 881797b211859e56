"""No agent is served a word that a person hasn't approved, by any way in."""

import pytest
from mcp import Client, MCPError, StdioServerParameters

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import PermissionDeniedError
from ferrum.host.catalogue import Catalogue
from tests.host.network.conftest import doors, server_context  # noqa: F401
from tests.support import FERRUM, run_cli

KINDS = ("profile", "preference", "prompt", "skill")
MARK = "xylophone"


async def everything_served(client):
    """The answers of every tool, resource and prompt that reads, as one text."""
    calls = [("persona_context", {"task": f"deploy {MARK}"}), ("persona_list", {})]
    calls += [("skill_use", {"name": "deploy"})]
    calls += [("skill_feedback", {"name": "deploy", "success": True})]
    uris = []
    for kind in KINDS:
        for version in range(4):
            asset = {"kind": kind, "name": "deploy"}
            uris.append(f"ferrum://persona/{kind}/deploy?version={version}")
            calls += [
                ("persona_get", asset | {"version": version}),
                ("persona_get", asset | {"version": version, "include_unapproved": True}),
                ("persona_diff", asset | {"from_version": version}),
                ("persona_diff", asset | {"to_version": version}),
            ]
    unread = {"persona_propose", "interaction_log", "interaction_forget", "interaction_search"}
    assert {name for name, _ in calls} == Catalogue.of(["persona"]).tools.keys() - unread
    answers = [await client.call_tool(name, arguments) for name, arguments in calls]
    answers.append(await client.get_prompt("persona", {"task": f"deploy {MARK}"}))
    for uri in uris:
        try:
            answers.append(await client.read_resource(uri))
        except MCPError as error:
            answers.append(error)
    return "\n".join(map(repr, answers))


async def write_everywhere(client):
    words = dict.fromkeys(("text", "description", "said_by", "reason"), f"deploy {MARK}")
    calls = [
        ("persona_propose", {"kind": kind, "name": name, **words})
        for kind in KINDS
        for name in ("deploy", MARK)
    ]
    calls += [("interaction_log", {"text": f"deploy {MARK}", "said_by": "user"})]
    calls += [("skill_feedback", {"name": "deploy", "success": False, "comment": MARK})] * 5
    for name, arguments in calls:
        result = await client.call_tool(name, arguments)
        assert not result.is_error, result
    assert result.structured_content["drafted_version"] == 3


@pytest.mark.long
async def test_on_stdio_words_are_served_only_after_the_person_s_command(environ, person):
    async def served(client):
        prompt = await client.get_prompt("persona", {"task": "anything", "max_tokens": "500"})
        resource = await client.read_resource("ferrum://persona/profile/deploy")
        return prompt.messages[0].content.text, resource.contents[0].text

    await person.set_asset(kind=pb.KIND_PROFILE, name="deploy", text="Deploy with care")
    server = StdioServerParameters(command=FERRUM, args=["mcp", "persona"], env=environ)
    async with Client(server) as client:
        proposed = {"kind": "profile", "name": "deploy", "text": MARK}
        await client.call_tool("persona_propose", proposed)
        assert not any(MARK in text for text in await served(client))

        (proposal,) = (await person.list_proposals()).proposals
        approval = run_cli("persona", "approve", proposal.asset.version.digest, environ=environ)
        assert approval.returncode == 0
        assert all(MARK in text for text in await served(client))


async def test_over_mcp_even_an_operator_s_token_is_an_agent_s(doors, person):  # noqa: F811
    for kind in KINDS[1:]:  # so the profile has no version in force
        await person.set_asset(kind=f"KIND_{kind.upper()}", name="deploy", text="Deploy with care")
    async with doors.mcp(token=await doors.issue(operator=True)) as client:
        await write_everywhere(client)
        proposals = (await person.list_proposals()).proposals
        for proposal in proposals[::3]:
            await person.decide(digest=proposal.asset.version.digest, approve=False)
        served = await everything_served(client)
    assert "Deploy with care" in served
    assert MARK not in served

    source = proposals[0].asset.version.source
    assert (source.author, source.principal) == (pb.AUTHOR_AGENT, "token:other")


async def test_what_is_kept_for_people_is_refused_to_agents(ferrum, person):
    agent, skill = ferrum.persona, {"kind": pb.KIND_SKILL, "name": "deploy"}
    await agent.propose(**skill, text="x")
    (proposal,) = (await person.list_proposals()).proposals
    for call, arguments in [
        (agent.decide, {"digest": proposal.asset.version.digest, "approve": True}),
        (agent.list_proposals, {}),
        (agent.set_asset, skill | {"text": "x"}),
        (agent.roll_back, skill),
        (agent.remove_asset, skill),
        (agent.get_asset, skill | {"include_unapproved": True}),
        (agent.diff_versions, skill | {"include_unapproved": True}),
        (agent.configure_skill, {"name": "deploy"}),
        (agent.list_feedback, {"name": "deploy"}),
        (agent.draft_revision, {"name": "deploy"}),
    ]:
        with pytest.raises(PermissionDeniedError, match="operator scope"):
            await call(**arguments)


async def test_feedback_arrives_by_its_plain_route(doors, person):  # noqa: F811
    await person.set_asset(kind=pb.KIND_SKILL, name="deploy", text="Deploy with care")
    for body, code, words in [
        ('{"name": "Deploy", "success": false, "comment": "late"}', 200, '"failures":1'),
        ('{"name": "deploy"}', 400, "`success` is required"),
        ('{"name": "other", "success": true}', 404, "no skill 'other'"),
        ('{"name": "deploy", "success": true, "comment": "\\ud800"}', 400, "`comment`"),
    ]:
        reply = await doors.http.post("/feedback", content=body)
        assert (reply.status_code, words in reply.text) == (code, True), reply.text
    (report,) = (await person.list_feedback(name="deploy")).feedback
    assert (report.comment, report.source.principal) == ("late", "token:test")
