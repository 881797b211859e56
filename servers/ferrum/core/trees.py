"""Folders that a sandboxed program has had its way with."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path


def remove_tree(folder: Path) -> None:
    """Remove a folder, whatever modes and depth a job gave to what is in it."""
    with suppress(OSError, RecursionError):
        shutil.rmtree(folder)
        return
    # Moving each folder up to the top keeps paths short and the stack shallow.
    os.chmod(folder, 0o700)
    pending = [folder]
    while pending:
        with os.scandir(pending.pop()) as entries:
            found = list(entries)
        for entry in found:
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry, 0o700)
                pending.append(Path(tempfile.mkdtemp(dir=folder)))
                os.replace(entry, pending[-1])
    shutil.rmtree(folder)
