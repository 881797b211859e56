import json
import subprocess
import sys

PROGRAM = """
import logging
from ferrum.core.logs import start_logging, trace_id

start_logging("info")
trace_id.set("abc")
logging.getLogger("library").info("a whole request")
logging.getLogger("ferrum.services.agent.run").info("two\\nlines", exc_info=KeyError("k"))
"""


def test_each_record_is_one_line_of_json_on_standard_error():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    (entry,) = map(json.loads, done.stderr.splitlines())
    assert done.stdout == b""
    assert entry.pop("ts").endswith("+00:00")
    assert entry == {
        "level": "info",
        "svc": "agent",
        "msg": "two\nlines",
        "trace": "abc",
        "traceback": "KeyError: 'k'",
    }
