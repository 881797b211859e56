import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.pages import example_project
from tests.support import PROJECT, git, make_repository, require

UV = Path(sys.executable).with_name("uv")


def sources(folder):
    """The files that a commit of the working tree would hold."""
    require((PROJECT / ".git").exists(), "a git clone of the project")
    listed = git(folder, "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    return {name for name in listed if (folder / name).is_file()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    return next(folder.glob("ferrum_platform-*.whl"))


@pytest.fixture
def git_url(tmp_path):
    files = {name: (PROJECT / name).read_bytes() for name in sources(PROJECT)}
    return "git+" + make_repository(tmp_path / "origin", files).as_uri()


@pytest.fixture
def installed(git_url, tmp_path):
    """The command, as `uv tool install` puts it outside the checkout with no development tools."""
    tools = tmp_path / "tools"
    constraints = f"--constraints={PROJECT / 'requirements/runtime.txt'}"
    done = subprocess.run(
        [UV, "tool", "install", f"--python={sys.executable}", constraints, git_url],
        env=os.environ | {"UV_TOOL_DIR": str(tools), "UV_TOOL_BIN_DIR": str(tools / "bin")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    require("Failed to fetch" not in done.stderr, "a Python package index")
    assert done.returncode == 0, done.stderr
    return str(tools / "bin/ferrum")


def test_the_wheel_holds_every_part_of_the_namespace_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    parts = [sources(PROJECT / part) for part in ("servers", "clients/python", "proto")]
    assert packed == set.union(*parts) - {"baseline.binpb"}
    # With this file, an editable install would see only one part.
    assert "ferrum/__init__.py" not in packed


def test_the_typescript_package_has_the_wheels_version():
    package = json.loads((PROJECT / "clients/typescript/package.json").read_text())
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert package["version"] == project["version"]


@pytest.mark.long
async def test_an_installed_copy_serves_mcp_works_a_task_and_has_its_protos(
    installed, workspace, environ, tmp_path
):
    def ferrum(*arguments, **variables):
        done = subprocess.run(
            [installed, *arguments], env=environ | variables, cwd=workspace, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    # Neither the checkout's command nor its interpreter may be found.
    folders = environ["PATH"].split(os.pathsep)
    environ["PATH"] = os.pathsep.join(f for f in folders if not Path(f).is_relative_to(PROJECT))
    with example_project(workspace, environ) as hosted:
        run = json.loads(ferrum("run", "--json", **hosted))
    assert [task["status"] for task in run["tasks"]] == ["verified"]

    server = StdioServerParameters(command=installed, args=["mcp"], env=environ, cwd=workspace)
    async with Client(server) as client:
        result = await client.call_tool("read_file", {"path": "calc.py"})
    assert "return a - b" in result.structured_content["content"]

    ferrum("proto", "export", tmp_path / "protos")
    assert (tmp_path / "protos/ferrum/api/coding/v1/coding.proto").is_file()


def test_no_source_uses_wait_for_which_loses_cancellations_on_python_3_11():
    sources = [*PROJECT.glob("servers/**/*.py"), *PROJECT.glob("clients/python/**/*.py")]
    assert [path for path in sources if b"asyncio.wait_for(" in path.read_bytes()] == []
