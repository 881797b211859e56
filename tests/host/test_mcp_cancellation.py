"""A client that cancels a call ends the job's process, through whichever door it came."""

import asyncio
import secrets
from contextlib import aclosing, suppress

import psutil
import pytest
from mcp import Client
from mcp.client.sse import sse_client

from ferrum.client.daemon import DaemonChannel
from tests.anthropic_mock import AnthropicMock
from tests.host.http_door import http_door
from tests.host.test_mcp import call, every_era, stdio
from tests.serving import ferrum_serve
from tests.support import eventually, make_repository, write_files


def running(argv):
    """A process that has ended has no arguments, even before it is reaped."""
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == argv]


def long_sleep():
    return ["sleep", f"600.{secrets.randbelow(10**9)}"]


async def cancel_once_begun(client, tool, arguments, argv):
    waiting = asyncio.create_task(client.call_tool(tool, arguments))
    await eventually(lambda: running(argv) or waiting.done())
    assert not waiting.done(), waiting.result()
    waiting.cancel()
    with suppress(asyncio.CancelledError):
        await waiting


async def check_that_cancelling_ends_a_job(client):
    argv = long_sleep()
    await cancel_once_begun(client, "run_command", {"argv": argv}, argv)
    await eventually(lambda: not running(argv))
    assert (await call(client, "run_command", argv=["true"]))["exit_code"] == 0


async def test_on_stdio_and_through_a_second_service(workspace, environ):
    argv = long_sleep()
    write_files(workspace, {"test_a.py": f"import subprocess\nsubprocess.run({argv})\n"})
    async with stdio("--root", workspace, environ=environ, mode="legacy") as client:
        await cancel_once_begun(client, "run_tests", {}, argv)
        await eventually(lambda: not running(argv))
        assert await call(client, "list_dir")


@every_era
@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_over_http(settings, dispatcher, context, path, mode):
    async with (
        http_door(settings, dispatcher, context) as url,
        Client(sse_client(url + path) if path == "/sse" else url + path, mode=mode) as client,
    ):
        await check_that_cancelling_ends_a_job(client)


async def test_through_the_daemon(settings, environ, context):
    async with (
        aclosing(DaemonChannel(settings.home, environ)) as daemon,
        http_door(settings, daemon, context) as url,
    ):
        for mode in ("legacy", "2026-07-28"):
            async with Client(f"{url}/mcp", mode=mode) as client:
                await check_that_cancelling_ends_a_job(client)


@pytest.mark.long
async def test_leaving_a_wait_in_the_daemon_ends_neither_the_run_nor_the_server(workspace, environ):
    """Its test never ends, so the run stays where it is until it is stopped."""
    argv = long_sleep()
    stalling = f"import subprocess\n\n\ndef test_a():\n    subprocess.run({argv})\n"
    make_repository(workspace, {"test_a.py": stalling, "TASKS.md": "- [ ] Mend test_a.py\n"})
    with AnthropicMock(lambda _: "") as api:
        keys = {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": api.url}
        async with stdio("--root", workspace, environ=environ | keys, mode="legacy") as client:
            id = (await call(client, "agent_start", model="claude-sonnet-4-6"))["run_id"]
            arguments = {"run_id": id, "wait_seconds": 45}
            await cancel_once_begun(client, "agent_status", arguments, argv)
            assert (await call(client, "agent_status", run_id=id))["run"]["status"] == "running"
            assert running(argv)
            await call(client, "agent_stop", run_id=id)
            await eventually(lambda: not running(argv))


@pytest.mark.long
async def test_through_a_front_for_a_remote_server(workspace, environ):
    with ferrum_serve(environ, "--root", workspace) as server:
        with_token = environ | {"FERRUM_TOKEN": server.token}
        for address, mode in ((server.grpc, "2026-07-28"), (server.url, "legacy")):
            async with stdio("--connect", address, environ=with_token, mode=mode) as client:
                await check_that_cancelling_ends_a_job(client)
