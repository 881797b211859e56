import asyncio
import json
from dataclasses import replace
from decimal import Decimal

import pytest

from ferrum.adapters.tools import choose
from ferrum.api.metering.v1.metering_pb2 import UNIT_USD, Labels
from ferrum.client import LimitExceededError
from ferrum.services.agent.executors.protocol import PausedError
from tests.anthropic_mock import Failure, events
from tests.host_mock import HANG
from tests.services.agent.loop.helpers import (
    FILES,
    FIRST,
    FIX,
    TITLE,
    call,
    calls,
    last_words,
    results,
)
from tests.support import eventually, git

SECOND = replace(FIRST, number=2, findings=["it broke test_half"])


async def test_a_bug_is_fixed_through_tools(session, host, workspace, assignment, episode, ferrum):
    loop = session(
        calls(("read_file", {"path": "sums.py"}), ("run_tests", {}), said="Let me look."),
        call("edit_file", **FIX),
        call("run_tests", paths=["test_sums.py"]),
        "Fixed.",
    )
    assert await loop.attempt(FIRST) == ""

    assert git(workspace, "status", "--short") == "M sums.py"
    assert last_words(host.requests[0]).startswith(TITLE)
    source, red, _, green = (result["content"] for result in results(host.requests[-1]))
    assert source.endswith(f"content:\n{FILES['sums.py']}")
    assert "assert 7 == 10" in red
    assert '"status": "passed"' in green
    assert [one.name for one in episode] == ["read_file", "run_tests", "edit_file", "run_tests"]
    assert json.loads((assignment.records / "state.json").read_text()) == {
        "notes": "",
        "files_read": ["sums.py"],
        "files_changed": ["sums.py"],
        "tests": "test_sums.py: passed (1 passed, 0 failed)",
        "failures": [],
        "changed_since_tests": False,
    }
    charged = await ferrum.metering.list_usage(only=Labels(task="double", agent="ferrum"))
    assert len(charged.rows) == 4


async def test_every_way_to_change_a_file_reaches_the_state(session, assignment):
    patch = "*** Begin Patch\n*** Add File: b.txt\n+b\n*** End Patch\n"
    reply = calls(
        ("write_file", {"path": "a.txt", "content": "a"}),
        ("apply_patch", {"patch": patch}),
        ("run_command", {"argv": ["touch", "c.txt"], "apply_changes": True}),
        ("run_command", {"argv": ["touch", "discarded.txt"]}),
    )
    await session(reply, "Done.").attempt(FIRST)
    state = json.loads((assignment.records / "state.json").read_text())
    assert state["files_changed"] == ["a.txt", "b.txt", "c.txt"]


async def test_the_tools_are_the_catalogues_without_the_ways_out(session, host):
    await session("Done.").attempt(FIRST)
    offered = {tool["name"]: tool for tool in host.requests[0].body["tools"]}
    del offered["keep_notes"]
    assert len(offered) == 10
    for tool in choose(list(offered)):
        assert offered[tool.name]["description"] == tool.description
        properties = offered[tool.name]["input_schema"]["properties"]
        assert properties.items() <= tool.schema["properties"].items()
        assert not properties.keys() & {"workspace", "job_id", "isolation"}


async def test_nothing_outside_the_clone_can_be_reached(session, host, workspace, ferrum):
    (outside := workspace.with_name("held_out.py")).write_text("SECRET")
    check = await ferrum.runner.run_command(argv=["echo", "SECRET"])
    reply = calls(
        ("read_file", {"path": str(outside)}),
        ("write_file", {"path": "../held_out.py", "content": ""}),
        ("read_file", {"path": "held_out.py", "workspace": str(workspace.parent)}),
        ("get_job", {"job_id": check.job_id}),
        ("run_tests", {"job_id": check.job_id}),
        ("git_commit", {"message": "Done"}),
        ("memory_search", {"query": "check"}),
        ("run_command", {"argv": ["cat", str(outside)]}),
    )
    await session(reply, "Done.").attempt(FIRST)
    *refused, command = results(host.requests[-1])
    assert [result["is_error"] for result in refused] == [True] * 7
    assert '"exit_code": 1' in command["content"]
    assert "SECRET" not in json.dumps(host.requests[-1].body)
    assert outside.read_text() == "SECRET"


async def test_a_bad_call_is_explained_to_the_model(session, host):
    bad = {
        "the tools are: ": ("x" * 99, {}),
        "the arguments are: path, offset": ("read_file", {"file": "sums.py"}),
        "`offset`": ("read_file", {"path": "sums.py", "offset": "one"}),
        "`path`": ("read_file", {}),
        "return n + 2": ("edit_file", {**FIX, "old_text": "return n + 3"}),
        "must be a string": ("keep_notes", {"text": 3}),
        "shorten it": ("keep_notes", {"text": "x" * 5000}),
    }
    assert await session(calls(*bad.values()), "Done.").attempt(FIRST) == ""
    for words, result in zip(bad, results(host.requests[-1]), strict=True):
        assert result["is_error"]
        assert words in result["content"]


async def test_only_the_first_of_very_many_calls_are_made(session, host):
    reply = calls(*(("read_file", {"path": f"{n}.py"}) for n in range(200)))
    await session(reply, "Done.").attempt(FIRST)
    assert len(results(host.requests[-1])) == 20
    assert last_words(host.requests[-1]) == "Only your first 20 calls were made."


async def test_a_loop_is_warned_of_once_and_then_ends_the_attempt(session, host):
    remark = await session(call("run_command", argv=["date", "+%T.%N"])).attempt(FIRST)
    assert remark.startswith("the agent was looping, with the same result 5 times in a row: run_")
    warned = ["You are looping" in last_words(request) for request in host.requests]
    assert warned == [False] * 4 + [True]


async def test_a_loop_of_many_calls_at_once_is_noticed(session, host):
    reply = calls(*(("read_file", {"path": f"{n}.py"}) for n in range(8)))
    assert "the same error 4 times in a row" in await session(reply).attempt(FIRST)
    assert len(host.requests) == 4


async def test_a_model_that_heeds_the_warning_goes_on(session, workspace):
    missing = call("read_file", path="missing.py")
    assert await session(*[missing] * 3, call("edit_file", **FIX), "Done.").attempt(FIRST) == ""
    assert "n * 2" in (workspace / "sums.py").read_text()


async def test_each_attempt_has_a_limit_of_steps(session, host):
    loop = session(*(call("read_file", path=f"{n}.py") for n in range(9)), max_steps=3)
    for attempt in (FIRST, SECOND):
        assert await loop.attempt(attempt) == "the agent reached its limit of 3 steps"
    assert len(host.requests) == 6


async def test_a_reply_that_is_cut_off_is_not_acted_on(session, host, workspace):
    remark = await session(calls(("edit_file", FIX), stop_reason="max_tokens")).attempt(FIRST)
    assert git(workspace, "status", "--short") == ""
    assert "cut off" in last_words(host.requests[1])
    assert "too long to finish" in remark


async def test_a_refusal_ends_the_attempt_and_leaves_the_next_one_sound(session):
    loop = session(events("", "refusal"), "Done.")
    assert await loop.attempt(FIRST) == "the model declined to go on"
    assert await loop.attempt(SECOND) == ""


async def test_the_next_attempt_continues_the_conversation_with_the_findings(session, host):
    loop = session(call("edit_file", **FIX), "Done.")
    await loop.attempt(FIRST)
    await loop.attempt(SECOND)
    _, before, after = (request.body["messages"] for request in host.requests)
    assert after[:-1] == [*before, {"role": "assistant", "content": "Done."}]
    assert "- it broke test_half" in after[-1]["content"]


async def test_a_paused_attempt_carries_on_where_it_was(session, host, episode):
    loop = session(call("edit_file", **FIX), Failure(429, "rate_limit_error", "Wait"), "Done.")
    with pytest.raises(PausedError):
        await loop.attempt(FIRST)
    assert await loop.attempt(FIRST) == ""
    _, refused, repeated = host.requests
    assert repeated.body == refused.body
    assert [one.name for one in episode] == ["edit_file"]


async def test_a_nearly_spent_budget_gets_shorter_replies_and_is_never_passed(
    session, host, ferrum
):
    await ferrum.metering.set_budget(labels=Labels(run="run-1"), unit=UNIT_USD, limit="0.35")
    dear = (calls(("read_file", {"path": f"{n}.py"}), output_tokens=1000) for n in range(40))
    with pytest.raises(LimitExceededError) as raised:
        await session(*dear).attempt(FIRST)
    assert raised.value.reason == "budget"
    asked = [request.body["max_tokens"] for request in host.requests]
    assert list(dict.fromkeys(asked)) == [16_000, 4000, 1000]
    [budget] = (await ferrum.metering.list_budgets(run="run-1")).budgets
    assert Decimal("0.25") < Decimal(budget.spent) <= Decimal("0.35")


async def test_an_attempt_ends_when_its_time_is_up(session):
    loop = session([*events("Hm")[:2], HANG])
    assert await loop.attempt(replace(FIRST, seconds=0)) == "the agent ran out of time"


async def test_cancelling_leaves_the_host(session, host):
    working = asyncio.create_task(session([*events("Hm")[:2], HANG]).attempt(FIRST))
    await eventually(lambda: host.requests)
    working.cancel()
    await eventually(host.left.is_set)
    await asyncio.wait([working])
    assert working.cancelled()


async def test_calls_that_were_interrupted_have_results_in_the_next_attempt(session, host, episode):
    reply = calls(("edit_file", FIX), ("run_command", {"argv": ["sleep", "99"]}), ("git_diff", {}))
    loop = session(reply, "Done.")
    working = asyncio.create_task(loop.attempt(FIRST))
    await eventually(lambda: len(episode) == 2)
    working.cancel()
    await asyncio.wait([working])
    assert await loop.attempt(SECOND) == ""
    assert [result["is_error"] for result in results(host.requests[-1])] == [False, True, True]
