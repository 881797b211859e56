"""What a repository's ferrum.toml should say: only what run_tests wouldn't find by itself."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.services.coding.testing import projects
from ferrum.services.coding.testing.detection import SAMPLES, detect_tests
from ferrum.services.coding.testing.go_tests import GoTests
from ferrum.services.coding.testing.node_tests import NodeTests
from ferrum.services.coding.testing.packages import Package, parts_of

_INSTALLS = {
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "pnpm-lock.yaml": "npx --yes pnpm install --frozen-lockfile",
    "yarn.lock": "npx --yes yarn install --frozen-lockfile",
}


def suggested_settings(top: Path) -> str:
    """As TOML. Empty if nothing needs setting."""
    found = parts_of(detect_tests(pb.RunTestsRequest(), top))
    missed = sorted(_missed(top, found))
    node = {one.folder for one in found if isinstance(one.tests, NodeTests)} | {"."}
    node |= {folder for folder in missed if (top / folder / "package.json").is_file()}
    go = {one.folder for one in found if isinstance(one.tests, GoTests)}
    go |= {folder for folder in missed if (top / folder / "go.mod").is_file()}
    steps = [
        *(_npm_step(top, one) for one in sorted(node)),
        *(_go_step(top, f) for f in sorted(go)),
    ]
    lines = []
    if command := " && ".join(filter(None, steps)):
        lines += ["# It needs `ferrum allow --network`, and runs again when a lock file changes."]
        lines += [f"setup_command = {_quoted(command)}", ""]
    if missed:
        lines += ["# The folders whose tests run. Each table may have a test_command."]
        own = ["."] if any(one.folder == "." or one.is_workspace for one in found) else []
        others = {one.folder for one in found if not one.is_workspace} - {"."}
        lines += [f"[packages.{_quoted(name)}]" for name in (*own, *sorted({*missed, *others}))]
    return "\n".join(lines).strip() + "\n" if lines else ""


def _missed(top: Path, found: list[Package]) -> Iterator[str]:
    """The projects with tests of their own that lie inside one of another kind."""
    paths = [PurePosixPath(path) for path in projects.own_files(top)]
    has_go = any(isinstance(one.tests, GoTests) for one in found)
    taken = {one.folder for one in found} | {".", *projects.workspaces(top)}
    for path in sorted(paths, key=lambda path: len(path.parts)):
        folder = path.parent
        above = {str(one) for one in folder.parents} - {"."}
        if str(folder) in taken or above & taken or not SAMPLES.isdisjoint(folder.parts):
            continue
        if (path.name == "package.json" and projects.script(top / folder)) or (
            path.name == "go.mod" and not has_go
        ):
            taken.add(str(folder))
            yield str(folder)


def _npm_step(top: Path, folder: str) -> str:
    """Installed dependencies are borrowed as they are."""
    place, package = top / folder, projects.package_json(top / folder)
    locks = [name for name in _INSTALLS if (place / name).exists()]
    needs = package.get("dependencies") or package.get("devDependencies")
    needs = needs or (locks and projects.workspaces(place))
    if not needs or (place / "node_modules").exists() or folder in projects.workspaces(top):
        return ""
    command = _INSTALLS[locks[0]] if locks else "npm install"
    # The step has none of the source that the project's own scripts would build.
    builds = any(projects.script(place, name) for name in ("prepare", "prepublish", "postinstall"))
    if builds:
        command += " --ignore-scripts"
    if pinned := re.match(r"(pnpm|yarn)@[\d.]+", str(package.get("packageManager"))):
        command = command.replace(pinned[1], pinned[0])
    return _in(folder, command)


def _go_step(top: Path, folder: str) -> str:
    sums = top / folder / "go.sum"
    needs = sums.is_file() and sums.stat().st_size and not (top / folder / "vendor").is_dir()
    return _in(folder, "go mod download") if needs else ""


def _in(folder: str, command: str) -> str:
    return command if folder == "." else f"(cd {shlex.quote(f'./{folder}')} && {command})"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
