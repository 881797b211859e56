"""What an agent may not commit, and what it may not see."""

from dataclasses import replace
from pathlib import Path

import pytest

from ferrum.client import CallContext
from ferrum.services.agent import screening
from ferrum.services.agent.held_out import Check, first_program, held_out_paths
from ferrum.services.agent.screening import screen
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.trees import Entry, Tree
from tests.services.agent.samples import (
    MEND,
    PROJECT,
    PYTEST,
    QUICK,
    QUICK_TWO_BUGS,
    TWO_BUGS,
    statuses,
)
from tests.support import git, write_files

TOKEN = "ghp_" + "a1B2" * 9
HIDDEN = "from calc import add\ndef test_it():\n    assert add(70, 7) == 77  # zebra\n"


@pytest.fixture
def screened(tmp_path):
    def screened(files, before=None, **held):
        write_files(tmp_path / "desk", files)
        write_files(tmp_path / "bench", before or {})
        start = Tree("", dict.fromkeys(before or {}, Entry("100644", "")))
        context = replace(CallContext.local([tmp_path], {}), **held)
        return screen(files, tmp_path / "desk", start, tmp_path / "bench", context)

    return screened


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_new_secret_is_named_by_its_line_and_never_quoted(screened, encoding):
    (fault,) = screened({"a.py": f"# café\r\nKEY = '{TOKEN}'\r\n".encode(encoding)}).faults
    assert fault == "a.py:2 holds a GitHub token; no secret may be committed"


@pytest.mark.parametrize("where", ["variables", "providers", "for_agents"])
def test_the_users_own_secret_is_known_whatever_its_shape(screened, where):
    secret = "correct horse battery"
    (fault,) = screened({"a.txt": secret}, **{where: {"SOME_TOKEN": secret}}).faults
    assert "your SOME_TOKEN" in fault


def test_an_old_secret_a_placeholder_and_a_template_are_no_fault(screened):
    files = {"old.py": f"{TOKEN}\n# new", "doc.md": "AKIAIOSFODNN7EXAMPLE", ".env.example": "A="}
    assert screened(files, {"old.py": TOKEN}).kept == list(files)


def test_too_much_is_refused_whole(screened, monkeypatch):
    monkeypatch.setattr(screening, "MAX_FILES", 3)
    monkeypatch.setattr(screening, "MAX_TOTAL_BYTES", 10)
    assert screened(dict.fromkeys("abc", "123")).faults == []
    assert "in all" in screened(dict.fromkeys("abc", "1234")).faults[0]
    assert "limit" in screened(dict.fromkeys("abcd", "")).faults[0]


@pytest.mark.parametrize(
    ("check", "program"),
    [
        ("pytest hidden/", "pytest"),
        ("CI=1 python3.11 -m unittest && tox", "python3.11"),
        ("make", "make"),
        ("PATH=bin tool", ""),
        ("./build/tool --self-test", ""),
        ("build/tool", ""),
        (". env/bin/activate && tool", ""),
        ("$TOOL", ""),
        ("", ""),
    ],
)
def test_a_checks_program_is_looked_for_beforehand_only_if_its_name_is_plain(check, program):
    assert first_program(check) == program


def test_a_checks_untracked_and_edited_files_are_laid_over_the_clone(tmp_path):
    committed = {"hidden/test_same.py": "same", "hidden/test_edited.py": "old"}
    changes = {"hidden/test_edited.py": b"newer", "hidden/test_untracked.py": b"new"}
    write_files(clone := tmp_path.resolve() / "clone", committed)
    write_files(origin := tmp_path.resolve() / "origin", committed | changes)
    check = Check.of(Task(id="a", title="A", check="pytest hidden/"), origin, clone, committed)
    assert (check.paths, check.uncommitted) == ({*committed, *changes}, changes)


@pytest.mark.parametrize(
    ("check", "is_held_out"),
    [
        ("ruff check calc.py && ./accept.sh", True),
        ("CI=1 ./accept.sh calc.py", True),
        ("bash -eu accept.sh; echo done", True),
        (".venv/bin/python accept.sh", True),
        ("bash -n accept.sh", False),
        ("echo 2 3 | ./accept.sh | grep 5", False),
    ],
)
def test_a_script_is_held_out_wherever_the_check_runs_it(tmp_path, check, is_held_out):
    write_files(origin := tmp_path.resolve(), files := {"accept.sh": "", "calc.py": ""})
    task = Task(id="a", title="A", check=check)
    assert held_out_paths([task], task, origin, files) == ({"accept.sh"} if is_held_out else set())


async def test_a_checks_uncommitted_script_can_be_started(ferrum, workspace, tmp_path):
    write_files(origin := tmp_path.resolve() / "origin", {"my check": "#!/bin/sh\n"})
    (origin / "my check").chmod(0o755)
    check = Check.of(Task(id="a", title="A", check="'./my check'"), origin, workspace, ())
    assert await check.passes(ferrum)


async def test_secrets_big_files_and_litter_stay_out_of_the_commit(workspace, project, command):
    project(QUICK)
    litter = "echo A=1 >.env; head -c 6000000 /dev/zero >dump; touch .coverage; echo >TASKS.md"
    leak = f"if grep -q 'GitHub token'; then rm key.txt; else echo ghp_''{TOKEN[4:]} >key.txt; fi"
    run = await command(f"{MEND}; {litter}; {leak}")
    (task,) = run.tasks
    assert (statuses(run), task.attempts) == (["verified"], 2)
    assert git(workspace, "diff", "--name-only", "main", task.branch) == "calc.py"
    assert sorted(one.message.split()[0] for one in task.findings) == [".env", "attempt", "dump"]


@pytest.mark.long
async def test_no_check_is_in_any_tree_history_or_feedback(workspace, project, command):
    tasks = TWO_BUGS["TASKS.md"].replace("add.py\n", f"add.py\n  check: {PYTEST} hidden/\n")
    project(QUICK_TWO_BUGS | {"TASKS.md": tasks, "hidden/test_secret.py": HIDDEN})
    look = (
        f'echo "$task"; ls -R . {workspace}; grep -r . . {workspace} --exclude-dir=.git; '
        "git log --all -p; git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'"
    )
    fake = "sed -i 's/a - b/a + b if a < 9 else 0/' calc.py"
    real = "sed -i 's/ if a < 9 else 0//' calc.py"
    run = await command(
        f"task=$(cat); {look}; case $task in *shout*) sed -i s/lower/upper/ words.py;; "
        f"*check\\ doesn*) {real};; *) {fake};; esac"
    )
    assert [(task.attempts, task.reason.endswith("check passes")) for task in run.tasks] == [
        (2, True),
        (1, False),
    ]
    seen = "".join(file.read_text() for file in Path(run.records).rglob("*") if file.is_file())
    assert "The sum of two numbers" in seen
    assert [word for word in ("hidden", "secret", "zebra") if word in seen] == []
    assert git(workspace, "diff", "--name-only", "main", run.tasks[1].branch) == "words.py"


@pytest.mark.long
async def test_breaking_another_tasks_held_out_test_is_refused_without_naming_it(project, command):
    tasks = PROJECT["TASKS.md"] + "- [ ] Later\n  after: fix-add\n  check: pytest hidden/\n"
    files = {"hidden/test_secret.py": "import keep\ndef test_it(): pass", "keep.py": ""}
    project(files, tasks)
    run = await command(f"{MEND}; rm keep.py", attempts=1)
    assert run.tasks[0].reason == "a test that isn't shown here fails now"


async def test_editing_the_tasks_test_doesnt_do_the_task(project, command):
    project()
    run = await command("sed -i 's/== 5/== -1/' tests/test_add.py", attempts=1)
    assert (statuses(run), "passes only as edited" in run.tasks[0].reason) == (["failed"], True)


@pytest.mark.long
async def test_without_a_test_that_turns_green_the_work_is_suspect(project, command):
    project(QUICK, "- [ ] Write `triple`")
    run = await command("echo 'def triple(a): return 3 * a' >more.py")
    assert (statuses(run), run.tasks[0].attempts) == (["suspect"], 2)
    assert "nothing shows" in run.tasks[0].reason


@pytest.mark.long
async def test_mending_an_unrelated_failure_proves_no_feature(project, command):
    project(QUICK, "- [ ] Support a currency symbol")
    assert statuses(await command(MEND, attempts=1)) == ["suspect"]


@pytest.mark.long
async def test_a_check_that_the_policy_forbids_takes_no_further_attempt(home, project, command):
    project(QUICK, PROJECT["TASKS.md"] + "  check: true\n")
    write_files(home, {"policy.toml": 'allowed_commands = ["python", "pytest"]'})
    try:
        run = await command(MEND)
    finally:
        (home / "policy.toml").unlink()
    assert (statuses(run), run.tasks[0].attempts) == (["blocked"], 1)
    assert "its `check:` couldn't be run" in run.tasks[0].reason
