"""`ferrum run` on HumanEvalFix, with each task made a small repository.

python -m tests.benchmarks.humanevalfix DATA.jsonl [--start 0] [--count 20] [--model NAME]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import FERRUM, git, make_repository


def repository_files(problem):
    name = problem["entry_point"]
    checks = re.sub(rf"^check\({name}\)\s*\Z", "", problem["test"], flags=re.MULTILINE).strip()
    return {
        "solution.py": problem["prompt"].lstrip("\n") + problem["buggy_solution"],
        "tests/test_solution.py": (
            f"from solution import *\n\n\n{checks}\n\n\ndef test_{name}():\n    check({name})\n"
        ),
        "TASKS.md": f"- [ ] Fix the bug in `{name}`\n  test: tests/test_solution.py\n",
    }


def holds_up(repository, branch, problem):
    """Whether the data set's own test passes on the branch, run without Ferrum."""
    program = git(repository, "show", f"{branch}:solution.py") + "\n" + problem["test"]
    return subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


def work(problem, scratch, model):
    repository = make_repository(scratch / problem["task_id"], repository_files(problem))
    started = time.monotonic()
    done = subprocess.run(
        [FERRUM, "run", repository, "--json", *(["--model", model] if model else [])],
        capture_output=True,
        text=True,
    )
    seconds = time.monotonic() - started
    run = json.loads(done.stdout)
    if run["error"]:
        sys.exit(run["error"])
    (task,) = run["tasks"]
    if task["status"] == "verified" and not holds_up(repository, task["branch"], problem):
        sys.exit(f"{problem['task_id']} was called verified, but its own test fails")
    return task | {"seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--model")
    parser.add_argument("--keep", type=Path, help="leave the repositories and episodes here")
    arguments = parser.parse_args()
    lines = arguments.data.read_text().splitlines()[arguments.start :][: arguments.count]
    results = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = arguments.keep or Path(temporary)
        os.environ["FERRUM_HOME"] = str(scratch / "data")
        try:
            for problem in map(json.loads, lines):
                results.append(work(problem, scratch, arguments.model))
                line = "{status:9} {attempts} attempts {seconds:4.0f} s".format(**results[-1])
                print(f"{problem['task_id']:11} {line}", flush=True)
        finally:
            subprocess.run([FERRUM, "daemon", "stop"], capture_output=True)
    verified = [task for task in results if task["status"] == "verified"]
    print(
        f"{len(verified)} of {len(results)} verified, "
        f"{sum(task['attempts'] == 1 for task in verified)} at the first attempt; "
        f"{sum(task['seconds'] for task in results) / len(results):.0f} s a task"
    )


if __name__ == "__main__":
    main()
