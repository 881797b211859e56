"""A trace file of any format. What is read from it must be fit to store and to export."""

import json
from collections import Counter

from ferrum.client import InvalidArgumentError
from ferrum.host.validation import validate
from ferrum.services.learning.episodes import to_request
from ferrum.services.learning.traces import Redactor, parse_traces, to_atif
from tests.fuzzing.mutation import mutate_json, mutate_text
from tests.services.learning.support import assistant, atif, atif_step, lines, ran, used, user

_AT, _LATER = "2026-01-01T00:00:00Z", "2026-01-01T00:00:05+00:00"
_TOKENS = {"input_tokens": 30, "cached_input_tokens": 2, "output_tokens": 4}
_PATCH = "*** Begin Patch\n*** Update File: a.py\n-1\n+2\n*** End Patch"


def _rollout(kind, type, **fields):
    return {"type": kind, "timestamp": _AT, "payload": {"type": type, **fields}}


def _item(type, **fields):
    return _rollout("response_item", type, **fields)


def _done(type, **fields):
    return {"type": "item.completed", "item": {"id": type, "type": type, **fields}}


def _span(**data):
    times = {"started_at": _AT, "ended_at": _LATER}
    return {"object": "trace.span", "trace_id": "t", "span_data": data, **times}


_SESSION = [
    user("<system-reminder>x</system-reminder>Fix", cwd="/home/a/b", timestamp=_AT),
    *used("Edit", {"file_path": "a.py", "password": "hunter22"}, "Done", timestamp=_LATER),
    *ran("cd a && CI=1 uv run pytest -q 2>&1", "F", code=1),
    user("<command-name>/review</command-name><command-args>1</command-args>"),
    user("Look", isSidechain=True, agentId="a"),
    {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "And the docs"}},
    {"type": "cost-state", "totalCostUSD": 0.5},
]
_STREAM = [
    {"type": "system", "subtype": "init", "session_id": "s", "cwd": "/a", "model": "m"},
    *ran("cat > a <<'E'\nx\nE\nsed -i s/a/b/ a; pytest"),
    assistant({"type": "text", "text": "Done."}),
    {
        "type": "result",
        "duration_ms": 9,
        "total_cost_usd": 1,
        "modelUsage": {"m": {"inputTokens": 1}},
    },
]
_ROLLOUT = [
    _rollout("session_meta", "", id="s", cwd="/a", source={"subagent": 1}),
    _rollout("turn_context", "", model="m"),
    _item("message", role="user", content=[{"text": "## My request for Codex:\nFix"}]),
    _item("custom_tool_call", call_id="1", name="apply_patch", input=_PATCH),
    _item("custom_tool_call_output", call_id="1", output='{"output": "", "metadata": {}}'),
    _item("function_call", call_id="2", name="exec_command", arguments='{"cmd": "pytest"}'),
    _item("function_call_output", call_id="2", output="Process running with session ID 7\n"),
    _item("function_call", call_id="3", name="write_stdin", arguments='{"session_id": 7}'),
    _item("function_call_output", call_id="3", output="Process exited with code 1\nOutput:\nF"),
    _item("local_shell_call", call_id="4", action={"command": ["bash", "-lc", "tox"]}),
    _rollout("event_msg", "exec_command_end", call_id="4", aggregated_output=".", exit_code=0),
    _rollout("event_msg", "token_count", info={"total_token_usage": _TOKENS}),
]
_EXEC = [
    {"type": "thread.started", "thread_id": "t"},
    _done("file_change", changes=[{"path": "a.py"}]),
    _done("mcp_tool_call", server="f", tool="run_tests", arguments={}, result={"content": "x"}),
    _done("command_execution", command="/bin/bash -lc 'pytest -q'", exit_code=0),
    _done("agent_message", text="Done."),
    {"type": "turn.completed", "usage": _TOKENS},
]
_SPANS = [
    {"object": "trace", "id": "t"},
    _span(type="generation", model="m", input=[{"role": "user", "content": "Fix"}], usage=_TOKENS),
    _span(type="function", name="shell", input='{"command": "pytest"}', output="Exit code 1"),
    _span(type="function", name="helper") | {"error": {"message": "Broke"}},
    _span(type="custom", data={"sdk_span_type": "turn", "usage": _TOKENS}),
]
_MESSAGES = [
    {"role": "user", "content": "Please solve this issue: Fix"},
    {"role": "assistant", "content": "So:\n```bash\nls\n```", "usage": _TOKENS},
    {"role": "user", "content": "<returncode>0</returncode>\n<output>\na</output>"},
    {"role": "assistant", "extra": {"timestamp": 1.8e9, "actions": [{"command": "pytest"}]}},
    {"role": "tool", "content": '{"returncode": 1, "output": "F"}'},
]
_MINI = {
    "info": {"mini_version": "2", "config": {"agent": {"instance_template": "Do {{task}} now"}}},
    "messages": _MESSAGES,
}
_SWE_AGENT = {
    "trajectory": [
        {
            "action": "edit 1:1\nx",
            "observation": "",
            "state": '{"open_file": "a"}',
            "thought": "So",
        },
        {"action": "pytest", "observation": "F", "execution_time": 1.5},
    ],
    "history": [{"role": "user", "content": "\nISSUE:\nFix\nINSTRUCTIONS:\n"}],
    "info": {"exit_status": "submitted", "model_stats": {"tokens_sent": 9, "instance_cost": 0.1}},
}
_ATIF = atif(
    atif_step("pytest", "Exit code 1", timestamp=_AT),
    subagent_trajectories=[atif(atif_step("ls", ""))],
    trajectory_id="t",
    final_metrics={"total_prompt_tokens": 1, "total_cost_usd": 0.5},
    extra={"ferrum": {"revision": 1, "omitted_calls": 2, "seconds": 3, "domain": "d"}},
)
SEEDS = [
    *map(lines, (_SESSION, _STREAM, _ROLLOUT, _EXEC, _SPANS)),
    *map(json.dumps, (_MESSAGES, _MINI, _SWE_AGENT, _ATIF)),
]
_WORDS = [
    *("type", "content", "timestamp", "steps", "messages", "forkedFrom", "user", "assistant", " "),
    *("tool_use", "tool_result", "web_search_call", "item_completed", "bash", "apply_patch", "a"),
    *("pytest ", "env ", "sed -n ", " -m ", "<<E\n", "&&", "|", "\n", "/", "```bash\n", "\\ud800"),
    *("<system-reminder>", "<command-args>", "password=", "Bearer ", "://a:b@", "-----BEGIN ", "{"),
]


def mutate(text, random):
    rows = text.split("\n")
    at = random.randrange(len(rows))
    if random.random() < 0.85:
        try:
            rows[at] = mutate_json(rows[at], random, _WORDS)
            return "\n".join(rows)
        except (ValueError, RecursionError):
            pass
    return mutate_text(text, random, _WORDS)


def run(data):
    size = 200 + len(data) % 4000  # so that the ends of chunks fall everywhere
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    try:
        traces = list(parse_traces(chunks, "file", Redactor(home="/home/a"), Counter()))
    except InvalidArgumentError:
        return False
    for trace in traces:
        validate(to_request(trace))
        json.dumps(to_atif(trace), ensure_ascii=False, allow_nan=False).encode()
    return True
