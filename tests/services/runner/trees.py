"""Helpers for the tests of snapshots and copies."""

import os
import stat
import time
from pathlib import Path

from ferrum.services.runner import stamps
from ferrum.services.runner.toolchain import Toolchain
from ferrum.services.runner.view import View


def plain_view(workspace, hidden=()):
    """The view of a workspace that has no toolchain."""
    return View(
        workspace=workspace,
        checkout=workspace,
        toolchain=Toolchain(venv=None, folders=(), programs={}, readable=()),
        borrowed={},
        git=None,
        git_entry=None,
        readable=(),
        hidden=tuple(hidden),
    )


def settle():
    """Let the time pass after which the stamps of files written so far are trusted."""
    time.sleep(stamps.SETTLING_SECONDS)


def described(folder):
    """Each path's mode, attributes, and for all but folders its content, time and link count."""
    facts = {}
    for path in (Path(folder), *Path(folder).rglob("*")):
        found = path.lstat()
        about = [found.st_mode, os.listxattr(path, follow_symlinks=False)]
        if not stat.S_ISDIR(found.st_mode):
            content = os.readlink(path) if path.is_symlink() else path.read_bytes()
            about += [content, found.st_mtime_ns, found.st_nlink]
        facts[str(path.relative_to(folder))] = about
    return facts


def rewrite_unseen(file, content):
    """Write as many bytes as the file had, and put its times back."""
    before = file.stat()
    assert len(content) == before.st_size
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
