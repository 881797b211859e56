import os
import socket
from dataclasses import replace

import pytest

from ferrum.client import Ferrum, InvalidArgumentError, LimitExceededError
from ferrum.services.runner import changes as changes_module
from tests.services.runner.support import changes, contents, on_each_tree, on_one_sandbox
from tests.support import eventually, write_files

FILES = {"edit": "1", "same": "1", "gone": "1", "run": "1", "old/a/b": "1", "redo/x": "1"}
FILES |= {"redo/sub/y": "1", "to-folder": "1", "to-file/z": "1"}
SCRIPT = """set -e
printf 2 > edit; printf 1 > same; rm gone; chmod +x run; rm -r old; ln -s edit link
rm -r redo; mkdir -p redo/sub empty new/deep; printf 2 > redo/w; printf 2 > new/deep/file
rm -r to-folder to-file; mkdir to-folder; printf 2 > to-folder/in; printf 2 > to-file
mkdir __pycache__; touch __pycache__/a.pyc; mkfifo pipe
"""
EXPECTED = {
    **dict.fromkeys(["edit", "run", "to-file"], "modified"),
    **dict.fromkeys(["gone", "old/a/b", "redo/x", "redo/sub/y", "to-file/z"], "deleted"),
    **dict.fromkeys(["link", "empty/", "new/deep/file", "redo/w", "to-folder/in"], "added"),
}


@pytest.fixture
def meanwhile(monkeypatch):
    """Do something to the workspace between a job's end and the applying of its changes."""

    def arrange(action):
        apply = changes_module.Baseline.apply
        monkeypatch.setattr(
            changes_module.Baseline, "apply", lambda *arguments: (action(), apply(*arguments))
        )

    return arrange


async def test_changes_are_listed_and_discarded(sh, workspace):
    write_files(workspace, FILES)
    before = contents(workspace)

    job = await sh(SCRIPT)

    assert changes(job) == EXPECTED
    assert contents(workspace) == before
    assert "apply_changes" in job.message


@on_each_tree
async def test_changes_are_applied_when_asked(sh, workspace):
    write_files(workspace, FILES)

    job = await sh(SCRIPT + "exit 1", apply_changes=True)

    assert changes(job) == EXPECTED
    assert all(change.applied for change in job.changes)
    assert contents(workspace) == {
        **dict.fromkeys(["empty", "new", "new/deep", "redo", "redo/sub", "to-folder"]),
        **dict.fromkeys(["edit", "redo/w", "new/deep/file", "to-folder/in", "to-file"], b"2"),
        "same": b"1",
        "run": b"1",
        "link": "edit",
    }
    assert os.access(workspace / "run", os.X_OK)


@on_one_sandbox
async def test_work_done_meanwhile_is_not_overwritten(sh, workspace, meanwhile):
    write_files(workspace, {"edited": "1", "removed": "1", "kept": "1", "folder/a": "1"})

    def work():
        write_files(workspace, {"edited": "u", "added": "u", "kept": "u", "folder/b": "u"})
        (workspace / "removed").unlink()

    meanwhile(work)
    job = await sh(
        "printf j | tee edited removed added free; rm -r kept folder", apply_changes=True
    )

    assert contents(workspace) == {
        **dict.fromkeys(["edited", "added", "kept", "folder/b"], b"u"),
        "free": b"j",
        "folder": None,
    }
    refused = {change.path for change in job.changes if change.refusal}
    assert refused == {"edited", "removed", "added", "kept", "folder/"}


@on_one_sandbox
async def test_what_cant_be_moved_stays_where_it_was(sh, workspace, tmp_path, meanwhile):
    write_files(workspace, {"draft": "work", "old/a": "1"})
    (workspace / "old/link").symlink_to(tmp_path)
    meanwhile(lambda: write_files(workspace, {"final": "mine"}))

    await sh("mv draft final; mv old new", apply_changes=True)

    assert contents(workspace) == {
        "draft": b"work",
        "final": b"mine",
        "old": None,
        "old/link": str(tmp_path),
        "new": None,
        "new/a": b"1",
    }


def test_a_name_in_another_case_is_new_though_the_system_finds_it(workspace, tmp_path):
    write_files(tmp_path, {"layer/README": "a"})
    write_files(workspace, {"readme": "a"})
    (workspace / "README").hardlink_to(workspace / "readme")  # as if letter case didn't count
    written = {"README": (tmp_path / "layer/README").stat()}

    found = changes_module.find_changes(workspace, tmp_path / "layer", written, ["readme"])

    assert [one.path for one in changes_module._in_safe_order(found)] == ["readme", "README"]


async def test_nothing_is_applied_through_or_as_a_link_that_leads_out(
    sh, workspace, tmp_path, meanwhile
):
    write_files(tmp_path, {"outside/file": "kept"})
    (workspace / "folder").mkdir()
    (workspace / "was-link").symlink_to(tmp_path / "outside")

    def swap():
        (workspace / "folder").rmdir()
        (workspace / "folder").symlink_to(tmp_path / "outside")

    meanwhile(swap)
    job = await sh(
        "echo x > folder/new; ln -s ../outside out; rm was-link; mkdir was-link\n"
        "echo x > was-link/file",
        apply_changes=True,
    )

    assert contents(tmp_path / "outside") == {"file": b"kept"}
    assert {change.path for change in job.changes if change.refusal} == {"folder/new", "out"}
    assert (workspace / "was-link/file").read_text() == "x\n"


@on_each_tree
async def test_nothing_is_applied_to_any_git_folder(sh, workspace):
    write_files(workspace, {"nested/.git/config": "kept", "nested/a": "1"})

    await sh(
        "mkdir -p .git x/.GIT nested/.git\n"
        "echo x | tee .git/config x/.GIT/config nested/.git/config"
        "\nrm -r nested",
        apply_changes=True,
    )

    assert contents(workspace) == {
        **dict.fromkeys(["nested", "nested/.git", "x"]),
        "nested/.git/config": b"kept",
        "nested/a": b"1",
    }


@on_one_sandbox
async def test_the_list_of_changes_is_bounded_but_all_are_applied(sh, workspace):
    job = await sh("seq 250 | xargs touch", apply_changes=True)

    assert (len(job.changes), job.changes_omitted, len(contents(workspace))) == (200, 50, 250)


async def test_a_name_that_is_not_utf8_is_listed_and_applied(python, workspace):
    job = await python(r"open(b'caf\xe9', 'w')", apply_changes=True)

    assert changes(job) == {"caf\\xe9": "added"}
    assert os.listdir(os.fsencode(workspace)) == [b"caf\xe9"]


async def test_a_socket_and_a_pipe_in_the_workspace_do_no_harm(sh, workspace, monkeypatch):
    os.mkfifo(workspace / "pipe")
    monkeypatch.chdir(workspace)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")

        job = await sh("true", apply_changes=True)

    assert (job.exit_code, changes(job)) == (0, {})


@on_one_sandbox
async def test_scratch_is_removed_whatever_the_job_left(python, temporary):
    job = await python(
        "import os\nos.makedirs('closed/inner'); os.chmod('closed', 0)\n"
        "os.chdir(os.environ['HOME'])\n"
        "for _ in range(1100): os.mkdir('deep'); os.chdir('deep')\nos.chmod('.', 0)"
    )

    assert job.exit_code == 0, job.stderr
    await eventually(lambda: not list(temporary.glob("*/*")))


async def test_a_workspace_too_large_to_copy_is_refused(dispatcher, context, workspace):
    with open(workspace / "huge", "wb") as file:
        file.truncate(5 * 1024**3)
    runner = Ferrum(dispatcher, replace(context, sandbox="landlock")).runner

    with pytest.raises(LimitExceededError, match=r"at huge it passes 2 GiB.*bubblewrap"):
        await runner.run_command(argv=["true"])


@on_each_tree
async def test_inputs_go_in_and_only_written_files_come_out(sh, workspace, tmp_path):
    write_files(workspace, {"given": "old", "out/stale.xml": "old"})
    write_files(tmp_path, {"outside/in": "kept"})
    (workspace / "link").symlink_to(tmp_path / "outside")

    job = await sh(
        'cat given link/in > out/new.xml; ln -s "$1" out/link.xml; head -c 13M /dev/zero > big.xml',
        tmp_path / "outside/in",
        inputs={"given": b"a", "link/in": b"b"},
        artifacts=["**/*.xml"],
    )

    found = {file.path: (file.content, file.too_large) for file in job.artifacts}
    assert found == {"out/new.xml": (b"ab", False), "big.xml": (b"", True)}
    assert set(changes(job)) == {"out/new.xml", "out/link.xml", "big.xml"}
    assert contents(tmp_path / "outside") == {"in": b"kept"}


@pytest.mark.parametrize("path", ["../out", "/out", ".git/config", "."])
async def test_an_input_outside_the_tree_is_refused(dispatcher, context, path):
    with pytest.raises(InvalidArgumentError, match="`inputs`"):
        await Ferrum(dispatcher, context).runner.run_command(argv=["true"], inputs={path: b""})


async def test_folders_keep_their_mode_and_go_with_their_caches(sh, workspace):
    write_files(workspace, {"package/a.py": "", "package/.pytest_cache/v": ""})
    await sh("mkdir -m 700 private; echo > private/key; rm -r package", apply_changes=True)

    assert (workspace / "private").stat().st_mode & 0o777 == 0o700
    assert not (workspace / "package").exists()


@on_each_tree
async def test_a_folder_with_a_repository_or_a_toolchain_is_not_half_removed(sh, workspace):
    files = {"inner/.git/HEAD": "", "inner/a": "", "app/node_modules/z/i.js": "", "app/b": ""}
    write_files(workspace, files)
    before = contents(workspace)
    await sh("mv inner moved; mv app web", apply_changes=True)

    assert before.items() <= contents(workspace).items()
    assert not any(path.is_symlink() for path in workspace.rglob("*"))
