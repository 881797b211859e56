"""`ferrum mcp --connect`, and servers that a setting places at another address."""

import asyncio
import json
from functools import partial

import pytest
from mcp import MCPError

from ferrum.host.catalogue import Catalogue
from tests.anthropic_mock import AnthropicMock
from tests.postgres import free_port
from tests.services.agent.samples import FIX, PROJECT
from tests.serving import ferrum_serve, front
from tests.support import eventually, make_repository, write_files


@pytest.fixture
def server(shared_server):
    return shared_server


@pytest.fixture(params=["url", "grpc"])
def address(request, server):
    return getattr(server, request.param)


@pytest.fixture
def elsewhere(environ, server):
    """A caller that has a token, and a data folder of its own."""
    return environ | {"FERRUM_TOKEN": server.token}


async def test_a_front_offers_what_the_server_does(server, address, elsewhere, shared_root, home):
    async with front(address, elsewhere, mode="legacy") as client:
        everyday = Catalogue.everyday()
        assert [tool.name for tool in (await client.list_tools()).tools] == list(everyday.tools)
        assert [p.name for p in (await client.list_prompts()).prompts] == list(everyday.prompts)
        assert str(shared_root) in client.instructions
        job = (await client.call_tool("run_command", {"argv": ["echo", "hi"]})).structured_content
        output = await client.read_resource(f"ferrum://jobs/{job['job_id']}/stdout")
        assert output.contents[0].text == "hi\n"
        with pytest.raises(MCPError, match="no job") as missing:
            await client.read_resource("ferrum://jobs/none/stdout")
        assert missing.value.code == -32002
        assert "no.txt" in (await client.call_tool("read_file", {"path": "no.txt"})).content[0].text

        call = asyncio.create_task(client.call_tool("run_command", {"argv": ["sleep", "100"]}))
        await eventually(server.sleepers)
        call.cancel()
        await eventually(lambda: not server.sleepers())
    assert not home.exists()


@pytest.mark.long
async def test_a_front_outlasts_a_restart_of_its_server(environ, workspace):
    with ferrum_serve(environ, "--root", workspace) as server:
        caller = environ | {"FERRUM_TOKEN": server.token}
        async with (
            front(server.url, caller, mode="legacy") as by_http,
            front(server.grpc, caller, mode="legacy") as by_grpc,
        ):

            async def answers():
                return [await client.call_tool("list_roots", {}) for client in (by_http, by_grpc)]

            async def both_work():
                return not any(answer.is_error for answer in await answers())

            assert await both_work()
            server.process.terminate()
            server.process.wait()
            for lost in await answers():
                assert (lost.is_error, "no connection" in lost.content[0].text) == (True, True)
            doors = ["--http", server.url.removeprefix("http://"), "--grpc", server.grpc]
            with ferrum_serve(environ, "--root", workspace, *doors, token_name="unused"):
                await eventually(both_work)


def test_a_front_lists_what_its_token_has_and_says_why_it_cant_start(
    cli, server, address, environ, request
):
    async def tools():
        async with front(address, environ | {"FERRUM_TOKEN": token}) as client:
            return {tool.name for tool in (await client.list_tools()).tools}

    limited = ("token", "create", request.node.callspec.id, "--server", "inference", "--read-only")
    token = cli(*limited, **server.environ).stdout.strip()
    assert asyncio.run(tools()) == {"count_tokens", "generate_wait", "model_describe", "model_list"}
    closed = f"{address.rpartition(':')[0]}:{free_port()}"
    for where, wrong, code, words in [
        (address, "wrong", 2, "unknown or revoked"),
        (address, "", 2, "set FERRUM_TOKEN"),
        (closed, "t", 1, "no connection to Ferrum"),
    ]:
        done = cli("mcp", "--connect", where, code=code, FERRUM_TOKEN=wrong)
        assert (done.stdout, words in done.stderr) == ("", True)


def test_a_wrong_address_is_told_what_to_use(cli, server):
    http = server.url.removeprefix("http://")
    for code, arguments, words in [
        (1, [http], "for its HTTP port"),
        (1, [f"http://{server.grpc}"], "for its gRPC port"),
        (1, [f"grpcs://{server.grpc}"], "the address that `ferrum serve` printed"),
        (2, [f"{http}/mcp"], "begins with http://"),
        (2, ["http://127.0.0.1:99999"], "must be a URL"),
        (2, [f"http://me:hush@{http}"], "no login"),
        (2, [server.grpc, "--root", "/elsewhere"], "doesn't reach /elsewhere"),
    ]:
        said = cli("mcp", "--connect", *arguments, code=code, FERRUM_TOKEN=server.token).stderr
        assert (words in said, said.count("\n"), "hush" in said) == (True, 1, False), said


def calls_of(server, name):
    return [entry for entry in server.log() if entry["svc"] == name]


@pytest.mark.long
def test_a_placed_server_takes_the_calls_of_other_servers(cli, environ, workspace, user, tmp_path):
    write_files(workspace, {"test_a.py": "def test_a(): pass"})
    address, token = f"127.0.0.1:{free_port()}", cli("token", "create", "placed").stdout.strip()
    # The server reads this file too, and mustn't send calls on to itself.
    settings = f'runner_address = "{address}"\nrunner_token = "{token}"\n'
    write_files(user, {".config/ferrum/ferrum.toml": settings})
    run_tests = partial(cli, "call", "run_tests", FERRUM_HOME=str(tmp_path / "other"))
    assert f"no connection to Ferrum at {address}" in run_tests(code=1).stderr
    with ferrum_serve(environ, "--root", workspace, "--grpc", address) as server:
        assert json.loads(run_tests().stdout)["status"] == "passed"
        assert calls_of(server, "runner")
        assert not calls_of(server, "coding")


@pytest.mark.long
def test_a_run_uses_the_model_and_key_of_a_placed_server(cli, environ, workspace, tmp_path):
    make_repository(workspace, PROJECT)
    environ["HF_HUB_OFFLINE"] = "1"
    with AnthropicMock(lambda _: f"```\n{FIX}\n```") as api:
        models = {"FERRUM_HOME": str(tmp_path / "models"), "FERRUM_MODEL": "claude-theirs"}
        models |= {"ANTHROPIC_API_KEY": "theirs", "ANTHROPIC_BASE_URL": api.url}
        cli("report", "--list")  # starts a daemon, from before the setting was made
        with ferrum_serve(environ | models, "inference") as server:
            placed = {"FERRUM_INFERENCE_ADDRESS": server.grpc, "FERRUM_TOKEN": server.token}
            try:
                done = cli("run", "--json", **placed)
            finally:
                cli("daemon", "stop", **models)
    assert json.loads(done.stdout)["tasks"][0]["status"] == "verified"
    assert {(r.api_key, r.body["model"]) for r in api.requests} == {("theirs", "claude-theirs")}


def test_a_placement_of_no_server_is_refused(cli):
    placed = {"FERRUM_RUNER_ADDRESS": "localhost:1", "FERRUM_TOKEN": "t"}
    refused = cli("call", "list_roots", code=2, **placed)
    assert "FERRUM_RUNER_ADDRESS names no server" in refused.stderr
