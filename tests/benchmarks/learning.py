"""Whether the dream cycle's lessons help a model on tasks that it hasn't seen.

python -m tests.benchmarks.learning conventions DIR    the bundled suite
python -m tests.benchmarks.learning MBPP_FOLDER DIR    sanitized MBPP, in four domains

DIR keeps the data, the lessons and the report. Run it again to go on after a stop.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

from tests.support import FERRUM

TO_LEARN, PROBES = 3, 10


def checks(problem, assertions):
    head = ["from solution import *", *problem["test_imports"], "", "", "def test_it():"]
    return "\n".join([*head, *(f"    {line}" for line in assertions), ""])


def exercise(problem, domain, role):
    """The first assertion shows the function's name. A probe has the others held out."""
    first, *others = problem["test_list"]
    probe = role == "probe"
    return {
        "id": f"mbpp-{problem['task_id']}",
        "text": f"{problem['prompt']}\nPut it in solution.py.",
        "domain": domain,
        "role": role,
        "files": {
            "solution.py": '"""The solution."""\n',
            "tests/test_first.py": checks(problem, [first]),
            "tests/test_others.py": checks(problem, others),
        },
        "tests": ["tests/test_first.py"] if probe else ["tests"],
        "check": "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q tests/test_others.py"
        * probe,
        "look_at": ["solution.py"],
    }


def mbpp(folder):
    """The first few of each domain's two lists."""
    problems = {p["task_id"]: p for p in json.loads((folder / "sanitized-mbpp.json").read_text())}
    for domain, ids in json.loads((folder / "mbpp-domains.json").read_text())["domains"].items():
        for role, count in (("learn", TO_LEARN), ("probe", PROBES)):
            yield from (exercise(problems[id], domain, role) for id in ids[role][:count])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite")
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    arguments = parser.parse_args()
    suite, data, work = arguments.suite, arguments.folder / "data", arguments.folder / "work"
    work.mkdir(parents=True, exist_ok=True)
    if suite != "conventions":
        lines = [json.dumps(one) for one in mbpp(Path(suite))]
        (work / (suite := "mbpp.jsonl")).write_text("\n".join(lines))

    def ferrum(*words):
        subprocess.run([FERRUM, *words], cwd=work, env=os.environ | {"FERRUM_HOME": str(data)})

    try:
        if data.exists():
            ferrum("eval", "resume")
        else:
            ferrum("eval", "continual", suite, "--control", "--with", f"model={arguments.model}")
        ferrum("eval", "report")
    finally:
        ferrum("daemon", "stop")


if __name__ == "__main__":
    main()
