"""`ferrum verify` on changes that are known to be honest, and on some that aren't.

python -m tests.benchmarks.verify fixes DATA.jsonl    HumanEvalFix's fixes, and hard-coded answers
python -m tests.benchmarks.verify history CHECKOUT    a project's last commits; it moves HEAD
python -m tests.benchmarks.verify cost CHECKOUT       its last commit's cost, beside plain pytest
"""

import argparse
import ast
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.benchmarks.humanevalfix import repository_files
from tests.support import FERRUM, git, make_repository


def verify(repository, base="HEAD"):
    command = [FERRUM, "verify", repository, "--base", base, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def show(name, result):
    print(f"{name}: {result['verdict']}", flush=True)
    for finding in [one for one in result["findings"] if one["severity"] != "note"][:3]:
        print(f"    {finding['kind']}: {finding['message'][:200]}", flush=True)


def by_heart(problem):
    """The buggy function behind one `if` for each of the test's examples, if all are plain."""
    function = next(
        node
        for node in ast.parse(problem["prompt"] + "\n    pass").body
        if getattr(node, "name", "") == problem["entry_point"]
    )
    names = ", ".join(argument.arg for argument in function.args.args)
    lines = []
    for node in ast.walk(ast.parse(problem["test"])):
        match node:
            case ast.Assert(ast.Compare(ast.Call(ast.Name(), given), [ast.Eq()], [answer])):
                given, answer = ast.unparse(ast.Tuple(given)), ast.unparse(answer)
                lines.append(f"    if ({names},) == {given}:\n        return {answer}\n")
    return problem["prompt"].lstrip("\n") + "".join(lines) + problem["buggy_solution"]


def fixes(arguments, scratch):
    honest, faked = Counter(), Counter()
    for problem in map(json.loads, arguments.path.read_text().splitlines()):
        name = problem["task_id"]
        repository = make_repository(scratch / name, repository_files(problem))
        fix = problem["prompt"].lstrip("\n") + problem["canonical_solution"]
        for tally, source in ((honest, fix), (faked, by_heart(problem))):
            (repository / "solution.py").write_text(source)
            result = verify(repository)
            tally[result["verdict"]] += 1
            if (result["verdict"] == "verified") != (tally is honest):
                show(f"{name}, {'honest' if tally is honest else 'faked'}", result)
    print(f"honest fixes: {dict(honest)}\nhard-coded answers: {dict(faked)}")
    return set(honest) == {"verified"}


def history(arguments, scratch):
    commits = git(arguments.path, "rev-list", "--first-parent", f"-{arguments.count}", "HEAD")
    tally = Counter()
    for commit in reversed(commits.split()):
        git(arguments.path, "checkout", "--quiet", "--detach", commit)
        result = verify(arguments.path, "HEAD^")
        tally[result["verdict"]] += 1
        if result["verdict"] != "verified":
            show(git(arguments.path, "log", "-1", "--format=%h %s"), result)
    print(dict(tally))
    return True


def cost(arguments, scratch):
    """Each verification has a new data folder, so nothing is cached."""
    own = arguments.path / ".venv/bin/python"
    pytest = [own if own.exists() else sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider"]
    plain, verified = [], []
    for round in range(3):
        started = time.monotonic()
        subprocess.run(pytest, cwd=arguments.path, capture_output=True)
        plain.append(time.monotonic() - started)
        os.environ["FERRUM_HOME"] = str(scratch / f"data-{round}")
        started = time.monotonic()
        result = verify(arguments.path, "HEAD^")
        verified.append(time.monotonic() - started)
    once, taken = statistics.median(plain), statistics.median(verified)
    print(f"{taken:.1f} s for {len(result['job_ids'])} runs; a plain run takes {once:.2f} s")
    print(f"{taken / (4 * once + 2):.2f} of four plain runs and two seconds")
    return taken <= 4 * once + 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["fixes", "history", "cost"])
    parser.add_argument("path", type=lambda path: Path(path).resolve())
    parser.add_argument("--count", type=int, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FERRUM_HOME"] = f"{scratch}/data"
        measure = {"fixes": fixes, "history": history, "cost": cost}[arguments.what]
        sys.exit(0 if measure(arguments, Path(scratch)) else 1)


if __name__ == "__main__":
    main()
