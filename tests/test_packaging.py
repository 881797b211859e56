import subprocess
import sys
import zipfile

from tests.support import PROJECT, git


def test_the_wheel_holds_both_halves_of_the_namespace_and_nothing_else(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target=wheel",
        f"--directory={tmp_path}",
    ]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("ferrum_platform-*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    sources = set()
    for half in ("servers", "clients/python"):
        listed = git(PROJECT / half, "ls-files", "--cached", "--others", "--exclude-standard")
        sources |= set(listed.splitlines())
    assert packed == sources
    # With this file, an editable install would see only one half.
    assert "ferrum/__init__.py" not in packed
