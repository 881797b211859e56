import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from uv import find_uv_bin

from ferrum.api.coding.v1 import testing_pb2
from ferrum.client import Ferrum
from tests.services.runner.support import changes, contents, make_venv, on_each_tree, on_one_sandbox
from tests.support import git, make_repository, require_program, write_files

PROJECT = """
[project]
name = "shop"
version = "1"
scripts = {shop = "shop:main"}
"""
BUILDS = {
    "path-file": '[build-system]\nrequires = []\nbuild-backend = "hatchling.build"',
    # A package whose folder has another name makes setuptools install an import hook.
    "finder": '[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"\n'
    '[tool.setuptools]\npackages = ["shop"]\npackage-dir = {shop = "src/impl"}',
}
IGNORED = ".venv/\n.env\n*.egg-info\n__pycache__\n"
SOURCE = "WHOSE = {!r}\ndef main():\n    print(WHOSE)\n"
TEST = """
import shop, subprocess, sys
def test_whose():
    assert shop.WHOSE == "clone"
    assert subprocess.check_output(["shop"], env={"PATH": sys.prefix + "/bin"}) == b"clone\\n"
"""


@pytest.fixture(
    scope="module", params=["path-file", pytest.param("finder", marks=pytest.mark.long)]
)
def installed(request, tmp_path_factory):
    """A src-layout repository installed editable in its own .venv, and its module's path."""
    origin = tmp_path_factory.mktemp("origin").resolve()
    module = "src/impl/__init__.py" if request.param == "finder" else "src/shop/__init__.py"
    files = {"pyproject.toml": PROJECT + BUILDS[request.param], ".gitignore": IGNORED}
    make_repository(origin, files | {module: SOURCE.format("origin"), "tests/test_shop.py": TEST})
    write_files(origin, {".env": "private"})
    site = make_venv(origin / ".venv")
    subprocess.run(
        [
            find_uv_bin(),
            *["pip", "install", "-q", "--offline", "--no-cache", "--no-build-isolation", "-e", "."],
        ],
        cwd=origin,
        # The build borrows this environment's back ends, so that it needs no network.
        env={"PATH": os.defpath, "PYTHONPATH": str(Path(pytest.__file__).parent.parent)},
        check=True,
    )
    assert any(site.glob("*finder.py")) == (request.param == "finder")
    assert subprocess.check_output([origin / ".venv/bin/shop"]) == b"origin\n"
    return origin, module


def clone_of(origin, home, context):
    git(origin, "clone", "--quiet", ".", clone := home / "tasks/clone")
    return clone, replace(context, roots=(origin,)).in_clone(clone, origin)


async def test_a_clone_imports_its_own_code_and_not_the_editable_origins(
    installed, dispatcher, confined, home
):
    origin, module = installed
    clone, context = clone_of(origin, home, confined)
    write_files(clone, {module: SOURCE.format("clone")})
    script = f'shop; python -Ic "import shop; shop.main()"; git status -s; cat {origin}/.env'

    job = await Ferrum(dispatcher, context).runner.run_command(argv=["sh", "-c", script])
    tests = await Ferrum(dispatcher, context).coding.run_tests()

    assert job.stdout == f"clone\nclone\n M {module}\n", job.stderr
    assert changes(job) == {}
    assert (tests.status, tests.passed) == (testing_pb2.TEST_STATUS_PASSED, 1), tests
    assert tests.isolation == confined.sandbox


@on_each_tree
async def test_an_editable_install_follows_the_jobs_view_and_is_never_changed(
    installed, dispatcher, confined
):
    origin, module = installed
    before = contents(origin / ".venv")
    script = f"sed -i s/origin/edited/ {module}; shop; echo >> .venv/bin/shop; rm -r .venv/lib/"

    job = await Ferrum(dispatcher, replace(confined, roots=(origin,))).runner.run_command(
        argv=["sh", "-c", script]
    )

    assert (job.stdout, changes(job)) == ("edited\n", {module: "modified"})
    assert contents(origin / ".venv") == before


@on_each_tree
async def test_a_clone_follows_npm_workspace_links_to_itself(dispatcher, confined, workspace, home):
    require_program("node")
    files = {"packages/own/index.js": "module.exports = 'origin'", "packages/app/x.js": ""}
    make_repository(workspace, files | {".gitignore": "node_modules\n"})
    write_files(
        workspace,
        {
            "node_modules/tool/cli.js": "#!/usr/bin/env node\nconsole.log('tool')",
            "packages/app/node_modules/nested/index.js": "module.exports = 'nested'",
        },
    )
    (workspace / "node_modules/tool/cli.js").chmod(0o755)
    for link, target in (".bin/tool", "../tool/cli.js"), ("@shop/own", "../../packages/own"):
        (workspace / "node_modules" / link).parent.mkdir()
        (workspace / "node_modules" / link).symlink_to(target)
    clone, context = clone_of(workspace, home, confined)
    write_files(clone, {"packages/own/index.js": "module.exports = 'clone'"})
    script = """tool; cd packages/app; node -p 'require("@shop/own") + " " + require("nested")'"""

    job = await Ferrum(dispatcher, context).runner.run_command(argv=["sh", "-c", script])

    assert (job.stdout, changes(job)) == ("tool\nclone nested\n", {}), job.stderr


async def test_only_whole_paths_in_the_output_are_given_as_the_clones(
    dispatcher, confined, workspace, home
):
    clone, context = clone_of(make_repository(workspace, {}), home, confined)
    script = 'echo "$PWD/a"; test "$(echo "x$PWD" "${PWD}x" | tee /dev/stderr)"'

    job = await Ferrum(dispatcher, context).runner.run_command(argv=["sh", "-c", script])

    assert job.stdout == f"{clone}/a\n"
    assert job.stderr == f"x{job.working_folder} {job.working_folder}x\n"


async def test_python_and_pytest_fall_back_to_ferrums(sh):
    job = await sh("python -c 'import sys; print(sys.prefix)'; pytest --version")

    assert job.stdout == f"{sys.prefix}\npytest {pytest.__version__}\n"


async def test_an_interpreter_under_the_home_folder_is_shown_and_no_more(sh, workspace, environ):
    home, base = Path(environ["HOME"]), Path(sys.base_prefix)
    real = home / ".local/share/uv/python/cpython-3.x.y"
    (real / "bin").mkdir(parents=True)
    shutil.copy(os.path.realpath(sys.executable), real / "bin/python3")
    (real / "lib").mkdir()
    for library in base.glob("lib/*python3*"):
        (real / "lib" / library.name).symlink_to(library)
    real.with_name("cpython-3.x").symlink_to(real)
    write_files(home, {".local/share/uv/credentials": "private"})
    make_venv(workspace / ".venv", real.with_name("cpython-3.x") / "bin/python3")

    job = await sh(
        "python -c 'import sys; print(sys.prefix)'; cat $1", home / ".local/share/uv/credentials"
    )

    assert job.stdout == f"{workspace}/.venv\n", job.stderr


async def test_an_active_environment_outside_the_workspace_is_used(
    dispatcher, confined, workspace, tmp_path
):
    write_files(make_venv(tmp_path / "active"), {"own.pth": f"{workspace}/lib\n"})
    write_files(workspace, {"lib/own.py": "print('found')"})
    variables = {**confined.environment, "VIRTUAL_ENV": str(tmp_path / "active")}
    runner = Ferrum(dispatcher, replace(confined, environment=variables)).runner

    job = await runner.run_command(argv=["python", "-c", "import own"])

    assert job.stdout == "found\n", job.stderr


async def test_uv_runs_with_a_cache_of_its_own(dispatcher, confined, workspace):
    write_files(workspace, {"pyproject.toml": PROJECT})
    make_venv(workspace / ".venv")
    path = f"{confined.environment['PATH']}:{Path(find_uv_bin()).parent}"
    runner = Ferrum(dispatcher, replace(confined, environment={"PATH": path})).runner

    job = await runner.run_command(argv=["uv", "run", "python", "-c", "print('ran')"])

    assert job.stdout == "ran\n", job.stderr


@on_one_sandbox
async def test_the_lent_pytest_sees_the_projects_packages(sh, workspace):
    (make_venv(workspace / ".venv") / "installed.py").touch()
    (workspace / "test_a.py").write_text("def test_a(): import installed")

    assert "1 passed" in (await sh("pytest")).stdout
