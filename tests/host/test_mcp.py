"""`ferrum mcp` as the official client sees it."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from ferrum.client import connect
from ferrum.host import mcp_door
from ferrum.host.catalogue import Catalogue
from tests.anthropic_mock import AnthropicMock
from tests.support import FERRUM, git, make_repository

BROKEN = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "TASKS.md": "- [ ] Fix add\n",
}

every_era = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])


def stdio(*arguments, environ, cwd="/", mode="auto"):
    command = StdioServerParameters(
        command=FERRUM, args=["mcp", *map(str, arguments)], env=environ, cwd=cwd
    )
    return Client(command, mode=mode)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def ended(client, run_id):
    while True:
        run = (await call(client, "agent_status", run_id=run_id, wait_seconds=45))["run"]
        if run["status"] != "running":
            return run


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_a_client_fixes_a_failing_test_and_commits(workspace, environ):
    make_repository(workspace, BROKEN)
    async with stdio("--root", workspace, environ=environ, mode="legacy") as client:
        red = await call(client, "run_tests")
        assert (red["status"], red["failed"]) == ("failed", 1)
        (match,) = (await call(client, "grep", pattern="def add"))["matches"]
        assert "a - b" in (await call(client, "read_file", path=match["path"]))["content"]
        await call(client, "edit_file", path="calc.py", old_text="a - b", new_text="a + b")
        green = await call(client, "run_tests")
        assert (green["status"], green["passed"]) == ("passed", 1)
        assert "+    return a + b" in (await call(client, "git_diff"))["diff"]
        commit = (await call(client, "git_commit", message="Fix add"))["commit"]
    assert git(workspace, "log", "-1", "--format=%H %s") == f"{commit} Fix add"
    assert git(workspace, "status", "--porcelain") == ""


async def test_a_server_can_be_named_and_the_roots_given_by_a_variable(workspace, environ):
    (workspace / "a.txt").write_text("hello")
    variable = {"FERRUM_WORKSPACE_ROOTS": str(workspace)}
    async with stdio("coding", environ=environ | variable) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == list(Catalogue.of(["coding"]).tools)
        assert "there is no tool 'memory_store'" in await refusal(client, "memory_store", text="a")
        assert (await call(client, "read_file", path="a.txt"))["content"] == "hello"


async def test_a_wrong_call_is_a_tool_error_and_the_server_goes_on(workspace, environ):
    async with stdio(environ=environ, cwd=workspace) as client:
        assert "did you mean `path`" in await refusal(client, "read_file", pth="a")
        assert "`path` is required" in await refusal(client, "read_file")
        assert "16 MiB" in await refusal(client, "write_file", path="a", content="a" * 17_000_000)
        assert (await call(client, "list_dir"))["entries"] == []


@pytest.mark.parametrize(
    "folder", ["/", *(pytest.param(one, marks=pytest.mark.long) for one in ("~", "~/.."))]
)
async def test_the_working_folder_is_no_root_where_desktop_clients_start(environ, folder):
    async with stdio(environ=environ, cwd=folder.replace("~", environ["HOME"])) as client:
        assert (await client.list_tools()).tools
        assert "--root DIR" in await refusal(client, "list_dir")


@pytest.mark.long
async def test_two_servers_edit_one_file_at_once_and_every_edit_lands(workspace, environ):
    (workspace / "a.txt").write_text("".join(f"line {n}.\n" for n in range(20)))
    async with (
        stdio(environ=environ, cwd=workspace) as a,
        stdio(environ=environ, cwd=workspace) as b,
    ):
        await asyncio.gather(
            *(
                call(
                    client, "edit_file", path="a.txt", old_text=f"line {n}.", new_text=f"done {n}."
                )
                for n, client in enumerate([a, b] * 10)
            )
        )
    assert (workspace / "a.txt").read_text() == "".join(f"done {n}.\n" for n in range(20))


async def test_long_work_answers_running_and_can_be_polled(dispatcher, context, monkeypatch):
    monkeypatch.setattr(mcp_door, "PATIENCE_SECONDS", 0.05)
    async with Client(mcp_door.mcp_server(Catalogue.everyday(), dispatcher, context)) as client:
        job = await call(client, "run_command", argv=["sh", "-c", "sleep 1; echo done"])
        assert job["status"] == "running"
        while job["status"] == "running":
            job = await call(client, "get_job", job_id=job["job_id"])
    assert (job["status"], job["stdout"]) == ("exited", "done\n")


@asynccontextmanager
async def at_the_daemon(root, environ):
    """As `stdio`, without a process of its own."""
    async with (
        connect([root], environ) as ferrum,
        Client(mcp_door.mcp_server(Catalogue.everyday(), ferrum.channel, ferrum.context)) as client,
    ):
        yield client


@pytest.mark.long
async def test_two_clients_share_one_daemon_without_mixing_roots_or_keys(tmp_path, environ, home):
    async def work(name, api):
        folder = make_repository(
            tmp_path / name, BROKEN | {"TASKS.md": f"- [ ] Fix add for {name}\n"}
        )
        keys = {"ANTHROPIC_API_KEY": f"key-{name}", "ANTHROPIC_BASE_URL": api.url}
        async with at_the_daemon(folder, environ | keys) as client:
            started = await call(client, "agent_start", model="claude-sonnet-4-6")
            run = await ended(client, started["run_id"])
            assert [task["status"] for task in run["tasks"]] == ["verified"]
            assert git(folder, "branch", "--list", "ferrum/*") == f"ferrum/fix-add-for-{name}"
            return run["id"]

    with AnthropicMock(lambda _: "```\ndef add(a, b):\n    return a + b\n```") as api:
        run_of_one, _ = await asyncio.gather(work("one", api), work("two", api))
        async with at_the_daemon(tmp_path / "two", environ) as keyless:
            assert "no run" in await refusal(keyless, "agent_status", run_id=run_of_one)
            assert "outside" in await refusal(
                keyless, "agent_start", workspace=str(tmp_path / "one")
            )
            assert "API_KEY" in await refusal(keyless, "agent_start", model="claude-sonnet-4-6")

    sent = {(r.api_key, "add for one" in json.dumps(r.body)) for r in api.requests}
    assert sent == {("key-one", True), ("key-two", False)}
    assert not [f for f in home.rglob("*") if f.is_file() and b"key-one" in f.read_bytes()]
