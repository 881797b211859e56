"""`ferrum mcp --connect`, and servers that a setting places at another address."""

import asyncio
import json

import pytest
from mcp import MCPError

from ferrum.client import connect
from ferrum.host.catalogue import Catalogue
from tests.anthropic_mock import AnthropicMock
from tests.postgres import free_port
from tests.services.agent.samples import FIX, PROJECT
from tests.serving import create_token, ferrum_serve, front
from tests.support import eventually, make_repository, run_cli, write_files


@pytest.fixture
def server(environ, workspace):
    with ferrum_serve(environ, "--root", workspace) as server:
        yield server


@pytest.fixture(params=["url", "grpc"])
def address(request, server):
    return getattr(server, request.param)


@pytest.fixture
def elsewhere(environ, server, tmp_path):
    """A caller that has a token, and a data folder of its own."""
    return environ | {"FERRUM_HOME": str(tmp_path / "other"), "FERRUM_TOKEN": server.token}


async def test_a_front_offers_what_the_server_does(server, address, elsewhere, workspace, tmp_path):
    async with front(address, elsewhere, mode="legacy") as client:
        everyday = Catalogue.everyday()
        assert [tool.name for tool in (await client.list_tools()).tools] == list(everyday.tools)
        assert [p.name for p in (await client.list_prompts()).prompts] == list(everyday.prompts)
        assert str(workspace) in client.instructions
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

        server.process.terminate()
        server.process.wait()
        lost = await client.call_tool("list_roots", {})
        assert (lost.is_error, "no connection" in lost.content[0].text) == (True, True)
        doors = ["--http", server.url.removeprefix("http://"), "--grpc", server.grpc]
        with ferrum_serve(server.environ, "--root", workspace, *doors, token_name="unused"):

            async def answers():
                return not (await client.call_tool("list_roots", {})).is_error

            await eventually(answers)
    assert not (tmp_path / "other").exists()


async def test_a_front_lists_what_its_token_has_and_says_why_it_cant_start(
    address, elsewhere, environ
):
    token = create_token(environ, "models", "--server", "inference", "--read-only")
    async with front(address, elsewhere | {"FERRUM_TOKEN": token}) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
    assert names == {"count_tokens", "generate_wait", "model_describe", "model_list"}
    closed = f"{address.rpartition(':')[0]}:{free_port()}"
    for where, token, words in [
        (address, "wrong", "unknown or revoked"),
        (address, "", "set FERRUM_TOKEN"),
        (closed, "t", "no connection to Ferrum"),
    ]:
        done = run_cli("mcp", "--connect", where, environ=elsewhere | {"FERRUM_TOKEN": token})
        assert (done.stdout, words in done.stderr, "Traceback" in done.stderr) == ("", True, False)
        assert done.returncode


def test_a_wrong_address_is_told_what_to_use(server, elsewhere):
    http = server.url.removeprefix("http://")
    for arguments, words in [
        ([http], "for its HTTP port"),
        ([f"http://{server.grpc}"], "for its gRPC port"),
        ([f"grpcs://{server.grpc}"], "the address that `ferrum serve` printed"),
        ([f"{http}/mcp"], "begins with http://"),
        (["http://127.0.0.1:99999"], "must be a URL"),
        ([f"http://me:hush@{http}"], "no login"),
        ([server.grpc, "--root", "/elsewhere"], "doesn't reach /elsewhere"),
    ]:
        said = run_cli("mcp", "--connect", *arguments, environ=elsewhere).stderr
        assert (words in said, said.count("\n"), "hush" in said) == (True, 1, False), said


def calls_of(server, name):
    return [entry for entry in server.log() if entry["svc"] == name]


def test_a_placed_server_takes_the_calls_of_other_servers(server, elsewhere, workspace, tmp_path):
    write_files(workspace, {"test_a.py": "def test_a(): pass"})
    # The server reads this file too, from its next start, and mustn't send calls on to itself.
    settings = f'runner_address = "{server.grpc}"\nrunner_token = "{server.token}"\n'
    write_files(tmp_path, {"user/.config/ferrum/ferrum.toml": settings})
    server.process.terminate()
    server.process.wait()
    del elsewhere["FERRUM_TOKEN"]
    down = run_cli("call", "run_tests", "--root", workspace, environ=elsewhere)
    assert f"no connection to Ferrum at {server.grpc}" in down.stderr
    options = ["--root", workspace, "--grpc", server.grpc]
    with ferrum_serve(server.environ, *options, token_name="unused") as again:
        done = run_cli("call", "run_tests", "--root", workspace, environ=elsewhere)
        assert json.loads(done.stdout)["status"] == "passed"
        assert calls_of(again, "runner")
        assert not calls_of(again, "coding")


async def test_a_run_uses_the_model_and_key_of_a_placed_server(environ, workspace, tmp_path):
    make_repository(workspace, PROJECT)
    environ["HF_HUB_OFFLINE"] = "1"
    with AnthropicMock(lambda _: f"```\n{FIX}\n```") as api:
        models = {"FERRUM_HOME": str(tmp_path / "models"), "FERRUM_MODEL": "claude-theirs"}
        models |= {"ANTHROPIC_API_KEY": "theirs", "ANTHROPIC_BASE_URL": api.url}
        async with connect([], environ) as ferrum:  # a daemon from before the setting was made
            await ferrum.daemon.get_status()
        with ferrum_serve(environ | models, "inference") as server:
            placed = {"FERRUM_INFERENCE_ADDRESS": server.grpc, "FERRUM_TOKEN": server.token}
            done = run_cli("run", workspace, "--json", environ=environ | placed)
            run_cli("daemon", "stop", environ=environ | models)
    assert json.loads(done.stdout)["tasks"][0]["status"] == "verified"
    assert {(r.api_key, r.body["model"]) for r in api.requests} == {("theirs", "claude-theirs")}


def test_a_placement_of_no_server_is_refused(environ):
    placed = {"FERRUM_RUNER_ADDRESS": "localhost:1", "FERRUM_TOKEN": "t"}
    done = run_cli("call", "list_roots", environ=environ | placed)
    assert (done.returncode, "FERRUM_RUNER_ADDRESS names no server" in done.stderr) == (2, True)
