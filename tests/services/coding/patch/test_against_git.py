"""Whatever `git diff` prints turns the old tree into the new one, byte for byte."""

import re
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from ferrum.services.coding.patch.applying import apply_patch
from ferrum.services.coding.patch.hunks import apply_hunks
from ferrum.services.coding.patch.parsing import parse
from tests.support import git, make_repository, write_files

AWKWARD = [
    "a",
    "b",
    "",
    " ",
    "  a",
    "é",
    "-- a/x",
    "++ b/x",
    "@@ -1 +1 @@",
    "```",
    "\\",
    "- ",
    "\f",
]
NAMES = ["a", "b/a", "with space", "dir/é", 'q"uote', "tab\tbed"]
SHARED_FOLDER = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]

line_lists = st.lists(
    st.builds(str.__add__, st.sampled_from(AWKWARD), st.sampled_from(["\n", "\n", "\r\n"])),
    max_size=25,
)


@st.composite
def tree_pairs(draw):
    old, new = {}, {}
    names = draw(st.permutations(NAMES))
    for name, other in zip(names[:3], names[3:], strict=True):
        before = draw(line_lists)
        after = list(before)
        for _ in range(draw(st.integers(0, 3))):
            at = draw(st.integers(0, len(after)))
            after[at : at + draw(st.integers(0, 2))] = draw(line_lists)[:2]
        fate = draw(st.sampled_from(["kept", "kept", "added", "deleted", "renamed", "copied"]))
        if fate != "added":
            old[name] = "".join(before) + draw(st.sampled_from(["", "", "end", "end\r"]))
        if fate != "deleted":
            text = "".join(after) + draw(st.sampled_from(["", "", "end", "end\r"]))
            new[other if fate == "renamed" else name] = text
        if fate == "copied":
            new[other] = old[name]
    return old, new


def real_diff(folder, environ, *arguments):
    done = subprocess.run(["git", "diff", *arguments], cwd=folder, env=environ, capture_output=True)
    assert not done.stderr
    return done.stdout.decode()


def fill(folder, files):
    for entry in folder.iterdir():
        if entry.name != ".git":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    write_files(folder, files)


@pytest.mark.long
@settings(max_examples=50, suppress_health_check=SHARED_FOLDER)
@given(trees=tree_pairs(), lines=st.integers(1, 4), executable=st.booleans())
def test_a_git_diff_reproduces_the_new_tree(
    reach, workspace, home, environ, snapshot, trees, lines, executable
):
    source = workspace.with_name("source")
    if not source.exists():
        make_repository(source, {})
    fill(workspace, trees[0])
    fill(source, trees[0])
    git(source, "add", "--all")
    old = git(source, "write-tree")
    fill(source, trees[1])
    if executable and trees[1]:
        (source / next(iter(trees[1]))).chmod(0o755)
    git(source, "add", "--all")
    patch = real_diff(source, environ, "--cached", "--find-copies", f"-U{lines}", old)
    assume(patch)
    apply_patch(patch, reach, home)
    assert snapshot(workspace) == snapshot(source)


@settings(max_examples=50, suppress_health_check=SHARED_FOLDER)
@given(
    changed=st.sets(st.integers(0, 59), min_size=1, max_size=6),
    numbers=st.randoms(use_true_random=False),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_wrong_numbers_and_line_ends_do_not_matter(workspace, environ, changed, numbers, end):
    old = "".join(f"line {n}\n" for n in range(60))
    new = "".join("new\n" * (n % 3) if n in changed else f"line {n}\n" for n in range(60))
    write_files(workspace, {"old": old, "new": new})
    patch = re.sub(
        r"@@ .* @@",
        lambda _: "@@ -{},{} +{},{} @@".format(*(numbers.randrange(12) for _ in range(4))),
        real_diff(workspace, environ, "--no-index", "old", "new"),
    )
    hunks = parse(patch)[0].hunks
    assert apply_hunks("f", old.replace("\n", end), hunks) == new.replace("\n", end)
