"""Small traces, in the layouts that the real programs write."""

import json
from collections import Counter
from itertools import count

from ferrum.services.learning.traces import Redactor, parse_traces
from tests.support import SHARED_DATA, require

_numbers = count()


def sample(name=""):
    require((SHARED_DATA / "traces").is_dir(), "the sample traces in shared/data")
    return SHARED_DATA / "traces" / name


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def read(content, skipped=None):
    """The traces in bytes, text, a document or a list of rows."""
    if not isinstance(content, str | bytes):
        content = lines(content) if isinstance(content, list) else json.dumps(content)
    data = content if isinstance(content, bytes) else content.encode()
    chunks = (data[start : start + 2**16] for start in range(0, len(data), 2**16))
    return list(parse_traces(chunks, "file", Redactor(), Counter() if skipped is None else skipped))


def counts(trace):
    return trace.tool_calls, trace.usage.prompt_tokens, trace.usage.output_tokens


def user(content, **fields):
    row = {"type": "user", "sessionId": "s", "uuid": f"u{next(_numbers)}"}
    return row | {"message": {"role": "user", "content": content}} | fields


def assistant(*blocks, id=None, output=5, **fields):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": output}
    message = {"id": id or f"m{next(_numbers)}", "content": blocks, "usage": usage}
    return user("", type="assistant", message=message, **fields)


def used(tool, arguments, result, *, failed=False, **fields):
    id = f"t{next(_numbers)}"
    outcome = {"type": "tool_result", "tool_use_id": id, "content": result, "is_error": failed}
    return [
        assistant({"type": "tool_use", "id": id, "name": tool, "input": arguments}, **fields),
        user([outcome], **fields),
    ]


def ran(command, output="", code=0, **fields):
    result = f"Exit code {code}\n{output}" if code else output
    return used("Bash", {"command": command}, result, failed=bool(code), **fields)


def atif_step(command, output, **fields):
    call = {"tool_call_id": "c", "function_name": "bash", "arguments": {"command": command}}
    observation = {"results": [{"source_call_id": "c", "content": output}]}
    step = {"source": "agent", "message": "", "tool_calls": [call], "observation": observation}
    return step | {"metrics": {"prompt_tokens": 100, "completion_tokens": 5}} | fields


def atif(*steps, **fields):
    steps = [{"source": "user", "message": "Fix it"}, *steps]
    return {"schema_version": "ATIF-v1.8", "agent": {"name": "a"}, "steps": steps} | fields
