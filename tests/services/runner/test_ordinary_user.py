import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import PROJECT, require_program

NOBODY = 65534
SUITE = (
    "test_isolation.py",
    "test_changes.py",
    "test_limits.py",
    "test_snapshots.py",
    "test_copies.py",
    "test_guests.py::test_a_job_has_what_its_view_allows_and_no_more",
)


@pytest.mark.skipif(os.geteuid() != 0, reason="this suite is already running as an ordinary user")
def test_isolation_and_changes_hold_for_an_ordinary_user():
    # Python or the project may lie in root's home, so the user gets a machine without the rest.
    machine = [require_program("bwrap"), "--dev-bind", "/", "/", "--cap-add", "ALL"]
    needed = [Path(sys.base_prefix), Path(sys.prefix), PROJECT]
    closed = {one for path in needed for one in path.parents if not one.stat().st_mode & 0o001}
    for folder in sorted(closed):
        machine += ["--tmpfs", folder]
    for path in needed:
        machine += [word for parent in reversed(path.parents[:-1]) for word in ("--dir", parent)]
        machine += ["--ro-bind", path, path]
    user = [require_program("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    files = [Path(__file__).with_name(name) for name in SUITE]

    done = subprocess.run(
        [
            *machine,
            *user,
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            *files,
        ],
        cwd=PROJECT,
        env={
            "PATH": os.defpath,
            "CI": os.environ.get("CI", ""),
            "HYPOTHESIS_STORAGE_DIRECTORY": os.devnull,
        },
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
