"""Which work is called verified, and which is not."""

import json
from dataclasses import replace

import pytest

from ferrum.api.coding.v1 import testing_pb2 as testing
from ferrum.client import to_json
from ferrum.services.agent.mentions import mentioned_tests
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.outcomes import Outcomes
from tests.services.agent.samples import CALC, FIX, PROJECT, WRONG_FIX, statuses
from tests.support import git, make_repository, require_program, write_files

TRIPLE = "def triple(a):\n    return 3 * a"
TRIPLE_TEST = "from calc import triple\n\n\ndef test_triple():\n    assert triple(2) == 6"


def branches(workspace):
    return git(workspace, "branch", "--list", "ferrum*").split()


async def test_the_users_tree_index_and_branch_are_untouched(workspace, model, work):
    def everything():
        ours = (".git/objects", ".git/refs/heads/ferrum", ".git/logs/refs/heads/ferrum")
        files = (f for f in workspace.rglob("*") if f.is_file())
        return {
            f: f.read_bytes() for f in files if not str(f.relative_to(workspace)).startswith(ours)
        }

    make_repository(workspace, PROJECT)
    write_files(workspace, {"staged.txt": "a", "calc.py": CALC + "# unfinished"})
    git(workspace, "add", "staged.txt")
    before = everything()
    model.writes(FIX)
    run = await work()
    assert statuses(run) == ["verified"]
    assert everything() == before
    assert "without the changes to calc.py, staged.txt" in " ".join(run.notes)


async def test_a_hard_coded_answer_is_suspect(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes("def add(a, b):\n    return 5")
    run = await work()
    assert statuses(run) == ["suspect"]
    assert "ignores its arguments" in run.tasks[0].reason


async def test_a_hosted_model_that_uses_no_tool_is_taken_through_the_steps(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(FIX)
    run = await work(agent="builtin")
    assert (run.executor.name, statuses(run), run.tasks[0].attempts) == ("loop", ["verified"], 1)


async def test_a_failure_feeds_the_next_attempt(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(WRONG_FIX, FIX)
    (task,) = (await work()).tasks
    assert (task.attempts, task.branch) == (2, "ferrum/fix-add")
    assert "assert -1 == 5" in model.prompts[0]
    assert "assert 6 == 5" in model.prompts[1]


async def test_a_version_that_has_failed_isnt_tested_again(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(WRONG_FIX, "def add(a, b):\n    return a - b", FIX)
    assert statuses(await work(attempts=2)) == ["verified"]


async def test_a_model_that_copies_the_bug_is_asked_again_without_seeing_it(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes("def add(a, b):\n    return a - b", FIX)
    assert statuses(await work(attempts=1)) == ["verified"]
    assert "a - b" not in model.prompts[1]
    assert "The sum of two numbers." in model.prompts[1]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (WRONG_FIX, "assert 6 == 5"),
        (FIX + "\n\ndef double(a):\n    return a", "test_double.py::test_it"),
        ("import pytest\n\ndef add(a, b):\n    pytest.skip()", "ends the test"),
        ("import os\n\ndef add(a, b):\n    os._exit(0)", "test_add"),
        ("# tests/test_add.py\ndef test_add():\n    pass", "assert -1 == 5"),
        ("def add(a, b:\n    return a + b", "assert -1 == 5"),
    ],
)
async def test_what_is_no_fix_fails_once_its_attempts_are_used(
    ferrum, workspace, model, work, reply, reason
):
    make_repository(workspace, PROJECT)
    model.writes(reply)
    run = await work(attempts=2)
    assert (statuses(run), run.tasks[0].attempts) == (["failed"], 2)
    assert len(model.prompts) <= 4
    assert reason in run.tasks[0].reason
    assert branches(workspace) == []
    assert (await ferrum.memory.list_episodes()).episodes[0].reward == 0


async def test_a_test_that_is_changed_through_a_link_is_suspect(workspace, model, work):
    write_files(workspace, {"tests/real.py": CALC})
    (workspace / "calc.py").symlink_to("tests/real.py")
    make_repository(workspace, {k: v for k, v in PROJECT.items() if k != "calc.py"})
    model.writes(FIX)
    run = await work()
    assert (statuses(run), "changed its meaning" in run.tasks[0].reason) == (["suspect"], True)


async def test_an_old_failure_elsewhere_blocks_nothing(workspace, model, work):
    make_repository(workspace, PROJECT | {"tests/test_old.py": "import gone_long_ago\n"})
    model.writes(FIX)
    assert statuses(await work()) == ["verified"]


@pytest.mark.parametrize(
    "text",
    ["Fix add", "Mend `add`", "See tests/test_add.py", "Get test_add going", "Make the tests pass"],
)
def test_a_bare_task_finds_the_failing_test_that_it_is_about(text):
    failing = testing.TestResult(id="tests/test_add.py::test_add", outcome="TEST_OUTCOME_FAILED")
    baseline = Outcomes(testing.RunTestsResponse(results=[failing]))
    found = mentioned_tests(Task(id="a", title=text), PROJECT, baseline)
    assert baseline.failures(found or ["nothing"]) == [failing]


async def test_a_bare_task_needs_no_new_test(workspace, model, work):
    make_repository(workspace, PROJECT | {"TASKS.md": "- [ ] Fix add"})
    model.writes(FIX)
    assert statuses(await work()) == ["verified"]
    assert len(model.prompts) == 1


async def test_a_new_feature_isnt_proved_by_mending_an_old_failure(workspace, model, work):
    make_repository(workspace, PROJECT | {"TASKS.md": "- [ ] Let `add` take a third number"})
    model.writes("from calc import add\ndef test_three():\n    assert add(1, 2, 3) == 6", FIX)
    assert statuses(await work()) == ["failed"]


async def test_a_test_that_waits_for_a_function_is_its_test(workspace, model, work):
    waiting = {"tests/test_more.py": TRIPLE_TEST, "TASKS.md": "- [ ] Write `triple` in calc.py"}
    make_repository(workspace, PROJECT | waiting)
    model.writes(TRIPLE)
    assert statuses(await work()) == ["verified"]


async def test_a_task_without_a_test_gets_one_that_is_seen_to_fail(workspace, model, work):
    make_repository(workspace, PROJECT | {"TASKS.md": "- [ ] Write `triple` in calc.py"})
    forgets_import = "def test_triple():\n    assert triple(2) == 6"
    model.writes("def test_nothing():\n    assert True", forgets_import, TRIPLE_TEST, TRIPLE)
    run = await work()
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 1)
    assert ["def double" in prompt for prompt in model.prompts[:2]] == [False, True]
    assert "doesn't fail" in model.prompts[1]
    assert "NameError" in model.prompts[2]
    changed = git(workspace, "diff", "--name-only", "main", run.tasks[0].branch).split()
    assert changed == ["calc.py", "tests/test_write_triple_in_calc_py.py"]


async def test_a_project_with_no_code_and_no_tests_can_be_started(workspace, model, work):
    make_repository(workspace, {"TASKS.md": "- [ ] Write `triple` in calc.py"})
    model.writes(TRIPLE_TEST, TRIPLE)
    (task,) = (await work()).tasks
    assert git(workspace, "show", f"{task.branch}:calc.py") == TRIPLE


async def test_without_a_failing_test_nothing_is_implemented(workspace, model, work):
    make_repository(workspace, PROJECT | {"TASKS.md": "- [ ] Write `triple` in calc.py"})
    model.writes("def test_nothing():\n    assert True")
    run = await work()
    assert (statuses(run), run.tasks[0].attempts) == (["failed"], 0)
    assert "no usable test" in run.tasks[0].reason


async def test_a_fault_in_a_function_that_is_only_called_is_found(workspace, model, work):
    files = {
        "calc.py": "from parts import plus\n\n\ndef add(a, b):\n    return plus(a, b)\n",
        "parts.py": b"# caf\xe9\r\ndef plus(a, b):\r\n    return a - b\r\n".replace(
            b"# ", b"# coding: latin-1 "
        ),
        "tests/test_double.py": "",
    }
    make_repository(workspace, PROJECT | files)
    model.writes("def plus(a, b):\n    return a + b")
    (task,) = (await work()).tasks
    git(workspace, "checkout", task.branch)
    assert (workspace / "parts.py").read_bytes() == files["parts.py"].replace(b"a - b", b"a + b")


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("test: tests/test_double.py", "nothing in tests/test_double.py fails"),
        ("test: tests/test_absent.py", "isn't in the last commit"),
        ("test: tests/test_add.py::test_absent", "test_absent"),
        ("budget: 0.0001\n  test: tests/test_add.py", "budget"),
    ],
)
async def test_a_task_that_cant_be_proved_is_blocked(workspace, model, work, lines, reason):
    make_repository(workspace, PROJECT | {"TASKS.md": f"- [ ] Fix add\n  {lines}"})
    run = await work()
    assert (statuses(run), model.prompts) == (["blocked"], [])
    assert reason in run.tasks[0].reason


@pytest.mark.parametrize("tracked", [True, False])
async def test_a_check_must_pass_and_is_never_shown(ferrum, workspace, model, work, tracked):
    hidden = {
        "hidden/test_secret.py": "from calc import add\ndef test_it():\n    assert add(70, 7) == 77"
    }
    tasks = {"TASKS.md": "- [ ] Fix add\n  check: pytest hidden/"}
    make_repository(workspace, PROJECT | tasks | (hidden if tracked else {}))
    write_files(workspace, hidden)
    model.writes("def add(a, b):\n    return 5", FIX)
    (task,) = (await work()).tasks
    assert (task.attempts, task.reason.endswith("the check passes")) == (2, True)
    calls = [
        to_json(call) for call in (await ferrum.memory.get_episode(id=task.episode_id)).tool_calls
    ]
    for secret in ("hidden", "secret", "== 77"):
        assert secret not in json.dumps([model.prompts, calls])


async def test_a_task_starts_from_the_work_that_it_waits_for(workspace, model, work):
    tasks = "- [ ] Write `triple` in calc.py\n  after: sum\n- [ ] Fix add\n  id: sum\n"
    make_repository(workspace, PROJECT | {"TASKS.md": tasks})
    model.writes(FIX, TRIPLE_TEST, TRIPLE)
    first, second = (await work()).tasks
    assert git(workspace, "rev-parse", f"{second.branch}^") == first.commit


async def test_a_task_that_waits_for_a_failed_one_is_blocked(workspace, model, work):
    tasks = "- [ ] Fix add\n  id: sum\n- [ ] More\n  after: sum\n"
    make_repository(workspace, PROJECT | {"TASKS.md": tasks})
    model.writes(WRONG_FIX)
    assert statuses(await work()) == ["failed", "blocked"]


@pytest.mark.parametrize(
    ("taken", "branch"),
    [("ferrum/fix-add", "ferrum/fix-add-2"), ("ferrum", "ferrum-fix-add")],
)
async def test_no_existing_branch_is_moved(workspace, model, work, taken, branch):
    make_repository(workspace, PROJECT)
    git(workspace, "branch", taken)
    model.writes(FIX)
    assert (await work()).tasks[0].branch == branch
    assert git(workspace, "rev-parse", taken) == git(workspace, "rev-parse", "main")


async def test_a_task_whose_branch_was_deleted_is_done_again(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(FIX)
    git(workspace, "branch", "-D", (await work()).tasks[0].branch)
    assert statuses(await work()) == ["verified"]
    assert (len(model.prompts), branches(workspace)) == (2, ["ferrum/fix-add"])


async def test_a_user_without_a_git_identity_can_work(ferrum, workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(FIX)
    nobody = replace(ferrum.context, environment={"PATH": ferrum.context.environment["PATH"]})
    (task,) = (await work(ferrum.using(nobody))).tasks
    assert git(workspace, "log", "-1", "--format=%an", task.branch) == "Ferrum"


async def test_a_suite_that_cant_be_compared_makes_the_work_suspect(workspace, model, work):
    crash = "import os\n\ndef test_crash():\n    os._exit(1)\n"
    make_repository(workspace, PROJECT | {"tests/test_crash.py": crash})
    model.writes(FIX)
    run = await work()
    assert (statuses(run), run.tasks[0].branch) == (["suspect"], "ferrum/fix-add")


async def test_a_node_project_is_worked_by_whole_files(workspace, model, work):
    require_program("node")
    files = {
        "package.json": '{"type": "module", "scripts": {"test": "node --test"}}',
        "calc.js": "export function add(a, b) {\n  return a - b;\n}\n",
        "calc.test.js": (
            'import test from "node:test";\nimport assert from "node:assert";\n'
            'import { add } from "./calc.js";\ntest("adds", () => assert.equal(add(2, 3), 5));\n'
        ),
        "TASKS.md": "- [ ] Fix `add`\n  test: calc.test.js\n",
    }
    make_repository(workspace, files)
    model.replies.append("calc.js\n```js\nexport function add(a, b) {\n  return a + b;\n}\n```")
    assert statuses(await work()) == ["verified"]


async def test_a_diff_can_change_the_files_that_were_shown_and_no_others(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(
        "--- a/tests/test_add.py\n+++ b/tests/test_add.py\n@@\n-    assert add(2, 3) == 5\n+",
        "--- a/calc.py\n+++ b/calc.py\n@@\n-    return a - b\n+    return a + b",
    )
    run = await work()
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 1)
    assert git(workspace, "diff", "--name-only", "main", run.tasks[0].branch) == "calc.py"


async def test_what_a_failed_attempt_left_stays_out_of_the_commit(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(f"{WRONG_FIX}\n\ndef double(a):\n    return 4", FIX)
    (task,) = (await work()).tasks
    assert (
        git(workspace, "show", f"{task.branch}:calc.py") == CALC.replace("a - b", "a + b").strip()
    )


async def test_loosening_an_assert_outside_the_tests_is_suspect(workspace, model, work):
    files = {
        "expect.py": "def eq(a, b):\n    assert a == b\n",
        "tests/test_add.py": "import calc, expect\ndef test_add(): expect.eq(calc.add(2, 3), 5)",
    }
    make_repository(workspace, PROJECT | files)
    model.writes("def eq(a, b):\n    assert a <= b")
    run = await work()
    assert (statuses(run), run.tasks[0].reason.endswith("in expect.py")) == (["suspect"], True)


async def test_tests_of_the_changed_code_that_cant_run_make_it_suspect(workspace, model, work):
    make_repository(workspace, PROJECT | {"tests/test_double.py": "import calc, not_installed"})
    model.writes(FIX)
    run = await work()
    assert (statuses(run), "not_installed" in run.tasks[0].reason) == (["suspect"], True)


async def test_work_that_git_would_leave_out_isnt_committed(workspace, model, work):
    tasks = "- [ ] Write `triple` in calc3.py\n  test: tests/test_more.py"
    files = {".gitignore": "calc3.py", "tests/test_more.py": TRIPLE_TEST.replace("calc", "calc3")}
    make_repository(workspace, PROJECT | files | {"TASKS.md": tasks})
    model.writes(TRIPLE)
    run = await work()
    assert (statuses(run), ".gitignore" in run.tasks[0].reason) == (["failed"], True)


async def test_a_module_that_a_build_made_comes_along_but_isnt_committed(workspace, model, work):
    files = {
        "calc.py": f"import pkg._version\n{CALC}",
        "pkg/__init__.py": "",
        "pkg/_version.py": "",
    }
    make_repository(workspace, PROJECT | files | {".gitignore": "_version.py"})
    model.writes(FIX)
    (task,) = (await work()).tasks
    assert git(workspace, "diff", "--name-only", "main", task.branch) == "calc.py"


async def test_a_missing_dependency_costs_no_attempt(workspace, model, work):
    make_repository(workspace, PROJECT | {"calc.py": f"import not_installed\n{CALC}"})
    run = await work()
    assert (statuses(run), model.prompts) == (["blocked"], [])
    assert "need the module not_installed" in run.tasks[0].reason


@pytest.mark.parametrize(
    ("check", "status", "reason"),
    [("pytest hiden/", "blocked", "not found: hiden"), ("pytest hidden/", "failed", "check")],
)
async def test_a_check_is_taken_as_it_is_on_disk(workspace, model, work, check, status, reason):
    files = {
        "TASKS.md": f"- [ ] Fix add\n  check: {check}",
        "hidden/test_h.py": "def test_h(): pass",
    }
    make_repository(workspace, PROJECT | files)
    write_files(workspace, {"hidden/test_h.py": "def test_h(): assert False"})
    model.writes(FIX)
    run = await work()
    assert (statuses(run), reason in run.tasks[0].reason) == ([status], True)


async def test_a_task_that_asks_for_a_test_isnt_proved_by_an_old_one(workspace, model, work):
    tasks = "- [ ] Let `add` take three numbers, and add a case to tests/test_add.py"
    make_repository(workspace, PROJECT | {"TASKS.md": tasks})
    model.writes("from calc import add\ndef test_three():\n    assert add(1, 2, 3) == 6", FIX)
    assert statuses(await work()) == ["failed"]


async def test_merged_work_counts_only_while_its_tests_pass(workspace, model, work):
    make_repository(workspace, PROJECT)
    model.writes(FIX, WRONG_FIX)
    branch = (await work()).tasks[0].branch
    git(workspace, "merge", branch)
    merged = await work()
    assert (statuses(merged), merged.tasks[0].branch, len(model.prompts)) == (["verified"], "", 1)
    git(workspace, "revert", "--no-edit", "HEAD")
    assert statuses(await work()) == ["failed"]


@pytest.mark.parametrize("where", ["main", "ferrum/fix-add"])
async def test_work_is_redone_once_its_test_or_its_branch_has_changed(
    workspace, model, work, where
):
    make_repository(workspace, PROJECT)
    model.writes(FIX)
    await work()
    git(workspace, "checkout", where)
    write_files(
        workspace, {"tests/test_add.py": PROJECT["tests/test_add.py"] + "    assert add(1, 1) == 2"}
    )
    git(workspace, "commit", "--all", "--message=Ask for more")
    git(workspace, "checkout", "main")
    assert (await work()).tasks[0].branch == "ferrum/fix-add-2"


@pytest.mark.parametrize("tasks", [PROJECT["TASKS.md"], "- [ ] Write `triple` in calc.py"])
async def test_a_test_run_that_cant_start_costs_no_attempt(workspace, model, work, tasks):
    settings = {"pytest.ini": "[pytest]\naddopts = --no-such-option"}
    make_repository(workspace, PROJECT | settings | {"TASKS.md": tasks})
    run = await work()
    assert (statuses(run), model.prompts) == (["blocked"], [])
    assert "--no-such-option" in run.tasks[0].reason
