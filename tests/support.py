"""What tests in every folder need."""

import asyncio
import inspect
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from ferrum.client import FerrumError

PROJECT = Path(__file__).parent.parent
FERRUM = str(Path(sys.executable).with_name("ferrum"))
PROGRAMS = PROJECT / ".programs/bin"
SHARED_DATA = PROJECT.parent / "shared/data"

_GIT_ENVIRON = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.org" for role in ("AUTHOR", "COMMITTER")},
}


def require(condition, missing):
    """Skip where something outside the project is missing. CI provides it, so there it fails."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {missing}")


@contextmanager
def served_model():
    """Skip, in CI too, if the hub doesn't serve the model that the block needs."""
    try:
        yield
    except FerrumError as error:
        if "Hugging Face" in str(error):
            pytest.skip(f"the hub doesn't serve the model: {error}")
        raise


def require_program(name):
    require(path := shutil.which(name), f"the program {name}")
    return path


def require_installed(name):
    """A program from scripts/programs. Those that run on Node.js need PROGRAMS first in PATH."""
    require((PROGRAMS / name).exists(), f"{name}, which scripts/programs installs")
    return str(PROGRAMS / name)


def git(folder, *arguments):
    done = subprocess.run(
        ["git", "-C", folder, *arguments], env=_GIT_ENVIRON, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def make_repository(folder, files):
    """A repository on the branch main, with `files` as its one commit."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    write_files(folder, files)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Start")
    return folder


async def eventually(predicate, seconds=30):
    """Wait until `predicate`, plain or async, gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        result = predicate()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)


def run_cli(*arguments, environ, cwd=None, stdin=b""):
    """Run the installed command. Its output comes back as text."""
    done = subprocess.run(
        [FERRUM, *map(str, arguments)],
        env=environ,
        cwd=cwd,
        input=stdin,
        capture_output=True,
        timeout=300,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done
