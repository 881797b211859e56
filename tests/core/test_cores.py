import os
import subprocess
import sys

import pytest

from ferrum.core.cores import usable_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="affinity and cgroups are Linux's")


@pytest.mark.parametrize("limit", ["50000 100000", "150000 100000"])
def test_a_containers_limit_is_rounded_down_but_not_to_none(tmp_path, limit):
    (tmp_path / "cpu.max").write_text(limit)
    assert usable_cores(tmp_path / "cpu.max") == 1


def test_without_a_limit_it_is_the_cores_that_the_process_may_run_on(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000")
    assert usable_cores(tmp_path / "cpu.max") == len(os.sched_getaffinity(0))
    code = "from ferrum.core.cores import usable_cores; print(usable_cores())"
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-c", code]
    assert subprocess.check_output(pinned, text=True) == "1\n"
