import os
import subprocess
from pathlib import Path

import pytest

from tests.support import PROJECT, require

PYTHON = PROJECT / ".programs/torch/bin/python"


@pytest.mark.long
def test_the_caches_cases_pass_in_the_python_that_has_torch():
    require(PYTHON.exists(), "torch and transformers, which scripts/torch installs")
    cases = Path(__file__).with_name("cache_cases.py")
    done = subprocess.run(
        [PYTHON, "-m", "pytest", "--quiet", "--noconftest", "-p", "no:cacheprovider", cases],
        env=os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
