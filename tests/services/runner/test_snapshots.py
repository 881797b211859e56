import os
import random
import resource
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from ferrum.client import FerrumError, LimitExceededError, NotFoundError, PreconditionError
from ferrum.services.runner import stamps
from ferrum.services.runner.snapshots import Snapshots, collecting, scanning, store, taking
from tests.services.runner.support import contents
from tests.services.runner.trees import described, plain_view, rewrite_unseen, settle
from tests.support import git, make_repository, write_files

MB = 1024**2


@pytest.fixture
def snapshots(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "SETTLING_SECONDS", 0.02)
    with closing(Snapshots(tmp_path / "store")) as opened:
        yield opened


@pytest.fixture
def take(snapshots, workspace):
    return lambda tree=workspace: snapshots.take(tree, plain_view(tree).leaves_out)


@pytest.fixture
def restored(snapshots, tmp_path):
    numbers = count()

    def restore(snapshot):
        (into := tmp_path / f"restored-{next(numbers)}").mkdir()
        assert snapshots.restore(snapshot.digest, into) == snapshot
        return into

    return restore


@pytest.fixture
def reads(monkeypatch):
    """The names of the files whose content takes have read."""
    names, read = [], taking._read
    monkeypatch.setattr(taking, "_read", lambda name, at: (names.append(name), read(name, at))[1])
    return names


@pytest.fixture
def sql(tmp_path):
    def run(statement, *values):
        with closing(sqlite3.connect(tmp_path / "store/store.db")) as connection, connection:
            return connection.execute(statement, values).fetchall()

    return run


@pytest.fixture
def versions(take, workspace):
    """Three snapshots, newest first, each with a megabyte of its own and a file in common."""
    taken = []
    for number in range(3):
        write_files(workspace, {"own": random.Random(number).randbytes(MB), "in/common": "1"})
        settle()
        taken.insert(0, take())
    return taken


def digests(snapshots):
    return [snapshot.digest for snapshot in snapshots]


def files_in(folder):
    return {path for path, content in contents(folder).items() if content is not None}


def test_a_tree_comes_back_byte_for_byte(take, restored, workspace):
    odd = os.fsdecode(b"caf\xe9 \n")
    files = {
        "crlf": "a\r\n",
        "secret": "1",
        "bin/run": "",
        f"{odd}/{odd}": b"\0\xff",
        "sealed/in": "",
    }
    write_files(workspace, files | {".gitattributes": "* text=auto\n"})
    for path, mode in {"secret": 0o600, "bin/run": 0o755, "sealed": 0o500}.items():
        (workspace / path).chmod(mode)
    (workspace / "empty/too").mkdir(parents=True)
    for name, target in {"out": "..", "broken": odd + "x", "loop": "loop"}.items():
        (workspace / name).symlink_to(target)
    os.utime(workspace / "crlf", (1, 1))

    snapshot = take()

    assert described(restored(snapshot)) == described(workspace)
    assert (snapshot.files, snapshot.left_out) == (9, {})


def test_the_digest_depends_on_the_tree_but_not_on_its_place_or_times(take, workspace, tmp_path):
    for tree in (workspace, other := tmp_path / "other"):
        write_files(tree, {"a/b": "1"})
    os.utime(other / "a/b", (1, 1))
    seen = [take().digest]
    assert take(other).digest == seen[0]

    for change in (
        lambda: rewrite_unseen(other / "a/b", b"2"),
        lambda: (other / "a/b").chmod(0o600),
        lambda: (other / "a").chmod(0o700),
        lambda: (other / "a/b").rename(other / "a/c"),
        lambda: (other / "a/empty").mkdir(),
        lambda: (other / "a/c").unlink(),
    ):
        settle()
        assert take(other).digest == seen[-1]
        change()
        seen.append(take(other).digest)
    assert len(set(seen)) == len(seen)


def test_only_changed_files_are_read_even_by_a_new_store(take, workspace, tmp_path, reads):
    write_files(workspace, {"a/same": "1", "a/edited": "1", "b/same": "1"})
    settle()
    take()
    reads.clear()
    rewrite_unseen(workspace / "a/edited", b"2")

    with closing(Snapshots(tmp_path / "store")) as another:
        another.take(workspace, lambda path: False)

    assert reads == ["edited"]


def test_a_very_recent_file_is_read_again(take, workspace, monkeypatch, reads):
    monkeypatch.setattr(stamps, "SETTLING_SECONDS", 3600)
    write_files(workspace, {"recent": "1"})

    assert take() == take()
    assert reads == ["recent", "recent"]


def test_a_file_that_changes_as_it_is_read_is_stored_whole(take, restored, workspace, monkeypatch):
    write_files(workspace, {"file": "short"})
    pread = os.pread

    def interrupted(*arguments):
        monkeypatch.setattr(os, "pread", pread)
        write_files(workspace, {"file": "much longer"})
        return pread(*arguments)

    monkeypatch.setattr(os, "pread", interrupted)

    assert contents(restored(take())) == {"file": b"much longer"}


def test_sockets_pipes_and_a_huge_file_are_passed_over(take, workspace, monkeypatch, reads):
    os.mkfifo(workspace / "pipe")
    os.mkfifo(workspace / ".gitignore")
    with open(workspace / "huge", "wb") as file:
        file.truncate(5 * 1024**3)
    monkeypatch.chdir(workspace)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")

        snapshot = take()

    assert (snapshot.files, snapshot.left_out, reads) == (0, {"huge": "larger than 64 MiB"}, [])


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read everything")
def test_what_is_unreadable_is_named_each_time(take, restored, workspace):
    write_files(workspace, {"in/file": "1", "folder/file": "1", "fine": "1"})
    for path in ("in/file", "folder"):
        (workspace / path).chmod(0)
    settle()

    assert take().left_out == take().left_out == {"in/file": "unreadable", "folder/": "unreadable"}
    assert contents(restored(take())) == {"in": None, "fine": b"1"}


@pytest.mark.parametrize(
    "commands",
    [
        ["init"],
        ["init --object-format=sha256"],
        ["init", "config index.version 4"],
        ["init", "config core.splitIndex true"],
    ],
)
def test_ignored_files_are_named_and_tracked_ones_kept(take, restored, workspace, commands):
    tracked = {"kept.log", "build/deep/kept", "build/deep/" + "long" * 50, "later.log"}
    ignored = {"a.log", "build/out", "build/deep/out", "dist/x/y", "build-not/b.log"}
    write_files(workspace, dict.fromkeys(tracked | ignored, "") | {"src/wanted.log": ""})
    write_files(
        workspace, {".gitignore": "*.log\nbuild/\n/dist\n", "src/.gitignore": "!wanted.log"}
    )
    for command in commands:
        git(workspace, *command.split())
    git(workspace, "add", "--force", *tracked - {"later.log"})
    git(workspace, "add", "--force", "--intent-to-add", "later.log")

    snapshot = take()

    listed = git(workspace, "ls-files", "--cached", "--others", "--exclude-standard").split()
    assert tracked < files_in(restored(snapshot)) == set(listed)
    assert snapshot.left_out == dict.fromkeys(ignored - {"dist/x/y"} | {"dist/"}, "ignored")


def test_a_change_of_rules_or_of_the_index_is_noticed(take, workspace):
    make_repository(workspace, {".gitignore": "*.a\n"})
    write_files(workspace, {"in/x.a": "", "in/x.b": ""})
    settle()
    assert set(take().left_out) == set(take().left_out) == {"in/x.a"}

    rewrite_unseen(workspace / ".gitignore", b"*.b\n")
    assert set(take().left_out) == {"in/x.b"}

    git(workspace, "add", "--force", "in/x.b")
    assert take().left_out == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rules_apply_however_they_were_saved_and_without_git(take, workspace, encoding):
    write_files(workspace, {".gitignore": "é\r\nb\r\n".encode(encoding), "é": "", "b": ""})

    assert set(take().left_out) == {"é", "b"}


def test_a_worktree_and_a_folder_in_it_follow_the_repository(take, workspace, tmp_path):
    make_repository(workspace, {"part/kept.log": ""})
    git(workspace, "worktree", "add", linked := tmp_path / "linked")
    write_files(linked, {".gitignore": "*.log", "part/other.log": ""})

    assert set(take(linked).left_out) == {"part/other.log"}
    assert set(take(linked / "part").left_out) == {"other.log"}


@pytest.mark.parametrize("index", [b"", b"DIRC\0\0\0\2\xff\xff\xff\xff" + bytes(99)])
def test_a_damaged_index_tracks_nothing(take, workspace, index):
    write_files(workspace, {".git/index": index, ".gitignore": "out", "out": ""})

    assert take().left_out == {"out": "ignored"}


def test_the_list_of_what_is_left_out_is_bounded(take, workspace, monkeypatch):
    monkeypatch.setattr(taking, "MAX_LEFT_OUT", 1)
    write_files(workspace, {".gitignore": "*.o", "a/1.o": "", "a/2.o": "", "z.o": ""})

    assert take().left_out == {"z.o": "ignored", "...": "2 more"}


KILLED_MIDWAY = """
import os, pathlib, sys
from ferrum.services.runner.snapshots import Snapshots, taking
taking._BATCH_BYTES, read = 0, taking._read
taking._read = lambda name, at: os.kill(os.getpid(), 9) if name == "top" else read(name, at)
Snapshots(pathlib.Path(sys.argv[1])).take(pathlib.Path(sys.argv[2]), lambda p: p.endswith(".git"))
"""


def test_nested_repositories_are_captured_and_untouched_through_a_kill(
    take, restored, workspace, tmp_path
):
    make_repository(workspace, {"top": "1"})
    for name in ("nested", "unborn"):
        (workspace / name).mkdir()
    make_repository(workspace / "nested", {"committed": "2"})
    git(workspace / "unborn", "init")
    write_files(workspace, {"unborn/new": "3", "nested/.gitignore": "*"})
    for folder in (workspace, workspace / "nested"):
        git(folder, "config", "core.fsmonitor", f"touch '{tmp_path}/ran'")
    before = described(workspace)

    killed = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, tmp_path / "store", workspace])

    assert killed.returncode == -9
    assert files_in(restored(take())) == {"top", "nested/committed", "unborn/new"}
    assert described(workspace) == before
    assert not (tmp_path / "ran").exists()


def test_a_disk_that_fills_leaves_the_store_whole(take, restored, workspace):
    write_files(workspace, {"small": "1"})
    earlier = take()
    write_files(workspace, {"large": bytes(4 * MB)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (MB, limits[1]))
    try:
        with pytest.raises(PreconditionError, match=r"snapshots in .* can't be used"):
            take()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert contents(restored(earlier)) == {"small": b"1"}
    assert contents(restored(take())) == contents(workspace)


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_TREE_BYTES"])
def test_too_large_a_tree_is_refused_unread(take, workspace, monkeypatch, reads, limit):
    write_files(workspace, {"a/1": "12", "b/2": "12"})
    monkeypatch.setattr(scanning, limit, 3)

    with pytest.raises(LimitExceededError, match=r"\.gitignore"):
        take()

    assert reads == []
    shutil.rmtree(workspace / "b")
    assert take().files == 1


def test_a_tree_that_was_slow_to_refuse_is_not_walked_again(snapshots, workspace, monkeypatch):
    write_files(workspace, {"file": ""})
    monkeypatch.setattr(scanning, "MAX_ENTRIES", 0)
    monkeypatch.setattr(store, "_SLOW_SECONDS", -1)
    asked = []

    for _ in range(2):
        with pytest.raises(LimitExceededError):
            snapshots.take(workspace, asked.append)

    assert asked == ["file"]


def test_a_take_can_be_cancelled(snapshots, workspace, reads):
    write_files(workspace, {"file": ""})
    cancelled = threading.Event()

    with pytest.raises(FerrumError, match="cancelled"):
        snapshots.take(workspace, lambda path: cancelled.set(), cancelled)

    assert reads == []


@pytest.mark.parametrize("damaged", [b"precious", b"file"], ids=["a file", "a listing"])
def test_damage_is_found_and_the_next_take_repairs_it(take, restored, workspace, sql, damaged):
    write_files(workspace, {"in/file": "precious"})
    settle()
    snapshot = take()
    sql("UPDATE objects SET content = 'other' WHERE instr(content, ?)", damaged)

    with pytest.raises(NotFoundError, match="damaged"):
        restored(snapshot)

    assert contents(restored(take())) == contents(workspace)


def test_a_store_that_is_no_database_names_the_remedy_which_works(take, snapshots, tmp_path):
    write_files(tmp_path, {"store/store.db": "not a database" * 100})
    with pytest.raises(PreconditionError, match="remove that folder"):
        take()
    with pytest.raises(NotFoundError):
        snapshots.restore("0" * 64, tmp_path)

    for _ in range(2):
        shutil.rmtree(tmp_path / "store")
        assert take().files == 0
        assert snapshots.size() > 0


def test_an_unused_store_touches_no_disk(snapshots, tmp_path):
    assert (snapshots.size(), snapshots.collect([], ["0"], 0).dropped) == (0, {"0"})
    assert not (tmp_path / "store").exists()


def test_the_newest_that_fit_stay_and_the_disk_is_freed(snapshots, versions, restored, tmp_path):
    collected = snapshots.collect([], digests(versions), cap := int(2.5 * MB))

    assert collected.dropped == {versions[2].digest}
    assert collected.freed >= MB
    assert sum(file.stat().st_size for file in (tmp_path / "store").iterdir()) <= cap
    assert contents(restored(versions[1]))["in/common"] == b"1"
    with pytest.raises(NotFoundError, match="no longer kept"):
        restored(versions[2])


def test_kept_snapshots_stay_whatever_the_cap(snapshots, versions, restored):
    collected = snapshots.collect([versions[2].digest], [*digests(versions), "unknown"], 0)

    assert collected.dropped == {*digests(versions[:2]), "unknown"}
    assert contents(restored(versions[2]))["own"] == random.Random(0).randbytes(MB)


def test_one_that_is_too_large_does_not_push_out_the_rest(snapshots, versions, take, workspace):
    write_files(workspace, {"large": bytes(5 * MB)})
    large = take().digest

    assert snapshots.collect([], [large, *digests(versions)], 4 * MB).dropped == {large}


def test_the_cap_holds_for_small_files_too(snapshots, take, workspace):
    taken = []
    for version in range(8):
        write_files(workspace, {f"{n}": f"{version} {n:2100}" for n in range(50)})
        taken.insert(0, take().digest)

    dropped = snapshots.collect([], taken, 600_000).dropped

    assert snapshots.size() <= 600_000
    assert taken[0] not in dropped


def test_a_snapshot_without_a_record_stays_for_a_while(snapshots, versions, restored, monkeypatch):
    snapshots.collect([], [], 0)
    assert "own" in contents(restored(versions[2]))

    monkeypatch.setattr(collecting, "GRACE_SECONDS", 0)
    snapshots.collect([], [], 100 * MB)
    assert snapshots.size() < MB / 10


def test_a_take_after_a_collection_stores_everything_again(
    snapshots, versions, take, restored, workspace
):
    snapshots.collect([], digests(versions), 0)

    assert contents(restored(take())) == contents(workspace)


def test_the_cache_of_a_tree_that_is_gone_is_dropped(take, tmp_path, sql):
    for name in ("first", "second"):
        write_files(tree := tmp_path / name, {"a/b": ""})
        take(tree)
        shutil.rmtree(tree)

    assert sql("SELECT DISTINCT tree FROM folders") == [(bytes(tree),)]


def test_takes_and_collections_share_a_store(snapshots, tmp_path):
    def work(number):
        tree, earlier = tmp_path / f"tree-{number}", []
        with closing(Snapshots(tmp_path / "store")) as own:
            shared = own if number % 2 else snapshots
            for turn in range(10):
                write_files(tree, {"own": f"{number} {turn}", f"in/{turn % 3}": str(turn)})
                digest = shared.take(tree, lambda path: False).digest
                assert shared.collect([], earlier, 0).dropped == set(earlier)
                (into := tmp_path / f"into-{number}-{turn}").mkdir()
                shared.restore(digest, into)
                assert contents(into) == contents(tree)
                earlier.append(digest)

    with ThreadPoolExecutor() as threads:
        list(threads.map(work, range(6)))
