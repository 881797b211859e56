"""Progress, from a servicer to the official client."""

import threading
from collections import defaultdict
from contextlib import aclosing, nullcontext
from dataclasses import replace
from itertools import pairwise

import pytest
from mcp import Client
from mcp.client._memory import InMemoryTransport

from ferrum.api.coding.v1.coding_pb2 import ListDirResponse
from ferrum.client import Ferrum
from ferrum.host import mcp_progress
from ferrum.host.catalogue import Catalogue
from ferrum.host.dispatch import Dispatcher
from ferrum.host.mcp_door import mcp_server
from ferrum.host.registry import server_name
from tests.anthropic_mock import AnthropicMock
from tests.host.conformance.fixture import FixtureService, fixture_catalogue
from tests.host.test_mcp import BROKEN, call, ended, every_era
from tests.support import eventually, make_repository


class Reports(list):
    def __init__(self, then=lambda message: None):
        self._then = then

    async def __call__(self, progress, total, message):
        self.append((progress, total, message))
        self._then(message)

    async def until(self, number):
        await eventually(lambda: len(self) >= number)

    def rise(self):
        return all(earlier[0] < later[0] for earlier, later in pairwise(self))


class Hasty(FixtureService):
    async def count(self, request, context):
        for done in range(1000):
            yield self.pb.Step(progress={"done": done})
        yield self.pb.Step(text="Counted.")


class Mute(FixtureService):
    async def count(self, request, context):
        for step in ():
            yield step


def connect(catalogue, channel, context, mode):
    """By JSON-RPC. Given the server itself, the client would bypass that and send no token."""
    return Client(InMemoryTransport(mcp_server(catalogue, channel, context)), mode=mode)


async def count(servicer, context, reports=None, mode="legacy"):
    async with (
        aclosing(Dispatcher(lambda _: servicer(None, None))) as channel,
        connect(fixture_catalogue(), channel, context, mode) as client,
    ):
        return await client.call_tool("test_tool_with_progress", progress_callback=reports)


@every_era
async def test_a_stream_reports_progress_and_its_last_message_is_the_result(
    context, mode, monkeypatch
):
    class Heeding(FixtureService):
        async def count(self, request, context):
            for number, done in enumerate((0, 50, 100), start=1):
                yield self.pb.Step(progress={"done": done, "total": 100})
                await reports.until(number)
            yield self.pb.Step(text="Counted.")

    monkeypatch.setattr(mcp_progress, "HEARTBEAT_SECONDS", 600)
    result = await count(Heeding, context, reports := Reports(), mode)
    assert reports == [(0, 100, None), (50, 100, None), (100, 100, None)]
    assert result.structured_content == {"text": "Counted."}


async def test_a_stream_is_a_plain_call_for_rest_and_the_shell(context):
    async with aclosing(Dispatcher(lambda _: Hasty(None, None))) as channel:
        tool = fixture_catalogue().find("test_tool_with_progress")
        assert await tool.call(Ferrum(channel, context), {}) == {"text": "Counted."}


async def test_a_flood_of_reports_is_thinned(context):
    result = await count(Hasty, context, reports := Reports())
    assert len(reports) < 100
    assert result.structured_content == {"text": "Counted."}


async def test_a_stream_with_no_message_is_an_error(context):
    result = await count(Mute, context)
    assert (result.is_error, result.content[0].text) == (True, "Count ended without a result")


@every_era
async def test_a_call_with_nothing_to_say_shows_that_it_goes_on(
    dispatcher, context, monkeypatch, mode
):
    async def list_dir(request, context):
        await seen.until(2)
        return ListDirResponse()

    monkeypatch.setattr(dispatcher.service("coding"), "list_dir", list_dir)
    monkeypatch.setattr(mcp_progress, "HEARTBEAT_SECONDS", 0.2)
    async with connect(Catalogue.everyday(), dispatcher, context, mode) as client:
        result = await client.call_tool("list_dir", progress_callback=(seen := Reports()))
    assert not result.is_error
    assert seen.rise()
    assert all(message.startswith("still working after") for *_, message in seen)


@pytest.mark.long
async def test_agent_status_says_what_the_run_does_and_the_run_leaves_a_report(
    dispatcher, context, workspace, monkeypatch
):
    """The model answers only once the client has heard that it is being asked."""
    heard = threading.Event()
    servers_by_trace = defaultdict(set)

    def span(method, context):
        servers_by_trace[context.trace_id].add(server_name(method))
        return nullcontext(context)

    monkeypatch.setattr("ferrum.host.dispatch.span", span)

    def reply(_):
        assert heard.wait(40)
        return "```\ndef add(a, b):\n    return a + b\n```"

    make_repository(workspace, BROKEN | {"TASKS.md": "- [ ] Fix *add* <b>\n  id: add\n"})
    with AnthropicMock(reply) as api:
        reports = Reports(lambda message: api.requests and heard.set())
        keys = {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": api.url}
        context = replace(context, providers=keys)
        async with connect(Catalogue.everyday(), dispatcher, context, "auto") as client:
            id = (await call(client, "agent_start", model="claude-sonnet-4-6"))["run_id"]
            arguments = {"run_id": id, "wait_seconds": 45}
            await client.call_tool("agent_status", arguments, progress_callback=reports)
            run = await ended(client, id)
            (report,) = (await client.read_resource(f"ferrum://runs/{id}/report")).contents
            link = report.text.split("Episode: ")[1].split()[0]
            (episode,) = (await client.read_resource(link)).contents
    assert run["status"] == "finished"
    assert reports.rise()
    assert [r for r in reports if r[:2] == (pytest.approx(0, abs=0.01), 1) and "add: " in str(r[2])]
    assert report.mime_type == "text/markdown"
    assert report.text.startswith(f"# {id}: finished\n\n- Verified: 1 of 1\n")
    assert "## T1. Fix \\*add\\* \\<b>\n\n- Id: add\n- Status: verified\n" in report.text
    assert "- Branch: ferrum/add\n" in report.text
    assert id in episode.text
    # Its work goes on after the call that began it, and is still a part of that call's trace.
    (whole,) = [servers for servers in servers_by_trace.values() if "inference" in servers]
    assert whole >= {
        "agent",
        "coding",
        "evals",
        "graph",
        "learning",
        "memory",
        "metering",
        "runner",
    }
