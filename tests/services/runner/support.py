import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil

from ferrum.client import to_json
from tests.support import write_files


def stub_bwrap(context, folder, script):
    """`context` with a shell script as the first bwrap on its PATH."""
    write_files(folder, {"stubs/bwrap": f"#!/bin/sh\n{script}\n"})
    (folder / "stubs/bwrap").chmod(0o755)
    path = f"{folder / 'stubs'}:{context.environment['PATH']}"
    return replace(context, environment={**context.environment, "PATH": path})


def processes_with(word):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if word in (process.info["cmdline"] or [])]


def changes(job):
    return {change["path"]: change["kind"] for change in to_json(job)["changes"]}


def contents(folder):
    """Everything under a folder: a file's bytes, a link's target, or None for a folder."""
    return {
        str(path.relative_to(folder)): (
            os.readlink(path)
            if path.is_symlink()
            else path.read_bytes()
            if path.is_file()
            else None
        )
        for path in Path(folder).rglob("*")
    }


def make_venv(folder, python=sys.executable):
    """An empty environment. Returns its site-packages."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    return next(Path(folder).glob("lib/*/site-packages"))
