"""Which commands run a workspace's tests."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.client.errors import InvalidArgumentError
from ferrum.core.settings import PackageSettings, RepositorySettings
from ferrum.services.coding.testing import projects
from ferrum.services.coding.testing.go_tests import GoTests
from ferrum.services.coding.testing.junit import SAY_HOW, JUnitTests
from ferrum.services.coding.testing.node_tests import SUFFIXES, NodeTests, runs_node
from ferrum.services.coding.testing.packages import Package, Packages
from ferrum.services.coding.testing.python_tests import PythonTests
from ferrum.services.coding.testing.report import Tests
from ferrum.services.coding.testing.reporter.discovery import find_test_files
from ferrum.services.coding.testing.targets import as_argument, file_of, parse_targets

SAMPLES = frozenset({"example", "examples", "fixtures", "__fixtures__", "test", "tests", "docs"})
"""A project in such a folder isn't run unasked."""

_ONLY_DELEGATES = re.compile(
    r"(npm|pnpm|yarn)(?=.* (--workspaces|-ws|--ws|-r|--recursive|workspaces)\b)"
    r"( [\w-]+)* test( -\S+)*"
)
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")


def detect_tests(request: pb.RunTestsRequest, workspace: Path) -> Tests:
    """The request's command, else the repository's, else those that its files call for."""
    top = _Folder(
        workspace, ".", parse_targets(request.paths, workspace), request.per_test_timeout_seconds
    )
    if request.command:
        return top.commanded(list(request.command), request.report)
    saved = RepositorySettings.load(workspace)
    saved = replace(saved, test_report=request.report or saved.test_report)
    if saved.packages:
        named = {_folder_name(name, workspace): one for name, one in saved.packages.items()}
        named = ({".": saved} if saved.test_command else {}) | named
        folders = ((top.inner(name, named), settings) for name, settings in named.items())
        packages = [one for at, settings in folders if at for one in at.packages(settings)]
    else:
        packages = top.packages(saved) or list(top.nested())
    links = _links(workspace) if any(isinstance(p.tests, NodeTests) for p in packages) else {}
    match packages:
        case [] if not saved.packages:
            return top.python()
        case [Package(".", tests)] if not links:
            return tests
    return Packages(packages, links)


@dataclass(frozen=True)
class _Folder:
    top: Path
    name: str
    targets: list[str]
    """Relative to this folder. With none, all of its tests run."""
    per_test_timeout_seconds: float

    @property
    def path(self) -> Path:
        return self.top / self.name

    def inner(self, name: str, siblings: Collection[str] = ()) -> "_Folder | None":
        """A folder in this one, if a target is in it and not in a sibling that is nearer."""
        inner = replace(self, name=os.path.normpath(f"{self.name}/{name}"), targets=[])
        if not self.targets or any(_is_in(name, target) for target in self.targets):
            return inner
        nearer = [other for other in siblings if other != name and _is_in(other, name)]
        targets = [
            target.removeprefix(f"{name}/")
            for target in self.targets
            if _is_in(target, name) and not any(_is_in(target, other) for other in nearer)
        ]
        return replace(inner, targets=targets) if targets else None

    def packages(self, settings: PackageSettings) -> list[Package]:
        if settings.test_command:
            tests = self.commanded(list(settings.test_command), settings.test_report)
            return [Package(self.name, tests)]
        if settings.test_report:
            raise InvalidArgumentError(f"a report needs the command that writes it; {SAY_HOW}")
        return [*self._python(), *self._javascript(), *self._go()]

    def nested(self) -> Iterator[Package]:
        """For a folder that has no tests of its own, those of the projects in it."""
        yield from self._go_modules()
        taken: list[str] = []
        for name in projects.folders_with("package.json", self.path):
            is_own = SAMPLES.isdisjoint(name.split("/")) and name != "."
            if is_own and not any(_is_in(name, one) for one in taken) and (at := self.inner(name)):
                found = list(at._javascript())
                if found:
                    taken.append(name)
                yield from found
        if not taken and (tests := NodeTests.found(self.targets, self.path, unscripted=True)):
            yield Package(self.name, tests)

    def commanded(self, command: list[str], report: str) -> Tests:
        if not report:
            if python := _python_command(command, self.targets, self.per_test_timeout_seconds):
                return python
            if command[:2] == ["go", "test"]:
                return GoTests.of(command[2:], self.targets)
            if runs_node(command):
                return NodeTests(argv=command, targets=self.targets, workspace=self.path)
        argv = [*command, *map(as_argument, self.targets)]
        return JUnitTests(argv=argv, workspace=self.path, report=report)

    def python(self) -> PythonTests:
        limit = self.per_test_timeout_seconds
        return PythonTests(targets=self.targets, per_test_timeout_seconds=limit)

    def _python(self) -> Iterator[Package]:
        targets = [one for one in self.targets if not file_of(one).endswith((*SUFFIXES, ".go"))]
        if (targets or not self.targets) and _has_python_tests(targets, self.path):
            yield Package(self.name, replace(self, targets=targets).python())

    def _javascript(self) -> Iterator[Package]:
        if not (own := self._only(SUFFIXES)):
            return
        members = [
            one for one in projects.workspaces(self.path) if projects.script(self.path / one)
        ]
        delegates = _ONLY_DELEGATES.fullmatch(projects.script(self.path).strip())
        needless = members and delegates and not projects.script(self.path, "pretest")
        # With no script at the top, a workspace's files are left to the workspace's own.
        strays = [one for one in own.targets if not any(_is_in(one, name) for name in members)]
        further = [] if projects.script(self.path) else self._holders(strays, projects.script)
        further = [name for name in further if SAMPLES.isdisjoint(name.split("/"))]
        strays = [one for one in strays if not any(_is_in(one, name) for name in further)]
        targets = own.targets if projects.script(self.path) else strays
        if not needless and (tests := NodeTests.found(targets, self.path)):
            yield Package(self.name, tests)
        for at in filter(None, (own.inner(name, members) for name in members)):
            if tests := NodeTests.found(at.targets, at.path):
                yield Package(at.name, tests, is_workspace=True)
        for at in filter(None, map(own.inner, further)):
            yield from at._javascript()

    def _go(self) -> Iterator[Package]:
        if _has_go(self.path) or self._holders(self.targets, _has_go):
            yield from self._go_modules()

    def _holders(self, targets: list[str], is_project: Callable[[Path], object]) -> list[str]:
        """The outermost projects further down that the targets are in, Python's targets aside."""
        holders = []
        for target in (one for one in targets if not _has_python_tests([one], self.path)):
            folders = accumulate(file_of(target).split("/"), "{}/{}".format)
            holders += [one for one in folders if is_project(self.path / one)][:1]
        return list(dict.fromkeys(holders))

    def _go_modules(self) -> Iterator[Package]:
        if own := self._only((".go",)):
            modules = projects.folders_with("go.mod", self.path)
            for at in filter(None, (own.inner(name, modules) for name in modules)):
                yield Package(at.name, GoTests(targets=at.targets))

    def _only(self, suffixes: tuple[str, ...]) -> "_Folder | None":
        """With the targets that are folders, or files of one language."""
        targets = [
            one
            for one in self.targets
            if file_of(one).endswith(suffixes) or (self.path / file_of(one)).is_dir()
        ]
        return replace(self, targets=targets) if targets or not self.targets else None


def _is_in(path: str, folder: str) -> bool:
    return folder == "." or f"{path}/".startswith(f"{folder}/")


def _has_go(folder: Path) -> bool:
    return (folder / "go.mod").is_file() or (folder / "go.work").is_file()


def _folder_name(name: str, workspace: Path) -> str:
    real = Path(os.path.realpath(workspace / name.replace("\0", "")))
    if not real.is_relative_to(workspace) or not os.path.isdir(real):
        raise InvalidArgumentError(f"packages in ferrum.toml: {name!r} is no folder in {workspace}")
    return real.relative_to(workspace).as_posix()


def _links(workspace: Path) -> dict[str, str]:
    folders = projects.workspaces(workspace)
    names = {str(projects.package_json(workspace / one).get("name", "")): one for one in folders}
    return {name: folder for name, folder in names.items() if _PACKAGE_NAME.fullmatch(name)}


def _python_command(command: list[str], targets: list[str], limit: float) -> PythonTests | None:
    """`command` run through the reporter, if it is pytest or a plain unittest."""
    match command[2:] if command[:2] in (["uv", "run"], ["poetry", "run"]) else command:
        case [program, *arguments] if os.path.basename(program) == "pytest":
            python, framework = program.removesuffix("pytest") + "python", "pytest"
        case [python, "-m", "pytest", *arguments] if "python" in os.path.basename(python):
            framework = "pytest"
        case [python, "-m", "unittest", *words] if set(words) <= {"discover", "-v", "-q", "-b"}:
            framework, arguments = "unittest", []
        case [_, "-m", "unittest", *_]:
            raise InvalidArgumentError(
                "unittest takes no arguments here; name its files, folders or ids in `paths`",
                field="command",
            )
        case _:
            return None
    return PythonTests(
        targets=targets,
        per_test_timeout_seconds=limit,
        python=python,
        framework=framework,
        arguments=tuple(arguments),
    )


def _has_python_tests(targets: list[str], workspace: Path) -> bool:
    paths = [workspace / file_of(target) for target in targets] or [workspace]
    return any(path.suffix == ".py" or any(find_test_files(str(path))) for path in paths)
