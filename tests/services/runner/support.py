import math
import os
import subprocess
import venv
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from ferrum.client import to_json
from ferrum.services.runner import execution
from tests.support import write_files


def on(*variants):
    """Run a test on these variants of the sandboxes, in place of the usual ones."""
    return pytest.mark.parametrize("variant", variants)


# Without overlays bubblewrap differs only in how it lays out the tree, and without user namespaces
# Landlock differs only in what it keeps from a job.
on_each_tree = on("bubblewrap", pytest.param("bubblewrap-copy", marks=pytest.mark.long), "landlock")
on_one_sandbox = on("bubblewrap")


def set_policy(home, text):
    home.mkdir(exist_ok=True)
    write_files(home, {"policy.toml": text})


def stub_bwrap(context, folder, script):
    """`context` with a shell script as the first bwrap on its PATH."""
    write_files(folder, {"stubs/bwrap": f"#!/bin/sh\n{script}\n"})
    (folder / "stubs/bwrap").chmod(0o755)
    path = f"{folder / 'stubs'}:{context.environment['PATH']}"
    return replace(context, environment={**context.environment, "PATH": path})


def processes_with(word):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if word in (process.info["cmdline"] or [])]


def run_out_of_time(monkeypatch):
    """Take the jobs that have begun past their time limit."""
    monkeypatch.setattr(execution, "time", SimpleNamespace(monotonic=lambda: math.inf))


def changes(job):
    return {change["path"]: change["kind"] for change in to_json(job)["changes"]}


def contents(folder):
    """Everything under a folder: a file's bytes, a link's target, or None for a folder."""
    return {str(path.relative_to(folder)): _content(path) for path in Path(folder).rglob("*")}


def _content(path):
    if path.is_symlink():
        return os.readlink(path)
    return path.read_bytes() if path.is_file() else None


def make_venv(folder, python=None):
    """An empty environment. Returns its site-packages."""
    if python:
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    else:
        venv.create(folder, symlinks=True)
    return next(Path(folder).glob("lib/*/site-packages"))
