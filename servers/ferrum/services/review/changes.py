"""Which lines of which source files have changed since a commit."""

import codecs
import os
import re

from ferrum.client import NotFoundError
from ferrum.engines.git import Git
from ferrum.services.review.diffs import hunks
from ferrum.services.review.engine.analysis import Targets
from ferrum.services.review.languages import SUFFIXES

_FORM = (
    *("--unified=0", "--inter-hunk-context=0", "--no-color", "--no-relative", "--find-renames"),
    *("--src-prefix=a/", "--dst-prefix=b/", "--ignore-space-at-eol", "--full-index"),
)
_NEW_NAME = re.compile(rb'^\+\+\+ ("?)b/(.+?)\1\t?$', re.MULTILINE)


async def changes_since(git: Git, base: str) -> tuple[Targets, dict[str, str]]:
    """Since the working tree's line of history left `base`. A new file is changed throughout.

    Gives the changed lines of each source file, and the blob that it was at the base.
    """
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{base}^{{commit}}")
    if not await git.succeeds(*verify):
        hint = "in a shallow clone, fetch it first"
        raise NotFoundError(f"the base {base!r} is no commit or branch here; {hint}", field="base")
    commit = await git.text(*verify)
    if await git.succeeds("merge-base", commit, "HEAD"):
        commit = await git.text("merge-base", commit, "HEAD")
    sources = [f":(icase)*{suffix}" for suffix in SUFFIXES]
    patch = await git.run("diff", *_FORM, commit, "--", *sources)
    untracked = await git.run("ls-files", "--others", "-z", "--", *sources)
    changes: dict[str, list[range] | None] = {os.fsdecode(n): None for n in untracked.split(b"\0")}
    before = {}
    for part in (b"\n" + patch).split(b"\ndiff --git ")[1:]:
        if name := _NEW_NAME.search(part):
            # To remove a line, such as a check, is to touch those on either side of it.
            lines = hunks(part.decode(errors="replace"))
            changes[_unquoted(name[2])] = [r or range(r.start, r.start + 2) for r in lines]
            if blob := re.search(rb"^index (?!0+\.)(\w+)", part, re.MULTILINE):
                before[_unquoted(name[2])] = blob[1].decode()
        elif name := re.search(rb'^Binary files .* and ("?)b/(.+?)\1 differ$', part, re.MULTILINE):
            changes[_unquoted(name[2])] = None  # as git takes UTF-16 to be
    return changes, before


def _unquoted(name: bytes) -> str:
    return os.fsdecode(codecs.decode(name, "unicode_escape").encode("latin-1"))
