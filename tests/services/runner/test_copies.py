import os
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

from ferrum.client import LimitExceededError
from ferrum.services.runner import stamps
from ferrum.services.runner.copies import copy_of, drop_idle_copies, original, shelf
from ferrum.services.runner.scratch import scratch_folder, scratch_root
from tests.services.runner.support import changes, contents
from tests.services.runner.trees import described, plain_view, rewrite_unseen, settle
from tests.support import PROJECT, eventually, make_repository, require, write_files

FILES = {"top": "1", "a/one": "1", "a/two": "2", "a/b/three": "3", "c/four": "4"}
FILES |= {"bulk/large": bytes(shelf.MIN_BYTES)}


@pytest.fixture(autouse=True)
def tree(workspace, monkeypatch):
    monkeypatch.setattr(stamps, "SETTLING_SECONDS", 0.02)
    write_files(workspace, FILES)
    (workspace / "link").symlink_to("top")
    settle()


@contextmanager
def job(workspace, **view):
    with scratch_folder() as scratch, copy_of(plain_view(workspace, **view), scratch) as copy:
        yield copy


def identity(folder):
    """The same only for a copy that was reused."""
    found = (folder / "bulk/large").stat()
    return found.st_ino, found.st_ctime_ns


def idle():
    return list(scratch_root().iterdir())


def mark(path):
    try:
        os.setxattr(path, "user.mark", b"1")
    except OSError:
        require(False, "extended attributes in the temporary folder")


def swap(first, second):
    first.rename(aside := first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


DEEDS = {
    "nothing": lambda top: None,
    "write": lambda top: write_files(top, {"a/one": "longer", "new/deep/file": ""}),
    "unseen edit": lambda top: rewrite_unseen(top / "a/b/three", b"x"),
    "delete": lambda top: (shutil.rmtree(top / "a"), (top / "top").unlink()),
    "chmod": lambda top: [(top / path).chmod(0) for path in ("top", "a/b", "a", ".")],
    "set-id folder": lambda top: (top / "a").chmod(0o3777),
    "attribute of a file": lambda top: mark(top / "a/one"),
    "attribute of a folder": lambda top: mark(top / "a/b"),
    "hard link": lambda top: os.link(top / "a/one", top.parents[3] / "outside"),
    "swap folders": lambda top: swap(top / "a", top / "c"),
    "swap a file and a folder": lambda top: swap(top / "top", top / "c"),
    "folder to link": lambda top: swap(top / "link", top / "a"),
    "caches and git": lambda top: write_files(
        top, {"a/__pycache__/x": "", ".git": "", "c/.git/x": ""}
    ),
    "pipe": lambda top: ((top / "top").unlink(), os.mkfifo(top / "top")),
}


@pytest.mark.parametrize("when", ["in the job", "after its changes were listed"])
@pytest.mark.parametrize("deed", DEEDS)
def test_a_copy_is_reused_and_nothing_of_the_last_job_survives(workspace, deed, when):
    with job(workspace) as copy:
        first = identity(copy.folder)
        if when != "in the job":
            copy.collect()
        DEEDS[deed](copy.folder)

    with job(workspace) as copy:
        assert described(copy.folder) == described(workspace)
        assert copy.collect() == ({}, [])
        # A closed copy can't be moved by an ordinary user, and so is made anew.
        assert identity(copy.folder) == first or (deed == "chmod" and when != "in the job")


def test_an_attribute_of_the_top_folder_does_not_survive(workspace):
    with job(workspace) as copy:
        mark(copy.folder)

    with job(workspace) as copy:
        assert described(copy.folder) == described(workspace)


def test_a_folder_that_became_a_link_is_not_followed(workspace, tmp_path):
    write_files(tmp_path, {"outside/b/kept": "1"})
    before = described(tmp_path / "outside")
    with job(workspace) as copy:
        shutil.rmtree(copy.folder / "a")
        (copy.folder / "a").symlink_to(tmp_path / "outside")
        written, removed = copy.collect()

    with job(workspace) as copy:
        assert described(copy.folder) == described(workspace)
    assert (list(written), set(removed)) == (["a"], {"a/one", "a/two", "a/b", "a/b/three"})
    assert described(tmp_path / "outside") == before


def scramble(top, choices):
    for _ in range(choices.randrange(4)):
        path = top.joinpath(*choices.choices("abc", k=choices.randint(1, 3)))
        with suppress(OSError):
            match choices.randrange(6):
                case 0:
                    path.mkdir(parents=True)
                case 1:
                    path.write_text(str(choices.randrange(10)))
                case 2:
                    path.unlink()
                case 3:
                    shutil.rmtree(path)
                case 4:
                    path.rename(top / choices.choice("abc"))
                case 5:
                    path.symlink_to("no/where")


def test_whatever_happens_on_either_side_the_copy_and_its_changes_are_right(workspace):
    choices = random.Random(4)
    for _ in range(60):
        scramble(workspace, choices)
        if choices.random() < 0.5:
            settle()
        with job(workspace) as copy:
            assert described(copy.folder) == described(workspace)
            scramble(copy.folder, choices)
            before, after = contents(workspace), contents(copy.folder)
            written, removed = copy.collect()
        assert set(removed) == before.keys() - after.keys()
        assert {path for path in after if after[path] != before.get(path, 0)} <= written.keys()
        assert written.keys() <= after.keys()


def test_an_unseen_edit_in_the_workspace_and_a_newly_hidden_folder_are_followed(workspace):
    with job(workspace):
        rewrite_unseen(workspace / "a/one", b"x")

    with job(workspace, hidden=[workspace / "c"]) as copy:
        assert (copy.folder / "a/one").read_text() == "x"
        assert not (copy.folder / "c").exists()


def test_an_absolute_link_leads_into_each_jobs_own_copy(workspace):
    (workspace / "absolute").symlink_to(workspace / "top")
    settle()
    for _ in range(2):
        with job(workspace) as copy:
            assert (copy.folder / "absolute").readlink() == copy.folder / "top"


def test_jobs_at_once_get_different_copies_and_only_so_many_are_kept(workspace):
    with job(workspace):
        pass
    with ExitStack() as jobs:
        copies = [jobs.enter_context(job(workspace)) for _ in range(shelf.MAX_COPIES + 2)]
        assert len({identity(copy.folder) for copy in copies}) == len(copies)

    assert len(idle()) == shelf.MAX_COPIES


def test_a_copy_whose_process_was_killed_is_never_used(workspace, temporary):
    with job(workspace) as copy:
        first = identity(copy.folder)
    source = (
        "import os, pathlib, sys\nfrom tests.services.runner.test_copies import job\n"
        "with job(pathlib.Path(sys.argv[1])) as copy:\n"
        "    (copy.folder / 'top').write_text('2'); os.kill(os.getpid(), 9)"
    )
    environ = os.environ | {"TMPDIR": str(temporary)}
    killed = subprocess.run([sys.executable, "-c", source, workspace], cwd=PROJECT, env=environ)

    with job(workspace) as copy:
        assert described(copy.folder) == described(workspace)
        assert identity(copy.folder) != first
    assert (killed.returncode, len(idle())) == (-9, 1)


@pytest.mark.parametrize("part", ["manifest", "label", "tree", "tree/a/b", "tree/a/one"])
def test_an_idle_copy_that_a_cleaner_has_been_at_does_no_harm(workspace, part):
    with job(workspace):
        pass
    (idle()[0] / part).rename(workspace.parent / "removed")

    with job(workspace) as copy:
        assert described(copy.folder) == described(workspace)
    assert len(idle()) == 1


@pytest.mark.parametrize("reason", ["gone", "old", "large"])
def test_an_idle_copy_is_removed_by_a_later_job(workspace, tmp_path, monkeypatch, reason):
    with job(workspace):
        pass
    assert len(idle()) == 1
    if reason == "gone":
        shutil.rmtree(workspace)
    elif reason == "old":
        os.utime(idle()[0], (1, 1))
    else:
        monkeypatch.setattr(shelf, "MAX_BYTES", shelf.MIN_BYTES)
    write_files(tmp_path, {"small/file": ""})

    with job(tmp_path / "small"):
        pass

    assert idle() == []


def test_an_idle_copy_holds_nothing_that_its_job_wrote(workspace):
    with job(workspace) as copy:
        write_files(copy.folder, {".tox/large": "x", "a/large": "x", "top": "large"})

    assert contents(idle()[0] / "tree").keys() == contents(workspace).keys() - {"top"}


def test_idle_copies_are_dropped_on_request_but_not_one_in_use(workspace):
    with job(workspace) as busy:
        with job(workspace):
            pass

        assert drop_idle_copies() > shelf.MIN_BYTES
        assert drop_idle_copies() == 0
        assert described(busy.folder) == described(workspace)


def test_a_workspace_of_too_many_files_is_refused(workspace, monkeypatch):
    monkeypatch.setattr(original, "MAX_ENTRIES", 5)

    with pytest.raises(LimitExceededError, match="5 files and folders"), job(workspace):
        pass


@pytest.mark.parametrize("variant", ["bubblewrap-copy", "landlock"])
async def test_real_jobs_reuse_a_copy_and_see_no_idle_one(sh, workspace):
    make_repository(workspace, {"node_modules/package/index.js": "", ".gitignore": "node_modules"})
    settle()
    look = "stat -c '%i %z' bulk/large; git status --short; ls -A . a node_modules; cat top"

    first = await sh(f"{look}; echo 2 > top; mkdir a/__pycache__ node_modules/planted")
    with job(workspace), job(workspace):
        pass
    second = await sh(f'{look}; cat "$1"/*/label', scratch_root())

    await eventually(lambda: len(idle()) == 2)
    assert (second.stdout, changes(first), changes(second)) == (
        first.stdout,
        {"top": "modified"},
        {},
    )
