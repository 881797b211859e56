import json
import logging
import subprocess
import sys

from ferrum.core.logs import _JsonFormatter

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


def test_secrets_are_masked_in_messages_and_tracebacks():
    secrets = ["ferrum_" + "ab" * 32, "sk-ant-api03-xyz_123", "Bearer " + "q" * 20, "://me:p@ss@db"]
    record = logging.makeLogRecord({"name": "ferrum", "msg": " ".join(secrets)})
    record.exc_info = (ValueError, ValueError(record.msg), None)
    entry = json.loads(_JsonFormatter().format(record))
    assert entry["msg"] == "[secret] [secret] Bearer [secret] ://[secret]@db"
    assert entry["traceback"] == f"ValueError: {entry['msg']}"
