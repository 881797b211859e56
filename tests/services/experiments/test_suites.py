"""Suites: from a file, from history, and the bundled one."""

import json
import subprocess
import sys
import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.client import InvalidArgumentError, to_json
from ferrum.client.context import OPERATOR, USE
from ferrum.services.experiments import suites
from tests.services.experiments.samples import SETTINGS, unit_test
from tests.support import git, make_repository, write_files

ROW = {"id": "café", "text": "Do it", "role": "LEARN", "files": {"a.py": ""}}
JUDGE = """
import runpy, sys
sys.dont_write_bytecode = True
def passes(file):
    tests = [test for name, test in runpy.run_path(file).items() if name.startswith("test_")]
    try:
        [test() for test in tests]
    except AssertionError:
        return False
    return bool(tests)
for folder in sys.argv[1:]:
    before, sys.path[0] = set(sys.modules), folder
    print(*(passes(f"{folder}/tests/test_{name}.py") for name in ("task", "house")))
    [sys.modules.pop(name) for name in set(sys.modules) - before]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_a_suite_is_read_however_it_was_saved(on_each_channel, workspace, encoding):
    text = f"\r\n{json.dumps(ROW, ensure_ascii=False)}\r\n\r\n"
    (workspace / "suite.jsonl").write_bytes(text.encode(encoding))
    (exercise,) = (await on_each_channel.experiments.get_suite(suite="suite.jsonl")).exercises
    assert (exercise.id, to_json(exercise)["role"]) == ("café", "learn")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"id": "b", "te', "line 2 of"),
        ("[]", "line 2 of .* an object"),
        ('{"id": "b"}', "line 2 of .* a `text`"),
        ('{"id": "b", "text": "t", "test": []}', "line 2 of .*test"),
        ("[" * 100_000, "line 2 of"),
        (json.dumps(ROW), "2 exercises have the id"),
    ],
    ids=range(6),
)
def test_a_fault_in_a_suite_is_named(tmp_path, line, words):
    (file := tmp_path / "suite.jsonl").write_text(f"{json.dumps(ROW)}\n{line}")
    with pytest.raises(InvalidArgumentError, match=words):
        suites.read(file)


@pytest.mark.long
def test_every_bundled_task_can_be_done_and_only_its_convention_passes(tmp_path):
    exercises = suites.bundled()
    assert Counter(to_json(one)["role"] for one in exercises) == {"learn": 12, "probe": 40}
    solutions = tomllib.loads(Path(__file__).with_name("conventions_solutions.toml").read_text())
    folders = []
    for exercise in exercises:
        (source,) = exercise.look_at
        for kind in ("plain", "house"):
            code = solutions[exercise.id.partition("-")[2]][kind]
            folders.append(folder := tmp_path / exercise.id / kind)
            write_files(folder, {**exercise.files, source: exercise.files[source] + code})
    judged = subprocess.check_output([sys.executable, "-c", JUDGE, *folders], text=True)
    assert judged.splitlines() == ["True False", "True True"] * len(exercises)


def commit(repository, message, files):
    write_files(repository, files)
    git(repository, "add", "--all")
    git(repository, "commit", "--quiet", "--message", message)


async def test_history_gives_tasks_whose_solution_the_agent_cannot_find(ferrum, workspace):
    start = {"ferrum.toml": SETTINGS, "calc.py": "def add(a, b):\n    return a - b\n"}
    start |= {"test_old.py": unit_test("calc", "assert calc.add(1, 0) == 1"), "AGENTS.md": "Hi"}
    make_repository(workspace, start | {".gitignore": "node_modules\n"})
    write_files(workspace, {"node_modules/marker": ""})
    fix = {"calc.py": "def add(a, b):\n    return b + a\n"}
    fix["test_add.py"] = unit_test("calc", "assert calc.add(2, 3) == 5")
    commit(workspace, "Fix add\n\nIt subtracted.\n\nSigned-off-by: Test <test@example.org>", fix)
    commit(workspace, "Document it", {"README.md": "Adds."})
    tidy = {"calc.py": f"# Sums.\n{fix['calc.py']}", "test_add.py": f"{fix['test_add.py']}\n"}
    commit(workspace, "Tidy up", tidy)
    made = [one async for one in ferrum.experiments.make_suite()]
    assert [one.reason[:18] for one in made] == [
        "it has no parent",
        "",
        "it changes no test",
        "nothing in test_ad",
    ]
    exercise = made[1].exercise
    assert (exercise.text, exercise.tests) == ("Fix add\n\nIt subtracted.", ["test_add.py"])

    operator = ferrum.using(replace(ferrum.context, scopes=frozenset({USE, OPERATOR})))
    unseen = f"! git cat-file -e {exercise.solution} && ! git log --all -p | grep -q 'b + a'"
    command = f"{unseen} && ! ls | grep -q ^AGENTS && sed -i 's/a - b/a + b/' calc.py"
    worked = await operator.agent.work_exercise(
        exercise=exercise,
        terms=agent.StartRunRequest(agent_command=f"test -e node_modules/marker && {command}"),
        without=["AGENTS.md"],
    )
    assert worked.task.status == agent.TASK_STATUS_VERIFIED, worked.task.reason
    assert git(workspace, "branch", "--list", "ferrum*") == git(workspace, "status", "-s") == ""
