"""`ferrum import` of one large trace in each shape, beside Python's own parser.

python -m tests.benchmarks.traces [MEGABYTES]    500 by default; it needs as much free disk
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.services.learning.support import atif, atif_step, lines, ran, user
from tests.support import FERRUM

OUTPUT = "".join(f"tests/test_{n}.py::test_token FAILED: KeyError: 'name'\n" for n in range(400))
PARSE = {
    False: "import json, sys; json.load(open(sys.argv[1]))",
    True: "import json, sys; rows = [json.loads(line) for line in open(sys.argv[1])]",
}


def session(calls):
    yield lines([user("Fix it")])
    for number in range(calls):
        yield lines(ran(f"pytest -k {number}", OUTPUT, code=int(number % 5 == 0)))


def document(calls):
    yield json.dumps(atif()).removesuffix("]}")
    for number in range(calls):
        yield "," + json.dumps(atif_step(f"pytest -k {number}", OUTPUT))
    yield "]}"


def one_line(calls):
    before, after = lines(ran("pytest", "HERE", code=1)).split("HERE")
    yield before
    yield from [json.dumps(OUTPUT)[1:-1]] * calls
    yield after


def measure(command, environ=None):
    """Its output, and its peak memory and CPU time."""
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return output, f"{peak:,.0f} MB, {used.ru_utime + used.ru_stime:.1f} s"


def main(megabytes=500):
    calls = int(float(megabytes) * 1e6) // len(json.dumps(OUTPUT))
    for shape in (session, document, one_line):
        with tempfile.TemporaryDirectory() as folder:
            with (file := Path(folder, "trace")).open("w") as writer:
                writer.writelines(shape(calls))
            environ = os.environ | {"FERRUM_HOME": f"{folder}/data"}
            output, ours = measure([FERRUM, "import", file, "-n", "large", "--json"], environ)
            (episode,) = json.loads(output)["episodes"]
            assert episode["tool_calls"] == (1 if shape is one_line else calls)
            _, theirs = measure([sys.executable, "-c", PARSE[shape is not document], file])
            size = f"{file.stat().st_size / 1e6:.0f} MB, {episode['tool_calls']:,} calls"
            print(f"| {shape.__name__}: {size} | {ours} | {theirs} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
