"""A scripted host, and what its requests show."""

import json
import secrets

from ferrum.services.agent.executors.protocol import Attempt
from tests.anthropic_mock import events

MODEL = "claude-sonnet-4-6"
TITLE = "Make double multiply by two"
FILES = {
    "sums.py": "def double(n):\n    return n + 2\n",
    "test_sums.py": "from sums import double\n\n\ndef test_double():\n    assert double(5) == 10\n",
}
FIX = {"path": "sums.py", "old_text": "n + 2", "new_text": "n * 2"}
FIRST = Attempt(number=1, seconds=300)


def calls(*wanted, said="", stop_reason="tool_use", **usage):
    """A reply that calls tools, each given as a name and its arguments."""
    made = [(f"toolu_{secrets.token_hex(4)}", name, json.dumps(given)) for name, given in wanted]
    return events(said, stop_reason, model=MODEL, calls=made, **usage)


def call(name, **arguments):
    return calls((name, arguments))


def results(request):
    """The tools' results in a request, oldest first."""
    return [block for block in blocks(request) if block["type"] == "tool_result"]


def blocks(request):
    contents = [message["content"] for message in request.body["messages"]]
    return [block for content in contents if isinstance(content, list) for block in content]


def last_words(request):
    return request.body["messages"][-1]["content"]


def big_files(count):
    return {f"big{n}.txt": f"line of file {n}, é\n" * 1200 for n in range(count)}


def reads(count):
    return [call("read_file", path=name) for name in big_files(count)]
