import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import PROJECT, require_program

NOBODY = 65534
# The tests whose outcome depends on who runs them: on modes, owners and user namespaces.
SUITE = {
    "test_isolation.py": (
        "test_the_workspace_is_readable_and_the_users_other_files_are_not",
        "test_nothing_outside_is_written",
        "test_modes_outside_are_kept_or_the_gap_is_stated",
        "test_another_process_cant_be_read_or_signalled",
        "test_a_job_has_no_capabilities",
        "test_a_job_has_a_loopback_of_its_own_where_namespaces_work",
        "test_git_reads_but_its_folder_cant_be_altered",
        "test_a_writable_place_is_changed_directly_and_its_neighbour_isnt",
        "test_the_kernel_stops_threads_far_past_the_limit_in_a_user_namespace",
    ),
    "test_changes.py": (
        "test_changes_are_applied_when_asked",
        "test_scratch_is_removed_whatever_the_job_left",
        "test_folders_keep_their_mode_and_go_with_their_caches",
    ),
    "test_limits.py": ("test_memory_of_one_process_and_of_all[bubblewrap]", "test_disk"),
    "test_snapshots.py": (
        "test_a_tree_comes_back_byte_for_byte",
        "test_what_is_unreadable_is_named_each_time",
    ),
    "test_copies.py": ("test_a_copy_is_reused_and_nothing_of_the_last_job_survives",),
    "test_guests.py": ("test_a_job_has_what_its_view_allows_and_no_more[gvisor]",),
}


@pytest.mark.long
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
    tests = [f"{Path(__file__).with_name(file)}::{name}" for file in SUITE for name in SUITE[file]]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*machine, *user, sys.executable, "-m", "pytest", *options, *tests],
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
