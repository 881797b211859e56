"""A file's text, a dividing line, and a patch whose hunks are applied to that text in memory."""

from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.services.coding.patch.applying import MAX_FILES
from ferrum.services.coding.patch.hunks import apply_hunks
from ferrum.services.coding.patch.parsing import parse
from tests.fuzzing.mutation import mutate_text
from tests.services.coding.patch.test_applying import BODY, DIFF, HEAD, PLACES, SPELLINGS

DIVIDER = "\n========\n"
_TEXT = "one\n\ntwo\nthree\n"
_UNENDED = "\\ No newline at end of file\n"
_PATCHES = [
    *SPELLINGS.values(),
    f"From 1 Mon\nSubject: x\n\ndiff --git a/f b/f\nindex 1..2 100644\n{DIFF}-- \n2.39.0\n\n",
    'diff --git "a/\\303\\251 \\"" b/g\nsimilarity index 90%\nrename from "\\303\\251"\n'
    f"rename to g\n@@ -1,4 +1,4 @@ one\n{BODY}",
    "diff --git a/f b/g\nold mode 100644\nnew mode 100755\ncopy from f\ncopy to g\n",
    f"diff --git a/n b/n\nnew file mode 100644\n--- /dev/null\n+++ b/n\n"
    f"@@ -0,0 +1 @@\n+n\n{_UNENDED}",
    "--- a/f 2026-01-01 10:00:00.5 +0100\n+++ /dev/null\n@@ -1,4 +0,0 @@\n-one\n-\n-two\n-three\n",
    "*** Begin Patch\n*** Add File: n\n+new\n*** Delete File: d\n*** Update File: f\n"
    "*** Move to: g\n@@ one\n+more\n@@\n three\n+four\n*** End of File\n*** End Patch\n",
]
SEEDS = [
    *(_TEXT + DIVIDER + patch for patch in _PATCHES),
    *(text + DIVIDER + HEAD + hunks for text, hunks, _ in PLACES.values()),
]
_WORDS = [
    *(HEAD, _UNENDED, "@@", "@@\n", "@@ -0,0 +1 @@\n", "@@ -2,0 +2,0 @@\n", "@@ class\n", "+", "-"),
    *("+x\n", "-two\n", " one\n", "\n", " ", "    ", "```\n", "-- \n", "--- ", "+++ ", "Done.\n"),
    *("diff --git ", "diff --cc f\n", "GIT binary patch\n", "Binary files a and b differ\n"),
    *("deleted file mode 120000\n", "*** End of File\n", "*** Update File: ", "/dev/null", '"\\'),
]


def mutate(text, random):
    return mutate_text(text, random, _WORDS)


def run(data):
    content, _, text = data.decode(errors="replace").rpartition(DIVIDER)
    try:
        patches = parse(text)
    except InvalidArgumentError:
        return False
    if len(patches) > MAX_FILES:  # which apply_patch refuses
        return False
    try:
        for patch in patches:
            if patch.old:
                content = apply_hunks("f", content, patch.hunks)
            else:
                apply_hunks("f", "", patch.hunks)
    except PreconditionError:
        return False
    return True
