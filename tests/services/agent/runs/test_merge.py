"""Finished work goes into the user's branch, all or none."""

import pytest

from ferrum.client import Ferrum, NotFoundError, PermissionDeniedError, PreconditionError
from ferrum.services.agent.task_list import read_tasks
from ferrum.services.agent.ticking import tick
from tests.services.agent.samples import CALC, MEND, MEND_EITHER, QUICK, QUICK_TWO_BUGS, TWO_BUGS
from tests.support import git, write_files


def commit(workspace, files):
    write_files(workspace, files)
    git(workspace, "add", "--all")
    git(workspace, "commit", "--message=Meanwhile")
    return git(workspace, "rev-parse", "HEAD")


async def test_tasks_are_merged_and_ticked_beside_uncommitted_work(
    workspace, project, operator, command
):
    project(QUICK_TWO_BUGS | {"notes.txt": ""})
    second = (await command(MEND_EITHER, parallel=2)).tasks[1]
    write_files(workspace, {"notes.txt": "mine"})
    git(workspace, "add", "notes.txt")
    assert (await operator.agent.get_work(task="T2")).task.id == second.id
    with pytest.raises(NotFoundError, match="'t3'"):
        await operator.agent.merge_tasks(tasks=["T3"])
    done = await operator.agent.merge_tasks(tasks=["T1", second.branch])
    assert (done.merged, len(done.verification.red_to_green)) == (True, 2)
    assert done.commit == git(workspace, "rev-parse", "main")
    assert git(workspace, "status", "--short") == "M  notes.txt"
    assert (workspace / "TASKS.md").read_text() == TWO_BUGS["TASKS.md"].replace("[ ]", "[x]")


@pytest.mark.long
async def test_whatever_is_in_the_way_nothing_is_merged_or_lost(
    workspace, project, operator, command, context, dispatcher
):
    project(QUICK)
    await command(MEND)
    with pytest.raises(PermissionDeniedError):
        await Ferrum(dispatcher, context).agent.merge_tasks()
    with pytest.raises(NotFoundError, match="those that have are fix-add"):
        await operator.agent.merge_tasks(tasks=["other"])

    write_files(workspace, {"calc.py": CALC + "# unfinished\n"})
    with pytest.raises(PreconditionError, match=r"calc\.py"):
        await operator.agent.merge_tasks()
    assert (workspace / "calc.py").read_text().endswith("# unfinished\n")

    relies_on_the_bug = QUICK["tests/test_add.py"].replace("(2, 3), 5", "(3, 1), 2")
    tip = commit(workspace, {"tests/test_new.py": relies_on_the_bug})
    refused = await operator.agent.merge_tasks(tasks=["fix-add"], accept_suspect=True)
    assert (refused.merged, git(workspace, "rev-parse", "HEAD")) == (False, tip)
    assert "test_new.py::Test::test_add passed before" in refused.verification.findings[0].message

    commit(workspace, {"calc.py": CALC.replace("a - b", "b - a")})
    with pytest.raises(PreconditionError, match=r"fix-add conflicts in calc\.py"):
        await operator.agent.merge_tasks()
    assert git(workspace, "status", "--short") == ""

    git(workspace, "branch", "--force", "ferrum/fix-add", "main")
    with pytest.raises(NotFoundError):
        await operator.agent.merge_tasks(tasks=["fix-add"])


@pytest.mark.long
async def test_suspect_work_is_merged_only_when_asked_for(project, operator, command):
    project(QUICK | {"TASKS.md": "- [ ] Sum up\n  id: fix-add\n"})
    await command("sed -i 's/a - b/6/; s/, 5)/, 6)/' calc.py tests/test_add.py", attempts=1)
    with pytest.raises(PreconditionError, match=r"ignores its arguments.*--suspect"):
        await operator.agent.merge_tasks(tasks=["fix-add"])
    assert (await operator.agent.merge_tasks(accept_suspect=True)).merged


@pytest.mark.long
async def test_tests_that_were_added_to_an_old_file_or_renamed_hold_up_no_merge(
    project, operator, command
):
    project(QUICK | {"TASKS.md": "- [ ] Fix `add`\n- [ ] Triple a number\n  after: fix-add\n"})
    triple = (
        "echo 'def triple(a): return 3 * a' >> calc.py; sed -i s/test_add/test_sum/ tests/*.py; "
        "echo '    def test_it(self): self.assertEqual(calc.triple(2), 6)' >> tests/test_add.py"
    )
    await command(f"if grep -q 'a - b' calc.py; then {MEND}; else {triple}; fi")
    done = await operator.agent.merge_tasks()
    assert (done.merged, done.tasks) == (True, ["fix-add", "triple-a-number"]), done.verification


@pytest.mark.long
async def test_the_failing_check_of_another_task_holds_up_no_merge(
    workspace, project, operator, command
):
    tasks = "- [ ] Sum up\n  check: python -m unittest tests/test_add.py\n"
    project(QUICK | {"TASKS.md": tasks})
    await command(MEND)
    tasks += "- [ ] Sum up to ten at most\n  check: python -m unittest tests/test_most.py\n"
    most = QUICK["tests/test_add.py"].replace("(2, 3), 5", "(8, 9), 10")
    commit(workspace, {"TASKS.md": tasks, "tests/test_most.py": most})
    done = await operator.agent.merge_tasks()
    assert (done.merged, done.tasks) == (True, ["sum-up"]), done.verification


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_tick_changes_no_other_byte(tmp_path, encoding, end):
    text = "```\n- [ ] Café\n```\n1. [ ] Café\n* [ ] Tea [ ]\n  after: cafe".replace("\n", end)
    (file := tmp_path / "tasks.md").write_bytes(text.encode(encoding))
    coffee, tea = read_tasks(tmp_path)
    tick(file, {coffee.fingerprint})
    assert file.read_bytes() == text.replace("1. [ ]", "1. [x]").encode(encoding)
    assert [task.fingerprint for task in read_tasks(tmp_path)] == [tea.fingerprint]
