import errno
import os
import textwrap

import pytest

from ferrum.client import (
    FerrumError,
    InvalidArgumentError,
    LimitExceededError,
    PreconditionError,
    UnavailableError,
    to_json,
)
from ferrum.services.coding.patch.applying import apply_patch
from tests.fuzzing.parsers import limited
from tests.support import git, make_repository, write_files

HEAD = "--- a/f\n+++ b/f\n"
BODY = " one\n\n-two\n+TWO\n three\n"
DIFF = f"{HEAD}@@ -1,4 +1,4 @@\n{BODY}"

SPELLINGS = {
    "correct": DIFF,
    "wrong numbers": f"{HEAD}@@ -40,4 +70,4 @@\n{BODY}",
    "counts too small": f"{HEAD}@@ -1,1 +1,1 @@\n{BODY}",
    "counts too large": f"{HEAD}@@ -1,9 +1,12 @@\n{BODY}\n\n",
    "no numbers": f"{HEAD}@@ ... @@\n{BODY}",
    "no hunk header": HEAD + BODY,
    "fence and prose": f"Here it is:\n\n```diff\n{DIFF}```\n\nChanges:\n- upper case\n",
    "prose without a fence": f"{DIFF}\nThat fixes it.\n",
    "a list without a fence": f"{DIFF}\nChanges:\n- upper case\n",
    "git log --stat": f"{DIFF}\ncommit {'1' * 40}\n\n    Next\n---\n g | 0\n",
    "padding": f"{DIFF}   \n",
    "padding without counts": f"{HEAD}@@\n{BODY}   \n",
    "indented": textwrap.indent(DIFF, "    "),
    "crlf throughout": DIFF.replace("\n", "\r\n"),
    "no last newline": DIFF.rstrip(),
    "bom": "\ufeff" + DIFF,
    "context without its space": f"{HEAD}@@\none\n\n-two\n+TWO\nthree\n",
    "trailing spaces": f"{HEAD}@@\n one  \n \n-two \n+TWO\n",
    "no prefixes": f"--- f\n+++ f\n@@\n{BODY}",
    "one prefix": f"--- a/f\n+++ f\n@@\n{BODY}",
    "same prefix": f"--- a/f\n+++ a/f\n@@\n{BODY}",
    "diff -u": f"--- f.orig\t2026-01-01 10:00:00\n+++ f\t2026-01-01 10:00:01\n@@\n{BODY}",
    "diff -ru": f"diff -ru old/f new/f\n--- old/f\n+++ new/f\n@@\n{BODY}",
    "git header alone": f"diff --git a/f b/f\n@@\n{BODY}",
    "envelope": f"*** Begin Patch\n*** Update File: f\n@@\n{BODY}*** End Patch\n",
    "here document": f"cat <<'X'\n*** Begin Patch\n*** Update File: f\n{BODY}*** End Patch\nX",
    "diff in an envelope": f"*** Begin Patch\n{DIFF}*** End Patch",
    "one file twice": f"{HEAD}@@\n-two\n+2\n{HEAD}@@\n-2\n+TWO\n",
}


@pytest.mark.parametrize("patch", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize(("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_a_patch_applies_as_models_write_it(reach, workspace, home, patch, end, encoding):
    (workspace / "f").write_bytes(end.join(["one", "", "two", "three", ""]).encode(encoding))
    apply_patch(patch, reach, home)
    assert (workspace / "f").read_bytes() == end.join(["one", "", "TWO", "three", ""]).encode(
        encoding
    )


TWINS = "class A:\n    def f():\n        pass\nclass B:\n    def f():\n        pass\n"
SECOND = TWINS[:-5] + "done\n"
PASS = "-        pass\n+        done\n"
PLACES = {
    "by line number": (TWINS, f"@@ -6 +6 @@\n{PASS}", SECOND),
    "by heading": (TWINS, f"@@ class B:\n{PASS}", SECOND),
    "by nested headings": (TWINS, f"@@ class B\n@@     def f():\n{PASS}", SECOND),
    "by end of file": (TWINS, f"@@\n{PASS}*** End of File\n", SECOND),
    "by order": ("x\na\nx\n", "@@\n-a\n+A\n@@\n-x\n+X\n", "x\nA\nX\n"),
    "by a steady error": (
        "a\nx\nx\n",
        "@@ -11 +11 @@\n-a\n+A\n@@ -12 +12 @@\n-x\n+X\n",
        "A\nX\nx\n",
    ),
    "out of order": ("a\nb\n", "@@\n-b\n+B\n@@\n-a\n+A\n", "A\nB\n"),
    "shared context": ("a\nb\nc\n", "@@\n-a\n+A\n b\n@@\n b\n-c\n+C\n", "A\nb\nC\n"),
    "insertion by number": ("a\nb\n", "@@ -1,0 +2 @@\n+new\n", "a\nnew\nb\n"),
    "newline stays missing": ("a\nb", "@@\n b\n+c\n", "a\nb\nc"),
    "newline added": ("a", "@@\n-a\n\\ No newline at end of file\n+a\n", "a\n"),
    "newline removed": ("a\n", "@@\n-a\n+a\n\\ No newline at end of file\n", "a"),
    "mixed ends": ("a\r\nb\nc\r\n", "@@\n-a\n+A\n b\n+B\n c\n", "A\r\nb\nB\nc\r\n"),
    "lines like headers": ("-- a\nb\n", "@@ -1,2 +1,2 @@\n--- a\n+++ c\n b\n", "++ c\nb\n"),
    "a sentence as context": (
        "a\n\nSome text.\n- x\n",
        "@@ -1 +1 @@\n-a\n+b\n\n Some text.\n-- x\n",
        "b\n\nSome text.\n",
    ),
    "right counts, then other text": ("a\n", "@@ -1 +1 @@\n-a\n+b\nOnly in new: g\n", "b\n"),
    "a fence as context": ("```\na\n", "@@\n```\n-a\n+b\n", "```\nb\n"),
}


@pytest.mark.parametrize(("before", "hunks", "after"), PLACES.values(), ids=PLACES)
def test_a_hunk_lands_in_its_one_place(reach, workspace, home, before, hunks, after):
    write_files(workspace, {"f": before})
    apply_patch(HEAD + hunks, reach, home)
    assert (workspace / "f").read_bytes().decode() == after


REFUSALS = {
    "ambiguous": (f"{HEAD}@@\n{PASS}", r"fits in 2 places \(lines 3, 6\)"),
    "ambiguous, number near": (f"{HEAD}@@ -5 +5 @@\n{PASS}", "fits in 2 places"),
    "ambiguous heading": (f"{HEAD}@@ def f():\n{PASS}", "fits in 2 places"),
    "before its heading": (f"{HEAD}@@ class B:\n-class A:\n+class C:\n", "nothing after"),
    "indentation": (f"{HEAD}@@\n class B:\n-  def f():\n+  def g():\n", "whitespace, is at line 4"),
    "overlap": (f"{HEAD}@@\n-class A:\n+x\n@@\n-class A:\n+y\n", "as an earlier hunk does"),
    "no place": (f"{HEAD}@@\n+x\n", "doesn't say where"),
    "no change": (f"{HEAD}@@\n class A:\n", "no `\\+` or `-` line"),
    "missing file": ("--- a/absent\n+++ b/absent\n@@\n-a\n+b\n", "absent does not exist"),
    "new file exists": ("--- /dev/null\n+++ b/f\n@@\n+x\n", "f exists already"),
    "rename onto a file": ("diff --git a/f b/g\nrename from f\nrename to g\n", "g exists already"),
    "partial deletion": ("--- a/f\n+++ /dev/null\n@@\n-class A:\n", "deletion doesn't show"),
    "deleting a link": ("*** Delete File: link\n", "link is a symbolic link"),
    "new link": ("diff --git a/l b/l\nnew file mode 120000\n@@\n+f\n", "symbolic link"),
    "binary": ("diff --git a/f b/f\nBinary files a/f and b/f differ\n", "binary"),
    "leaves the root": ("*** Update File: f\n*** Move to: ../f\n", "outside the workspace"),
    "into .git": ("*** Add File: .git/hooks/x\n+x\n", r"inside \.git"),
    "file and folder": ("*** Add File: n\n+x\n*** Add File: n/m\n+y\n", "can't write n"),
    "change outside a hunk": ("*** End Patch\n+stray\n", "belongs to no file"),
    "removal outside a hunk": ("*** End Patch\n-    pass\n", "belongs to no file"),
    "number against heading": (f"{HEAD}@@ -6 +6 @@ class A:\n{PASS}", "line 6.*and at line 3"),
    "new text without +": ("--- /dev/null\n+++ b/n\n@@ -0,0 +1,2 @@\n+a\nb\n", "'b', is new text"),
    "the same after a gap": ("--- /dev/null\n+++ b/n\n@@ -0,0 +1,3 @@\n+a\n\nb\n", "has no `\\+`"),
    "the same in an envelope": ("*** Add File: n\n+a\n\nb\n*** End Patch\n", "has no `\\+`"),
    "no + at all": ("*** Add File: n\na\nb\n*** End Patch\n", "'a', is new text"),
    "no + on an indented line": ("*** Add File: n\n+if a:\n    b\n", "has no `\\+`"),
    "no + on a list's item": ("*** Add File: n\n+a\n- b\n+c\n", "has no `\\+`"),
    "no + after a blank line": ("*** Add File: n\n+a\n\n+b\nc\n", "'c', is new text"),
    "no + at the end of a change": (f"{HEAD}@@\n class B:\n+    a = (\n1)\n", "doesn't match"),
    "unknown action": ("*** Add File: m\n+m\n*** Create File: n\n+n\n", "not understood"),
    "a late move": ("*** Update File: g\n-g\n+h\n*** Move to: h\n", "not understood"),
    "cut off": ("*** Begin Patch\n*** Update File: g\n-g\n+h", "cut off"),
    "nul in a name": ('--- /dev/null\n+++ "b/\\000"\n@@\n+x\n', "NUL"),
}


@pytest.mark.parametrize(("patch", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_refused_patch_changes_no_file(reach, workspace, home, snapshot, patch, message):
    write_files(workspace, {"f": TWINS, "g": "g\n", "first": "a\n"})
    (workspace / "link").symlink_to("g")
    before = snapshot(workspace)
    with pytest.raises(FerrumError, match=message):
        apply_patch("--- a/first\n+++ b/first\n@@\n-a\n+b\n" + patch, reach, home)
    assert snapshot(workspace) == before


@pytest.mark.parametrize("patch", ["just words", "@@ -1 +1 @@\n-a\n+b\n"])
async def test_text_that_names_no_file_is_refused(coding, patch):
    with pytest.raises(InvalidArgumentError, match="no file"):
        await coding.apply_patch(patch=patch)


EVERY_KIND = """\
*** Begin Patch
*** Add File: new/deep/file
+hello

+again
*** Delete File: old/gone
*** Update File: script
*** Move to: bin/script
-a
+b
*** Update File: log
@@
+second
*** End Patch
"""
BEFORE = {"old/gone": b"\0\1\2", "script": "a\n", "log": "first\n"}


async def test_one_patch_adds_deletes_renames_and_appends(coding, workspace):
    write_files(workspace, BEFORE)
    (workspace / "script").chmod(0o755)
    assert to_json(await coding.apply_patch(patch=EVERY_KIND))["files"] == [
        {"path": "new/deep/file", "change": "added"},
        {"path": "old/gone", "change": "deleted"},
        {"path": "bin/script", "change": "renamed", "old_path": "script"},
        {"path": "log", "change": "modified"},
    ]
    assert sorted(os.listdir(workspace)) == ["bin", "log", "new"]
    assert (workspace / "new/deep/file").read_text() == "hello\n\nagain\n"
    assert (workspace / "log").read_text() == "first\nsecond\n"
    assert (workspace / "bin/script").read_text() == "b\n"
    assert os.access(workspace / "bin/script", os.X_OK)
    with pytest.raises(PreconditionError, match="exists already"):
        await coding.apply_patch(patch=EVERY_KIND)


@pytest.mark.parametrize(
    ("epoch", "folder"),
    [
        ("1970-01-01 00:00:00.000000000 +0000", "."),
        ("1970-01-01 01:00:00.000000000 +0100", "old"),
        ("1969-12-31 16:00:00.000000000 -0800", "new"),
    ],
)
def test_a_diff_of_two_trees_adds_and_deletes(reach, workspace, home, epoch, folder):
    write_files(workspace / folder, {"f": "a\n", "gone": "b\n"})
    now = "2026-01-01 10:00:00.000000000 +0100"
    patch = (
        f"--- old/f\t{now}\n+++ new/f\t{now}\n@@ -1 +1 @@\n-a\n+A\n"
        f"--- old/gone\t{now}\n+++ new/gone\t{epoch}\n@@ -1 +0,0 @@\n-b\n"
        f"--- old/made\t{epoch}\n+++ new/made\t{now}\n@@ -0,0 +1 @@\n+c\n"
    )
    apply_patch(patch, reach, home)
    left = {path.name: path.read_text() for path in (workspace / folder).iterdir()}
    assert left == {"f": "A\n", "made": "c\n"}


def test_a_file_that_is_deleted_and_added_is_rewritten(reach, workspace, home):
    (workspace / "f").write_bytes("a\r\n".encode("utf-16"))
    (workspace / "f").chmod(0o700)
    apply_patch("*** Delete File: f\n*** Add File: f\n+b\n", reach, home)
    assert (workspace / "f").read_bytes() == "b\r\n".encode("utf-16")
    assert (workspace / "f").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("failing", range(3))
def test_a_failed_write_is_rolled_back(
    reach, workspace, home, snapshot, monkeypatch, call, failing
):
    write_files(workspace, BEFORE)
    before, real, turns = snapshot(workspace), getattr(os, call), iter(range(99))

    def fail_once(*arguments):
        if next(turns) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(*arguments)

    monkeypatch.setattr(os, call, fail_once)
    with pytest.raises(UnavailableError, match="No space left on device; nothing was changed"):
        apply_patch(EVERY_KIND, reach, home)
    assert snapshot(workspace) == before


async def test_a_mailed_series_applies(coding, workspace):
    make_repository(workspace, {"f": "a\n"})
    for text in ("b\n", "c\n"):
        write_files(workspace, {"f": text})
        git(workspace, "commit", "--all", "--message=Change\n\n- a reason\n+ another")
    series = git(workspace, "format-patch", "--stdout", "HEAD~2")
    git(workspace, "reset", "--hard", "HEAD~2")
    await coding.apply_patch(patch=series)
    assert (workspace / "f").read_text() == "c\n"


LABORIOUS = {
    "nested headings": ("".join(" " * n + "if a:\n" for n in range(12)), "@@ if\n" * 20 + "+b\n"),
    "a long row of headings": ("a\nb\n", "@@ c\n" * 60_000 + "+b\n"),
    "a heading on every line": ("a\n" * 30_000, "@@ a\n-a\n+b\n"),
    "prose after each file": ("a\n", f"@@\n+a\n\nprose\n{HEAD}" * 10_000),
}


@pytest.mark.parametrize(("before", "hunks"), LABORIOUS.values(), ids=LABORIOUS)
def test_what_a_patch_repeats_doesnt_multiply_the_work(reach, workspace, home, before, hunks):
    write_files(workspace, {"f": before})
    with limited(), pytest.raises((PreconditionError, LimitExceededError)):
        apply_patch(HEAD + hunks, reach, home)


def test_the_search_for_a_hunk_s_place_is_given_up_in_time(reach, workspace, home, monkeypatch):
    monkeypatch.setattr("ferrum.services.coding.patch.applying.MAX_SECONDS", 0.1)
    write_files(workspace, {"f": "a\n" * 200_000})
    with limited(), pytest.raises(LimitExceededError, match="took too long"):
        apply_patch(f"{HEAD}@@\n" + " a\n" * 50_000 + "+b\n", reach, home)
