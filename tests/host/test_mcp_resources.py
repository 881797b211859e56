"""Resources, prompts, completion and content, as the official client sees them."""

import base64
import json
import re
from contextlib import aclosing
from dataclasses import replace
from urllib.parse import quote

import pytest
from mcp import Client, MCPError
from mcp_types import PromptReference, ResourceTemplateReference

from ferrum.host import mcp_door
from ferrum.host.catalogue import Catalogue
from ferrum.host.dispatch import Dispatcher
from ferrum.host.mcp_door import mcp_server
from ferrum.host.scopes import allows
from tests.host.conformance.fixture import PNG, FixtureService, fixture_catalogue
from tests.host.test_mcp import call, every_era

pytestmark = every_era


@pytest.fixture
def connect(dispatcher, context, mode):
    def connect(catalogue=None, context=context, channel=dispatcher):
        return Client(mcp_server(catalogue or Catalogue.everyday(), channel, context), mode=mode)

    return connect


@pytest.fixture
async def fixture(connect):
    async with (
        aclosing(Dispatcher(lambda _: FixtureService(None, None))) as channel,
        connect(fixture_catalogue(), channel=channel) as client,
    ):
        yield client


async def read(client, uri):
    (contents,) = (await client.read_resource(uri)).contents
    assert contents.uri == uri
    return contents


async def failure(request):
    with pytest.raises(MCPError) as raised:
        await request
    return raised.value.error


async def listed(client):
    return (
        [resource.uri for resource in (await client.list_resources()).resources],
        [t.name for t in (await client.list_resource_templates()).resource_templates],
        [prompt.name for prompt in (await client.list_prompts()).prompts],
    )


async def test_a_jobs_output_is_a_resource(connect):
    async with connect() as client:
        job = await call(client, "run_command", argv=["sh", "-c", "echo ünï; echo bad >&2"])
        stdout = await read(client, f"ferrum://jobs/{job['job_id']}/stdout")
        assert (stdout.text, stdout.mime_type) == ("ünï\n", "text/plain")
        assert (await read(client, f"ferrum://jobs/{job['job_id']}/stderr")).text == "bad\n"
        wrong = await failure(client.read_resource(f"ferrum://jobs/{job['job_id']}/stdin"))
        assert (wrong.code, "one of stdout, stderr" in wrong.message) == (-32602, True)


async def test_a_running_jobs_output_isnt_given_as_empty(connect, monkeypatch):
    monkeypatch.setattr(mcp_door, "PATIENCE_SECONDS", 0.05)
    async with connect() as client:
        job = await call(client, "run_command", argv=["sleep", "60"])
        error = await failure(client.read_resource(f"ferrum://jobs/{job['job_id']}/stdout"))
    assert "still running" in error.message


async def test_episodes_are_resources_and_the_query_picks_a_root(connect, context, tmp_path):
    (other := tmp_path.resolve() / "other root").mkdir()
    two_roots = replace(context, roots=(*context.roots, other))
    async with connect(Catalogue.of(["memory"]), two_roots) as client:
        id = (await call(client, "episode_log", task="Mend it", workspace=str(other)))["id"]
        query = f"?workspace={quote(str(other), safe='')}"
        (found,) = json.loads((await read(client, f"ferrum://episodes{query}")).text)["episodes"]
        episode = await read(client, f"ferrum://episodes/{id}{query}")
        assert "several roots" in (await failure(client.read_resource("ferrum://episodes"))).message
    assert (found["id"], found["task"]) == (id, "Mend it")
    assert (json.loads(episode.text)["episode"], episode.mime_type) == (found, "application/json")


async def test_prompts_carry_the_users_words_and_name_only_listed_tools(connect, workspace):
    async with connect() as client:
        asked = {
            '["tests/test_a.py"]': ("fix_tests", {"tests": "tests/test_a.py", "workspace": ""}),
            "Call `run_tests` and": ("fix_tests", None),
            "Accept {braces}": ("test_first", {"task": "Accept {braces}"}),
        }
        for words, request in asked.items():
            (message,) = (await client.get_prompt(*request)).messages
            assert message.role == "user"
            assert words in message.content.text
            assert str(workspace) in message.content.text
            named = set(re.findall(r"`(\w+)`", message.content.text)) - {"paths"}
            assert {"run_tests"} < named <= Catalogue.everyday().tools.keys()


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("fix_test", {}, "did you mean fix_tests?"),
        ("test_first", {"task": ""}, "`task` is required"),
        ("test_first", {"tsk": "a"}, "did you mean `task`"),
    ],
)
async def test_a_wrong_request_for_a_prompt_has_invalid_params(connect, name, arguments, words):
    async with connect() as client:
        error = await failure(client.get_prompt(name, arguments))
    assert error.code == -32602
    assert words in error.message


async def test_an_enum_argument_is_completed(connect):
    output = ResourceTemplateReference(uri="ferrum://jobs/{job_id}/{stream}")
    async with connect() as client:

        async def complete(ref, name, value):
            return (await client.complete(ref, {"name": name, "value": value})).completion.values

        assert await complete(output, "stream", "") == ["stdout", "stderr"]
        assert await complete(output, "stream", "STDE") == ["stderr"]
        assert await complete(PromptReference(name="fix_tests"), "tests", "") == []
        unknown = ResourceTemplateReference(uri="ferrum://nothing/{id}")
        assert (await failure(complete(unknown, "id", ""))).code == -32602


async def test_a_scope_filters_the_lists_and_the_rest_is_told_why(connect, context):
    async with connect() as client:
        assert await listed(client) == (
            ["ferrum://episodes"],
            ["job_output", "job_record", "episodes", "episode", "run_report"],
            ["fix_tests", "test_first"],
        )
    narrow = replace(context, servers=frozenset({"runner"}))
    async with connect(Catalogue.everyday().listing(lambda m: allows(narrow, m)), narrow) as client:
        assert await listed(client) == ([], ["job_output", "job_record"], [])
        for request in (client.read_resource("ferrum://episodes"), client.get_prompt("fix_tests")):
            assert (await failure(request)).data["status"] == "PERMISSION_DENIED"


async def test_what_is_besides_the_list_answers_to_its_name(connect):
    async with connect(Catalogue([]).besides(Catalogue.of(["coding", "memory"]))) as client:
        assert await listed(client) == ([], [], [])
        assert (await client.get_prompt("fix_tests")).messages
        assert json.loads((await read(client, "ferrum://episodes")).text)["episodes"] == []


async def test_a_missing_resource_has_the_code_of_its_era(fixture, mode):
    for uri in ("test://nothing", "test://failure/NOT_FOUND", "", "test://template/1/2/data"):
        error = await failure(fixture.read_resource(uri))
        assert (error.code, error.data["uri"]) == (-32002 if mode == "legacy" else -32602, uri)
    assert len(str(await failure(fixture.read_resource("test://" + "a" * 1_000_000)))) < 5000


async def test_other_failures_have_the_same_code_in_both_eras(fixture):
    for status, code in {"INVALID_ARGUMENT": -32602, "UNAVAILABLE": -32603}.items():
        for request in (
            fixture.read_resource(f"test://failure/{status}"),
            fixture.get_prompt("failure", {"status": status}),
        ):
            error = await failure(request)
            assert (error.code, error.message) == (code, "it was meant to fail")
            assert error.data["status"] == status


async def test_bytes_are_a_blob_and_a_variable_is_decoded(fixture):
    picture = await read(fixture, "test://static-binary")
    assert (base64.b64decode(picture.blob), picture.mime_type) == (PNG, "image/png")
    assert (await read(fixture, "test://template/a%2Fb%20%C3%A9/data")).text == '{"id":"a/b é"}'


async def test_content_in_a_result_comes_once_as_blocks_of_its_own(fixture):
    result = await fixture.call_tool("test_multiple_content_types")
    rest, text, image, archive = result.content
    assert json.loads(rest.text) == result.structured_content == {"caption": "Three."}
    assert (text.text, base64.b64decode(image.data)) == ("One.", PNG)
    assert (archive.resource.uri, archive.resource.blob) == ("test://archive", "UEs=")
