import csv
import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.api.inference.v1.inference_pb2 import ToolCall
from ferrum.api.metering.v1.metering_pb2 import UNIT_TOKENS, Labels
from ferrum.client import LimitExceededError
from ferrum.services.agent.executors.loop.turns import Exchange, Turn, size
from tests.anthropic_mock import Failure
from tests.services.agent.loop.helpers import (
    FIRST,
    FIX,
    TITLE,
    big_files,
    blocks,
    call,
    calls,
    reads,
    results,
)
from tests.support import write_files

BOUND = 40_000
TOO_LONG = Failure(400, "invalid_request_error", "prompt is too long")


def text_bytes(value):
    """Of all the strings in a request."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return sum(map(text_bytes, value))
    return size(value) if isinstance(value, str) else 0


async def test_long_work_stays_under_the_bound_and_keeps_what_matters(
    session, host, workspace, assignment
):
    write_files(workspace, big_files(30))
    start = calls(("keep_notes", {"text": "PLAN: multiply"}), ("run_tests", {}), ("edit_file", FIX))
    loop = session(start, *reads(30), "Done.", prompt_bytes=BOUND)
    assert await loop.attempt(FIRST) == ""

    assert len(host.requests) == 32
    assert max(text_bytes(request.body) for request in host.requests) <= BOUND
    for number, request in enumerate(host.requests[2:]):
        made = [block["id"] for block in blocks(request) if block["type"] == "tool_use"]
        assert made == [result["tool_use_id"] for result in results(request)]
        assert f"line of file {number}," in results(request)[-1]["content"]
    conversations = [request.body["messages"] for request in host.requests]
    opening = conversations[-1][0]["content"]
    assert opening.startswith(TITLE)
    for fact in ("PLAN: multiply", "Files changed: sums.py", "assert 7 == 10", "changed since"):
        assert fact in opening

    # Each other prompt begins with the one before it, which the host has cached.
    compactions = sum(after[: len(before)] != before for before, after in pairwise(conversations))
    assert 3 < compactions < 16
    summaries = (assignment.records / "summaries.md").read_text()
    assert summaries.count("(mechanical, since no model for it is ready)") == compactions
    assert big_files(1)["big0.txt"] in (assignment.records / "transcript.md").read_text()
    rows = (assignment.records / "prompts.tsv").read_text().splitlines()
    sizes = [int(row["prompt_bytes"]) for row in csv.DictReader(rows, delimiter="\t")]
    assert len(sizes) == 32
    assert BOUND * 0.75 < max(sizes) <= BOUND


async def test_the_newest_findings_outlast_a_compaction(session, host, workspace):
    write_files(workspace, big_files(8))
    loop = session("Done.", *reads(8), "Done.", prompt_bytes=BOUND)
    await loop.attempt(FIRST)
    await loop.attempt(replace(FIRST, number=2, findings=["it broke test_half"]))
    assert "it broke test_half" in host.requests[-1].body["messages"][0]["content"]


async def test_a_call_larger_than_the_prompt_is_made_and_summarized(session, host, workspace):
    huge = call("write_file", path="huge.txt", content="x" * 2 * BOUND)
    await session(huge, "Done.", prompt_bytes=BOUND).attempt(FIRST)
    assert (workspace / "huge.txt").stat().st_size == 2 * BOUND
    assert text_bytes(host.requests[-1].body) <= BOUND
    assert "Files changed: huge.txt" in json.dumps(host.requests[-1].body)


async def test_a_prompt_that_the_host_finds_too_long_is_shortened(session, host, workspace):
    write_files(workspace, big_files(3))
    assert await session(*reads(3), TOO_LONG, "Done.").attempt(FIRST) == ""
    refused, shortened = (text_bytes(request.body) for request in host.requests[-2:])
    assert shortened < refused * 0.75


async def test_a_prompt_that_cannot_be_short_enough_ends_the_task(session, workspace):
    write_files(workspace, big_files(3))
    with pytest.raises(LimitExceededError, match="too long"):
        await session(*reads(3), TOO_LONG).attempt(FIRST)


async def test_a_prompt_too_long_for_the_budget_is_shortened(session, host, workspace, ferrum):
    write_files(workspace, big_files(4))
    await ferrum.metering.set_budget(labels=Labels(run="run-1"), unit=UNIT_TOKENS, limit="70000")
    assert await session(*reads(4), "Done.").attempt(FIRST) == ""
    assert max(text_bytes(request.body) for request in host.requests) < 70_000


@given(st.lists(st.tuples(st.sampled_from("aé€😀"), st.integers(0, 3000)), max_size=20))
def test_results_share_their_room_and_short_ones_stay_whole(shapes):
    texts = [letter * count for letter, count in shapes]
    turn = Turn(exchanges=[Exchange(ToolCall(), text) for text in texts])
    shown = [message.content for message in turn.messages(2000)[1:]]
    assert sum(map(size, shown)) <= 2000
    for text, pruned in zip(texts, shown, strict=True):
        assert pruned == text or (size(text) > 2000 // len(texts) and "cut here" in pruned)
