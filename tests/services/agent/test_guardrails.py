"""What an agent may not commit, and what it may not see."""

from dataclasses import replace
from pathlib import Path

import pytest

from ferrum.client import CallContext
from ferrum.services.agent.screening import MAX_FILE_BYTES, MAX_FILES, screen
from ferrum.services.agent.verify.trees import Entry, Tree
from tests.services.agent.samples import MEND, PROJECT, TWO_BUGS, statuses
from tests.support import git, make_repository, write_files

TOKEN = "ghp_" + "a1B2" * 9
HIDDEN = "from calc import add\ndef test_it():\n    assert add(70, 7) == 77  # zebra\n"


@pytest.fixture
def screened(tmp_path):
    def screened(files, before=None, **variables):
        write_files(tmp_path / "desk", files)
        write_files(tmp_path / "bench", before or {})
        start = Tree("", dict.fromkeys(before or {}, Entry("100644", "")))
        context = replace(CallContext.local([tmp_path], {}), variables=variables)
        return screen(files, tmp_path / "desk", start, tmp_path / "bench", context)

    return screened


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_new_secret_is_named_by_its_line_and_never_quoted(screened, encoding):
    (fault,) = screened({"a.py": f"# café\r\nKEY = '{TOKEN}'\r\n".encode(encoding)}).faults
    assert fault == "a.py:2 holds a GitHub token; no secret may be committed"


def test_the_users_own_secret_is_known_whatever_its_shape(screened):
    (fault,) = screened(
        {"a.txt": "correct horse battery"}, DB_PASSWORD="correct horse battery"
    ).faults
    assert "your DB_PASSWORD" in fault


def test_an_old_secret_a_placeholder_and_a_template_are_no_fault(screened):
    files = {"old.py": f"{TOKEN}\n# new", "doc.md": "AKIAIOSFODNN7EXAMPLE", ".env.example": "A="}
    assert screened(files, {"old.py": TOKEN}).kept == list(files)


def test_too_much_is_refused_whole(screened):
    assert "in all" in screened(dict.fromkeys("abc", bytes(MAX_FILE_BYTES))).faults[0]
    assert "limit" in screened(dict.fromkeys(map(str, range(MAX_FILES + 1)), "")).faults[0]


async def test_secrets_big_files_and_litter_stay_out_of_the_commit(workspace, command):
    make_repository(workspace, PROJECT)
    litter = "echo A=1 >.env; head -c 6000000 /dev/zero >dump; touch .coverage; echo >TASKS.md"
    leak = f"if grep -q 'GitHub token'; then rm key.txt; else echo ghp_''{TOKEN[4:]} >key.txt; fi"
    run = await command(f"{MEND}; {litter}; {leak}")
    (task,) = run.tasks
    assert (statuses(run), task.attempts) == (["verified"], 2)
    assert git(workspace, "diff", "--name-only", "main", task.branch) == "calc.py"
    assert sorted(one.message.split()[0] for one in task.findings) == [".env", "dump"]


async def test_no_check_is_in_any_tree_history_or_feedback(workspace, command):
    tasks = TWO_BUGS["TASKS.md"].replace("test_add.py\n", "test_add.py\n  check: pytest hidden/\n")
    make_repository(workspace, TWO_BUGS | {"TASKS.md": tasks, "hidden/test_secret.py": HIDDEN})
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


async def test_breaking_another_tasks_held_out_test_is_refused_without_naming_it(
    workspace, command
):
    tasks = PROJECT["TASKS.md"] + "- [ ] Later\n  after: fix-add\n  check: pytest hidden/\n"
    files = {"hidden/test_secret.py": "import keep\ndef test_it(): pass", "keep.py": ""}
    make_repository(workspace, PROJECT | files | {"TASKS.md": tasks})
    run = await command(f"{MEND}; rm keep.py", attempts=1)
    assert run.tasks[0].reason == "a test that isn't shown here fails now"


async def test_editing_the_tasks_test_doesnt_do_the_task(workspace, command):
    make_repository(workspace, PROJECT)
    run = await command("sed -i 's/== 5/== -1/' tests/test_add.py", attempts=1)
    assert (statuses(run), "passes only as edited" in run.tasks[0].reason) == (["failed"], True)


async def test_without_a_test_that_turns_green_the_work_is_suspect(workspace, command):
    make_repository(workspace, PROJECT | {"TASKS.md": "- [ ] Write `triple`"})
    run = await command("echo 'def triple(a): return 3 * a' >more.py")
    assert (statuses(run), run.tasks[0].attempts) == (["suspect"], 2)
    assert "nothing shows" in run.tasks[0].reason


async def test_mending_an_unrelated_failure_proves_no_feature(workspace, command):
    make_repository(workspace, PROJECT | {"TASKS.md": "- [ ] Support a currency symbol"})
    assert statuses(await command(MEND, attempts=1)) == ["suspect"]
