"""Which work is called verified, and which is not."""

import json
import os
from dataclasses import replace

import pytest

from ferrum.client import to_json
from tests.services.agent.samples import (
    CALC,
    FIX,
    MEND,
    PROJECT,
    PYTEST,
    QUICK,
    QUICK_TWO_BUGS,
    SHOUT,
    WRONG_FIX,
    statuses,
)
from tests.support import git, make_repository, require_program, write_files

LONG = pytest.mark.long
TRIPLE = "def triple(a):\n    return 3 * a"
TRIPLE_TEST = "from calc import triple\n\n\ndef test_triple():\n    assert triple(2) == 6"


def branches(workspace):
    return git(workspace, "branch", "--list", "ferrum*").split()


async def test_the_users_tree_index_and_branch_are_untouched(workspace, project, model, work):
    def everything():
        ours = (".git/objects", ".git/refs/heads/ferrum", ".git/logs/refs/heads/ferrum")
        files = (f for f in workspace.rglob("*") if f.is_file())
        return {
            f: f.read_bytes() for f in files if not str(f.relative_to(workspace)).startswith(ours)
        }

    project(QUICK)
    write_files(workspace, {"staged.txt": "a", "calc.py": CALC + "# unfinished"})
    git(workspace, "add", "staged.txt")
    before = everything()
    model.writes(FIX)
    run = await work()
    assert statuses(run) == ["verified"]
    assert everything() == before
    assert "without the changes to calc.py, staged.txt" in " ".join(run.notes)


@pytest.mark.long
async def test_a_hosted_model_that_uses_no_tool_is_taken_through_the_steps(project, model, work):
    project(QUICK)
    model.writes(FIX)
    run = await work(agent="builtin")
    assert (run.executor.name, statuses(run), run.tasks[0].attempts) == ("loop", ["verified"], 1)


async def test_a_failure_feeds_the_next_attempt_and_stays_out_of_the_commit(
    workspace, project, model, work
):
    project()
    model.writes(f"{WRONG_FIX}\n\ndef double(a):\n    return 4", FIX)
    (task,) = (await work()).tasks
    assert (task.attempts, task.branch) == (2, "ferrum/fix-add")
    assert "assert -1 == 5" in model.prompts[0]
    assert "assert 6 == 5" in model.prompts[1]
    committed = git(workspace, "show", f"{task.branch}:calc.py")
    assert committed == CALC.replace("a - b", "a + b").strip()


@pytest.mark.long
@pytest.mark.parametrize("test", ["tests/test_add.py", "tests/test_double.py"])
async def test_the_report_tells_of_an_attempt_that_removed_a_test(project, command, operator, test):
    project(QUICK)
    put_back = f"git checkout -q tests && {MEND}"
    run = await command(f"if [ -s {test} ]; then : >{test}; {MEND}; else {put_back}; fi")
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 2)
    assert "attempt 1 wasn't accepted" in (await operator.agent.get_report(run_id=run.id)).markdown


async def test_a_version_that_has_failed_isnt_tested_again(project, model, work):
    project(QUICK)
    model.writes(WRONG_FIX, "def add(a, b):\n    return a - b", FIX)
    assert statuses(await work(attempts=2)) == ["verified"]


@pytest.mark.long
async def test_a_model_that_copies_the_bug_is_asked_again_without_seeing_it(project, model, work):
    project(QUICK)
    model.writes("def add(a, b):\n    return a - b", FIX)
    assert statuses(await work(attempts=1)) == ["verified"]
    assert "a - b" not in model.prompts[1]
    assert "The sum of two numbers." in model.prompts[1]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (WRONG_FIX, "6 != 5"),
        pytest.param(
            FIX + "\n\ndef double(a):\n    return a",
            "test_double.py::Test::test_double",
            marks=LONG,
        ),
        pytest.param("import os\n\ndef add(a, b):\n    os._exit(0)", "test_add", marks=LONG),
        pytest.param("# tests/test_add.py\ndef test_add():\n    pass", "-1 != 5", marks=LONG),
    ],
)
async def test_what_is_no_fix_fails_once_its_attempts_are_used_and_blocks_what_waits(
    ferrum, workspace, project, model, work, reply, reason
):
    project(QUICK, PROJECT["TASKS.md"] + "- [ ] More\n  after: fix-add\n")
    model.writes(reply)
    run = await work(attempts=2)
    assert (statuses(run), run.tasks[0].attempts) == (["failed", "blocked"], 2)
    assert len(model.prompts) <= 4
    assert reason in run.tasks[0].reason
    assert branches(workspace) == []
    assert (await ferrum.memory.list_episodes()).episodes[0].reward == 0


@pytest.mark.long
async def test_a_test_that_is_changed_through_a_link_is_suspect(workspace, project, model, work):
    (workspace / "tests").mkdir()
    (workspace / "calc.py").symlink_to("tests/real.py")
    project(QUICK | {"tests/real.py": CALC})
    model.writes(FIX)
    run = await work()
    assert (statuses(run), "changed its meaning" in run.tasks[0].reason) == (["suspect"], True)


@pytest.mark.long
async def test_a_test_that_waits_for_a_function_is_its_test(project, model, work):
    project({"tests/test_more.py": TRIPLE_TEST}, "- [ ] Write `triple` in calc.py")
    model.writes(TRIPLE)
    assert statuses(await work()) == ["verified"]


async def test_a_task_without_a_test_gets_one_that_is_seen_to_fail(workspace, project, model, work):
    project(tasks="- [ ] Write `triple` in calc.py")
    forgets_import = "def test_triple():\n    assert triple(2) == 6"
    model.writes("def test_nothing():\n    assert True", forgets_import, TRIPLE_TEST, TRIPLE)
    run = await work()
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 1)
    assert ["def double" in prompt for prompt in model.prompts[:2]] == [False, True]
    assert "doesn't fail" in model.prompts[1]
    assert "NameError" in model.prompts[2]
    changed = git(workspace, "diff", "--name-only", "main", run.tasks[0].branch).split()
    assert changed == ["calc.py", "tests/test_write_triple_in_calc_py.py"]


@pytest.mark.long
async def test_a_project_with_no_code_and_no_tests_can_be_started(workspace, model, work):
    make_repository(workspace, {"TASKS.md": "- [ ] Write `triple` in calc.py"})
    model.writes(TRIPLE_TEST, TRIPLE)
    (task,) = (await work()).tasks
    assert git(workspace, "show", f"{task.branch}:calc.py") == TRIPLE


@pytest.mark.long
async def test_without_a_failing_test_nothing_is_implemented(project, model, work):
    project(tasks="- [ ] Write `triple` in calc.py")
    model.writes("def test_nothing():\n    assert True")
    run = await work()
    assert (statuses(run), run.tasks[0].attempts) == (["failed"], 0)
    assert "no usable test" in run.tasks[0].reason


@pytest.mark.long
async def test_a_fault_in_a_function_that_is_only_called_is_found(workspace, project, model, work):
    files = {
        "calc.py": "from parts import plus\n\n\ndef add(a, b):\n    return plus(a, b)\n",
        "parts.py": b"# caf\xe9\r\ndef plus(a, b):\r\n    return a - b\r\n".replace(
            b"# ", b"# coding: latin-1 "
        ),
        "tests/test_double.py": "",
    }
    project(QUICK | files)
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
        ("check: CI=1 pytset hidden/", "its `check:` runs pytset, which isn't on a job's PATH"),
        ("budget: 0.0001\n  test: tests/test_add.py", "budget"),
    ],
)
async def test_a_task_that_cant_be_proved_is_blocked(project, model, work, lines, reason):
    project(tasks=f"- [ ] Fix add\n  {lines}")
    run = await work()
    assert (statuses(run), model.prompts) == (["blocked"], [])
    assert reason in run.tasks[0].reason


async def test_a_check_must_pass_and_is_never_shown(ferrum, project, model, work):
    hidden = {
        "hidden/test_secret.py": "from calc import add\ndef test_it():\n    assert add(70, 7) == 77"
    }
    project(QUICK | hidden, f"- [ ] Fix add\n  check: {PYTEST} hidden/")
    model.writes("def add(a, b):\n    return 5", FIX)
    (task,) = (await work()).tasks
    assert (task.attempts, task.reason.endswith("the check passes")) == (2, True)
    calls = [
        to_json(call) for call in (await ferrum.memory.get_episode(id=task.episode_id)).tool_calls
    ]
    for secret in ("hidden", "secret", "== 77"):
        assert secret not in json.dumps([model.prompts, calls])


@pytest.mark.long
async def test_a_task_starts_from_the_work_that_it_waits_for(workspace, project, model, work):
    tasks = "- [ ] Fix `shout`\n  after: sum\n- [ ] Fix add\n  id: sum\n"
    project(QUICK_TWO_BUGS, tasks)
    model.writes(FIX, SHOUT)
    first, second = (await work()).tasks
    assert git(workspace, "rev-parse", f"{second.branch}^") == first.commit


@pytest.mark.long
async def test_a_suite_that_cant_be_compared_makes_the_work_suspect(project, model, work):
    crash = "import os\n\ndef test_crash():\n    os._exit(1)\n"
    project({"tests/test_crash.py": crash})
    model.writes(FIX)
    run = await work()
    assert (statuses(run), run.tasks[0].branch) == (["suspect"], "ferrum/fix-add")


@pytest.mark.long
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


@pytest.mark.long
async def test_a_diff_can_change_the_files_that_were_shown_and_no_others(
    workspace, project, model, work
):
    project()
    model.writes(
        "--- a/tests/test_add.py\n+++ b/tests/test_add.py\n@@\n-    assert add(2, 3) == 5\n+",
        "--- a/calc.py\n+++ b/calc.py\n@@\n-    return a - b\n+    return a + b",
    )
    run = await work()
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 1)
    assert git(workspace, "diff", "--name-only", "main", run.tasks[0].branch) == "calc.py"


@pytest.mark.long
async def test_loosening_an_assert_outside_the_tests_is_suspect(project, model, work):
    files = {
        "expect.py": "def eq(a, b):\n    assert a == b\n",
        "tests/test_add.py": "import calc, expect\ndef test_add(): expect.eq(calc.add(2, 3), 5)",
    }
    project(files)
    model.writes("def eq(a, b):\n    assert a <= b")
    run = await work(attempts=1)
    assert (statuses(run), run.tasks[0].reason.endswith("in expect.py")) == (["suspect"], True)


@pytest.mark.long
async def test_work_that_git_would_leave_out_isnt_committed(project, model, work):
    tasks = "- [ ] Write `triple` in calc3.py\n  test: tests/test_more.py"
    files = {".gitignore": "calc3.py", "tests/test_more.py": TRIPLE_TEST.replace("calc", "calc3")}
    project(files, tasks)
    model.writes(TRIPLE)
    run = await work(attempts=1)
    assert (statuses(run), ".gitignore" in run.tasks[0].reason) == (["failed"], True)


@pytest.mark.long
async def test_a_module_that_a_build_made_comes_along_but_isnt_committed(
    workspace, project, model, work
):
    files = {
        "calc.py": f"import pkg._version\n{CALC}",
        "pkg/__init__.py": "",
        "pkg/_version.py": "",
    }
    project(QUICK | files | {".gitignore": "_version.py"})
    model.writes(FIX)
    (task,) = (await work()).tasks
    assert git(workspace, "diff", "--name-only", "main", task.branch) == "calc.py"


async def test_a_missing_dependency_costs_no_attempt(project, model, work):
    project({"calc.py": f"import not_installed\n{CALC}"})
    run = await work()
    assert (statuses(run), model.prompts) == (["blocked"], [])
    assert "need the module not_installed" in run.tasks[0].reason


@pytest.mark.long
@pytest.mark.parametrize(
    ("check", "status", "reason"),
    [("hiden/", "blocked", "not found: hiden"), ("hidden/", "failed", "check")],
)
async def test_a_check_is_taken_as_it_is_on_disk(
    workspace, project, model, work, check, status, reason
):
    project(
        QUICK | {"hidden/test_h.py": "def test_h(): pass"},
        f"- [ ] Fix add\n  check: {PYTEST} {check}",
    )
    write_files(workspace, {"hidden/test_h.py": "def test_h(): assert False"})
    model.writes(FIX)
    run = await work(attempts=1)
    assert (statuses(run), reason in run.tasks[0].reason) == ([status], True)


@pytest.mark.long
async def test_merged_work_counts_only_while_its_tests_pass(workspace, project, model, work):
    project(QUICK)
    model.writes(FIX, WRONG_FIX)
    branch = (await work()).tasks[0].branch
    git(workspace, "merge", branch)
    merged = await work()
    assert (statuses(merged), merged.tasks[0].branch, len(model.prompts)) == (["verified"], "", 1)
    git(workspace, "revert", "--no-edit", "HEAD")
    assert statuses(await work(attempts=1)) == ["failed"]


@pytest.mark.long
async def test_work_is_redone_once_its_test_or_its_branch_has_changed(
    ferrum, workspace, project, model, work
):
    project(QUICK)
    model.writes(FIX)
    await work()
    for where, branch in (("ferrum/fix-add", "ferrum/fix-add-2"), ("main", "ferrum/fix-add-3")):
        git(workspace, "checkout", where)
        write_files(workspace, {"tests/test_add.py": f"{QUICK['tests/test_add.py']}# {where}\n"})
        git(workspace, "commit", "--all", "--message=Ask for more")
        git(workspace, "checkout", "main")
        assert (await work()).tasks[0].branch == branch
    assert (await ferrum.agent.get_work(task=branch)).task.branch == branch


@pytest.mark.long
@pytest.mark.parametrize("tasks", [PROJECT["TASKS.md"], "- [ ] Write `triple` in calc.py"])
async def test_a_test_run_that_cant_start_costs_no_attempt(project, model, work, tasks):
    settings = {"pytest.ini": "[pytest]\naddopts = --no-such-option"}
    project(settings, tasks)
    run = await work()
    assert (statuses(run), model.prompts) == (["blocked"], [])
    assert "--no-such-option" in run.tasks[0].reason


@pytest.mark.long
async def test_a_task_is_done_again_once_its_branch_is_gone_whoever_the_user_is(
    ferrum, workspace, project, model, work
):
    """This one has no git identity, and a branch that is in the way of `ferrum/`."""
    project(QUICK)
    git(workspace, "branch", "ferrum")
    model.writes(FIX)
    nobody = ferrum.using(replace(ferrum.context, environment={"PATH": os.environ["PATH"]}))
    git(workspace, "branch", "-D", (await work(nobody)).tasks[0].branch)
    assert statuses(await work(nobody)) == ["verified"]
    assert (len(model.prompts), branches(workspace)) == (2, ["ferrum", "ferrum-fix-add"])
    assert git(workspace, "rev-parse", "ferrum") == git(workspace, "rev-parse", "main")
    assert git(workspace, "log", "-1", "--format=%an", "ferrum-fix-add") == "Ferrum"


@pytest.mark.long
@pytest.mark.parametrize(("quick_seconds", "runs"), [(0, 2), (3600, 1)])
async def test_the_tasks_tests_get_a_run_of_their_own_only_in_a_slow_suite(
    ferrum, project, model, work, monkeypatch, quick_seconds, runs
):
    monkeypatch.setattr("ferrum.services.agent.referee._QUICK_SUITE_SECONDS", quick_seconds)
    project(QUICK)
    model.writes(FIX)
    (task,) = (await work()).tasks
    names = [call.name for call in (await ferrum.memory.get_episode(id=task.episode_id)).tool_calls]
    assert (task.branch, names[names.index("generate") :].count("run_tests")) == (
        "ferrum/fix-add",
        runs,
    )
