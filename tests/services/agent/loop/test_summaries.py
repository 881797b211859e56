from dataclasses import replace

import pytest

from ferrum.api.inference.v1.inference_pb2 import Charge, ToolCall
from ferrum.client import from_json
from ferrum.services.agent.executors.loop import LoopExecutor
from ferrum.services.agent.executors.loop.summaries import Summarizer
from ferrum.services.agent.executors.loop.turns import Exchange, Turn
from tests.anthropic_mock import Failure, events, in_turn
from tests.host_mock import HANG
from tests.services.agent.loop.helpers import FIRST, MODEL, call
from tests.services.inference import tiny_checkpoint
from tests.services.inference.helpers import pull
from tests.support import write_files

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
READ = from_json({"name": "read_file", "arguments": {"path": "a.py"}}, ToolCall)
TURNS = [Turn(said="Looking.", exchanges=[Exchange(READ, "no such\nfile", failed=True)])]
LOG = 'Said: Looking.\nread_file {"path": "a.py"} -> error: no such file'


def routed(assignment, *models):
    context = replace(assignment.ferrum.context, routing={"FERRUM_ROUTE_SUMMARY": ",".join(models)})
    return replace(assignment, ferrum=assignment.ferrum.using(context))


async def test_a_model_that_is_not_there_is_not_downloaded(assignment, settings):
    summary = await Summarizer(routed(assignment, SMALL), Charge()).summarize(TURNS, 1000)
    assert (summary.text, summary.source) == (LOG, "mechanical, since no model for it is ready")
    assert not list(settings.model_cache.rglob("*smollm*"))


async def test_the_first_model_of_the_route_that_is_ready_writes_it(assignment, host):
    host.reply = in_turn("It isn't there.")
    summarizer = Summarizer(routed(assignment, SMALL, f"anthropic/{MODEL}"), Charge())
    summary = await summarizer.summarize(TURNS, 1000)
    assert (summary.text, summary.source) == ("It isn't there.", f"written by {MODEL}")
    assert host.requests[0].body["messages"][0]["content"].startswith(LOG)


@pytest.mark.parametrize(
    ("reply", "cause"), [(Failure(529, "overloaded_error", "Busy"), "Busy"), (" ", "wrote nothing")]
)
async def test_a_summary_that_fails_is_made_mechanically(assignment, host, reply, cause):
    host.reply = in_turn(reply)
    summary = await Summarizer(routed(assignment, MODEL), Charge()).summarize(TURNS, 1000)
    assert summary.text == LOG
    assert cause in summary.source


async def test_a_model_that_was_too_slow_is_not_asked_again(assignment, host, monkeypatch):
    host.reply = in_turn([*events("Hm")[:2], HANG])
    summarizer = Summarizer(routed(assignment, MODEL), Charge())
    with monkeypatch.context() as patch:
        patch.setattr("ferrum.services.agent.executors.loop.summaries.MAX_SECONDS", 0)
        first = await summarizer.summarize(TURNS, 1000)
    host.reply = in_turn("In time.")
    assert "took more than" in first.source
    assert await summarizer.summarize(TURNS, 1000) == first


@pytest.mark.long
async def test_the_local_model_summarizes_for_the_hosted_one(assignment, hosted, host, tmp_path):
    write_files(tmp_path / "tiny", tiny_checkpoint.files(max_position_embeddings=2048))
    await pull(assignment.ferrum, tiny := str(tmp_path / "tiny"))
    long = call("write_file", path="notes.txt", content="Doubling is not adding two.\n" * 500)
    host.reply = in_turn(long, "Done.")
    loop = LoopExecutor(hosted, prompt_bytes=20_000).take(routed(assignment, tiny))
    assert await loop.attempt(FIRST) == ""

    heading, source, fenced = (assignment.records / "summaries.md").read_text().split("\n\n", 2)
    assert (heading, source) == ("## Turns 1 to 1", f"(written by {tiny})")
    summary = fenced.strip().strip("`").strip()
    assert summary
    assert host.requests[-1].body["messages"][0]["content"].endswith(summary)
    rows = (await assignment.ferrum.metering.list_usage()).rows
    assert [row.purpose for row in rows] == ["code", "summary", "code"]
