import json
from collections import Counter
from decimal import Decimal

import pytest
from atif import Trajectory

from ferrum.client import InvalidArgumentError
from ferrum.host.validation import validate
from ferrum.learning import Outcome, Prompt, read_traces, to_atif
from ferrum.services.learning.episodes import to_request
from tests.services.learning.support import (
    assistant,
    atif,
    atif_step,
    counts,
    lines,
    ran,
    read,
    sample,
    used,
    user,
)

FIX = "Fix the failing test."
# Tool calls, prompt tokens and output tokens; cached tokens; the calls that failed; the outcome.
SAMPLES = {
    "claude-code-2.1.358-session.jsonl": ((4, 5600, 250), 5000, [0], "passed", FIX),
    "claude-code-2.1.358-stream.jsonl": ((4, 5600, 250), 5000, [0], "passed", ""),
    "claude-code-2.1.358-budget-result.json": ((0, 2240, 100), 2000, [], "unknown", ""),
    "codex-0.177.3-rollout.jsonl": ((3, 4400, 200), 4000, [0], "passed", FIX),
    "atif-from-claude-code-2.1.358-session.json": ((4, 5600, 250), 5000, [0], "unknown", FIX),
    "mini-swe-agent-2.4.6.traj.json": ((4, 4400, 200), 0, [0], "passed", FIX),
    "mini-swe-agent-bare-list.traj.json": (
        (10, 0, 0),
        0,
        [0, 7],
        "unknown",
        "GitHub Issue: SyntaxEr",
    ),
    "openai-agents-trace.jsonl": ((3, 4400, 200), 0, [0], "passed", FIX),
    "swe-agent-pydicom-1458.traj": (
        (12, 122_612, 1369),
        0,
        [5, 6, 7],
        "unknown",
        "Pixel Representation a",
    ),
    "swe-agent-marshmallow-1867.traj": ((13, 0, 0), 0, [], "unknown", "TimeDelta serializatio"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_gives_its_counts_and_the_same_again_from_its_export(name):
    (trace,) = read_traces(sample(name))
    failed = [number for number, call in enumerate(trace.calls) if call.failed]
    found = counts(trace), trace.usage.cached_tokens, failed, trace.outcome, trace.task[:22]
    assert found == SAMPLES[name]
    assert "/home/dev" not in repr(trace)
    Trajectory.model_validate(exported := to_atif(trace))
    (again,) = read(exported)
    for field in ("id", "revision", "task", "calls", "usage", "cost", "outcome", "started_at"):
        assert getattr(again, field) == getattr(trace, field)


@pytest.mark.parametrize("name", [name for name, about in SAMPLES.items() if about[3] == "passed"])
def test_a_failure_and_what_mended_it_are_kept_alike_in_every_format(name):
    (trace,) = read_traces(sample(name))
    first, *between, last = trace.calls[: 3 if "mini" in name else None]
    assert first.command == last.command == "python3 -m unittest -q"
    assert (first.exit_code, last.exit_code) == (1, 0)
    assert first.result.rstrip().endswith("FAILED (failures=1)")
    assert "a + b" in str(between[-1].arguments)


def changes(value):
    """Every way to give one part of a JSON value another type."""
    yield from (None, "", [{}], {"type": []}, -1e300)
    if isinstance(value, dict):
        yield from (value | {key: new} for key in value for new in changes(value[key]))
    elif isinstance(value, list) and value:
        yield from ([*value[:-1], new] for new in changes(value[-1]))


@pytest.mark.parametrize("name", SAMPLES)
def test_no_value_of_a_wrong_type_is_a_crash_or_unstorable(name):
    text = sample(name).read_text()
    rows = [json.loads(row) for row in (text.splitlines() if name.endswith("l") else [text])]
    if isinstance(rows[0], list):
        rows = rows[0][:4]
    elif "steps" in rows[0] or "info" in rows[0]:
        rows[0].pop("replay_config", None)
        for key in rows[0].keys() & {"steps", "messages", "trajectory", "history"}:
            rows[0][key] = [item | {"messages": []} for item in rows[0][key][1:3]]
    kinds = {
        str([row.get("type"), *map(list, filter(is_object, row.values()))]): row for row in rows
    }
    changed = [new for row in kinds.values() for new in changes(row) if is_object(new)]
    traces = read(json.dumps([*rows, *changed[:: 1 + len(changed) // 600]]))
    assert traces
    for trace in traces:
        validate(to_request(trace))


def is_object(value):
    return isinstance(value, dict)


def test_only_what_a_person_typed_is_a_prompt():
    refusal = "The user doesn't want to proceed. To tell you how to proceed, the user said:\nUse uv"
    blocks = ["<ide_opened_file>a.py</ide_opened_file>", "<system-reminder>x</system-reminder>Fix"]
    queued = {"type": "queued_command", "prompt": "And the docs"}
    (trace,) = read(
        [
            {"type": "summary", "summary": "Earlier"},
            user("Caveat", isMeta=True),
            user("<command-name>/clear</command-name><command-args></command-args>"),
            user("<local-command-stdout></local-command-stdout>"),
            user([{"type": "text", "text": text} for text in blocks] + [{"type": "image"}]),
            *used("Bash", {"command": "pip install x"}, refusal, failed=True),
            user("[Request interrupted by user for tool use]"),
            {"type": "system", "subtype": "compact_boundary", "sessionId": "s"},
            user("This session is being continued", isCompactSummary=True),
            *ran("uv add x"),
            {"type": "attachment", "attachment": queued},
            user("<command-name>/review</command-name><command-args>12</command-args>"),
        ]
    )
    assert trace.task == "Fix"
    said = [(prompt.after_calls, prompt.text) for prompt in trace.prompts]
    assert said == [(1, "Use uv"), (2, "And the docs"), (2, "/review 12")]


def test_a_reply_counts_once_with_its_last_usage_and_a_call_may_lack_its_result():
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "pytest"}}
    rows = [user("Fix"), assistant({"type": "text", "text": "Trying."}, id="m", output=1)]
    rows.append(assistant(call, id="m", output=40))
    (trace,) = read([*rows, *rows])
    assert (counts(trace), trace.outcome, trace.prompts) == ((1, 100, 40), Outcome.UNKNOWN, [])
    assert (trace.calls[0].unanswered, trace.calls[0].remark) == (True, "Trying.")


def test_subagents_and_resumed_sessions_are_episodes_of_their_own():
    first = [user("Fix"), *ran("ls")]
    side = {"isSidechain": True, "agentId": "a1"}
    helper = [user("Look", **side), *ran("pwd", **side)]
    traces = read([*first[:2], *helper, first[2], user("Go on", sessionId="t")])
    found = {one.session_id: (one.task, one.tool_calls, one.subagent) for one in traces}
    assert found == {"s": ("Fix", 1, False), "s/a1": ("Look", 1, True), "t": ("Go on", 0, False)}
    assert {one.id for one in traces} > {read(first)[0].id, read(helper)[0].id}


@pytest.mark.parametrize(
    "mark", [{"requestSessionId": "old"}, {"forkedFrom": {"sessionId": "old"}}]
)
def test_a_fork_has_its_parent_s_task_and_only_its_own_work(mark):
    copied = [user("Fix"), *ran("a", code=1, **mark), user("Again"), *ran("b", **mark)]
    (trace,) = read([*copied, user("Another way"), *ran("c")])
    assert (trace.task, trace.prompts) == ("Fix", [Prompt(text="Another way", after_calls=0)])
    assert counts(trace) == (1, 100, 5)


def test_a_stream_may_be_a_list_and_begin_with_a_hook():
    rows = [{"type": "system", "subtype": "hook_started", "session_id": "s", "uuid": "1"}]
    rows += [{k: v for k, v in row.items() if k != "sessionId"} for row in ran("pytest", code=1)]
    rows += [{"type": "result", "usage": {"output_tokens": 7}, "total_cost_usd": 1e-05}]
    (trace,) = read(json.dumps(rows, indent=2))
    assert (counts(trace), trace.outcome, trace.cost) == ((1, 0, 7), "failed", Decimal("0.00001"))


def test_tests_in_the_background_have_no_exit_status():
    rows = used("Bash", {"command": "pytest", "run_in_background": True}, "Running with ID: 1")
    assert read(rows)[0].outcome is Outcome.UNKNOWN


def test_codex_s_other_calls_and_a_total_that_starts_again():
    def item(type, **fields):
        return {"type": "response_item", "payload": {"type": type, **fields}}

    def said(text):
        return item("message", role="user", content=[{"type": "input_text", "text": text}])

    def call(id, name, arguments, output):
        made = item("function_call", call_id=id, name=name, arguments=json.dumps(arguments))
        return made, item("function_call_output", call_id=id, output=output)

    def total(tokens):
        info = {"total_token_usage": {"input_tokens": tokens, "output_tokens": 1}}
        return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}

    older = json.dumps({"output": "no such file", "metadata": {"exit_code": 2}})
    patch = "*** Begin Patch\n*** Update File: a.py\n-1\n+2\n*** End Patch"
    (trace,) = read(
        [
            {"type": "session_meta", "payload": {"id": "s"}},
            said("# AGENTS.md instructions for /work\n\n<INSTRUCTIONS>"),
            said("# Context from my IDE setup:\n\n## My request for Codex:\nFix"),
            *call("1", "shell", {"command": ["bash", "-lc", "cat b"]}, older),
            total(500),
            {"type": "compacted", "payload": {"replacement_history": [said("Fix")]}},
            said("No, a.py"),
            item("custom_tool_call", call_id="2", name="apply_patch", input=patch),
            item("custom_tool_call_output", call_id="2", output=[{"text": "Success."}]),
            *call("3", "exec_command", {"cmd": "pytest"}, "Process running with session ID 7\n"),
            *call("4", "write_stdin", {"session_id": 7}, "Process exited with code 1\nOutput:\nF"),
            total(200),
        ]
    )
    assert (trace.task, trace.prompts) == ("Fix", [Prompt(text="No, a.py", after_calls=1)])
    assert [(c.command, c.exit_code, c.edited, c.result) for c in trace.calls] == [
        ("cat b", 2, [], "no such file"),
        ("", None, ["a.py"], "Success."),
        ("pytest", 1, [], "F"),
        ("", None, [], "F"),
    ]
    assert (counts(trace), trace.outcome) == ((4, 700, 2), Outcome.FAILED)


def test_what_codex_exec_prints():
    def item(stage, id, type, **fields):
        return {"type": f"item.{stage}", "item": {"id": id, "type": type, **fields}}

    tests = {"command": "/bin/bash -lc 'pytest -q'"}
    rows = [
        {"type": "thread.started", "thread_id": "t"},
        item("completed", "0", "error", message="a warning"),
        item("completed", "1", "file_change", changes=[{"path": "a.py", "kind": "update"}]),
        item("started", "2", "command_execution", **tests),
        item("completed", "2", "command_execution", **tests, aggregated_output=".", exit_code=0),
        item("completed", "3", "agent_message", text="Done."),
        {"type": "turn.completed", "usage": {"input_tokens": 30, "output_tokens": 4}},
    ]
    (trace,) = read("Reading additional input from stdin...\n" + lines(rows))
    assert (counts(trace), trace.outcome, trace.answer) == ((2, 30, 4), Outcome.PASSED, "Done.")
    assert (trace.calls[0].edited, trace.calls[1].command) == (["a.py"], "pytest -q")
    assert read(rows[:4])[0].id == trace.id != read([rows[0], *rows[3:]])[0].id


def test_interleaved_spans_go_to_their_traces_in_the_order_they_began():
    def span(trace, start, end, **data):
        times = {"started_at": f"2026-01-01T00:00:0{start}", "ended_at": f"2026-01-01T00:00:0{end}"}
        return {"object": "trace.span", "trace_id": trace, "span_data": data, **times}

    other, one = read(
        [
            span("a", 0, 1, type="generation", input=[{"role": "user", "content": "Fix"}]),
            span("b", 0, 1, type="response", usage={"input_tokens": 3}),
            span("a", 3, 4, type="generation", input=[{"role": "user", "content": "Inner"}]),
            span("a", 4, 5, type="function", name="grep", input="{}"),
            span("a", 2, 6, type="function", name="helper") | {"error": {"message": "Broke"}},
        ]
    )
    assert (counts(other), one.task, one.prompts) == ((0, 3, 0), "Fix", [])
    assert [(c.name, c.failed, c.result) for c in one.calls] == [
        ("helper", True, "Broke"),
        ("grep", False, ""),
    ]


def test_atif_s_subagents_and_copied_steps_and_a_claim_of_success():
    inner = atif(atif_step("ls", ""), trajectory_id="inner")
    steps = atif_step("ls", "", is_copied_context=True), atif_step("pytest", "all passed")
    claim = {"ferrum": {"outcome": "passed", "reward": 1}}
    helper, main = read(atif(*steps, subagent_trajectories=[inner], extra=claim))
    assert (helper.subagent, main.subagent, main.outcome) == (True, False, Outcome.UNKNOWN)
    assert counts(helper) == counts(main) == (1, 100, 5)


@pytest.mark.parametrize(
    ("command", "code", "outcome"),
    [
        ("cd a && CI=1 timeout 60 uv run --no-sync pytest -q 2>&1", 0, "passed"),
        (".venv/bin/python -m pytest -k 'a or b; c'", 1, "failed"),
        ("source env\nnpm run test:unit && npm run lint\n", 0, "passed"),
        ("set -o pipefail; go test ./... | tail", 1, "failed"),
        ("./gradlew test", 1, "failed"),
        ("scripts/test", 0, "passed"),
        ("pytest && ruff check", 1, "unknown"),
        ("pytest 2>&1 | tail -5", 0, "unknown"),
        ("cargo test || true", 0, "unknown"),
        ("true || pytest", 0, "unknown"),
        ("pytest; echo done", 0, "unknown"),
        ("pytest &", 0, "unknown"),
        ("pytest", 127, "unknown"),
        ("pytest --collect-only", 0, "unknown"),
        ("pip install pytest", 0, "unknown"),
        ("test -f a && /usr/bin/test -f b", 0, "unknown"),
        ("git commit -m 'x; pytest'", 0, "unknown"),
        ("cat > run.sh <<'E'\npytest\nE", 0, "unknown"),
    ],
)
def test_only_a_test_command_s_own_exit_status_is_an_outcome(command, code, outcome):
    done = assistant({"type": "text", "text": "All tests pass."})
    assert read([*ran(command, code=code), *ran("git status"), done])[0].outcome == outcome


def test_an_edit_after_the_tests_makes_the_outcome_unknown():
    assert read([*ran("pytest"), *used("Edit", {"file_path": "a"}, "")])[0].outcome == "unknown"
    assert read([*ran("pytest"), *ran("sed -i s/a/b/ c")])[0].outcome == "unknown"
    for line in ("cat <<'E' > a.py\nx\nE", "cd a && cat >> a.py <<E\nx\nE"):
        assert read([*ran("pytest"), *ran(line)])[0].outcome == "unknown"
    for line in ("git commit -m \"$(cat <<'E'\na > b\nE\n)\"", "cat a > /tmp/b", "cat <<E >&2\nE"):
        assert read([*ran("pytest"), *ran(line)])[0].outcome == "passed"
    tested = used("mcp__ferrum__run_tests", {}, '{"status":"passed","passed":3}')
    assert read([*used("Edit", {"file_path": "a"}, ""), *tested])[0].outcome == "passed"


def test_skipped_rows_are_counted_by_type():
    skipped = Counter()
    list(read_traces(sample("claude-code-2.1.358-session.jsonl"), skipped=skipped))
    # Of 62 rows, 14 are the conversation and one has the cost.
    assert (skipped.total(), skipped["api-request-blob"]) == (47, 5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no conversation"),
        ({"name": "ci", "steps": [{"source": "user", "message": "x"}]}, "no conversation"),
        ([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}], "no conv"),
        ("[1, 2, 3]", "no conversation"),
        ("# aider chat started at", "not JSON"),
        ("[" * 5000, "not JSON"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\3", "if it is compressed"),
    ],
    ids=range(7),
)
def test_what_is_no_trace_is_refused_with_the_cause(content, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        read(content)
