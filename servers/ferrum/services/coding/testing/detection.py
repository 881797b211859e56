"""Which command runs a workspace's tests."""

import os
from pathlib import Path
from typing import Any, Protocol

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.client.errors import InvalidArgumentError
from ferrum.core.settings import RepositorySettings
from ferrum.services.coding.testing.junit import SAY_HOW, JUnitTests
from ferrum.services.coding.testing.node_tests import node_tests
from ferrum.services.coding.testing.python_tests import PythonTests
from ferrum.services.coding.testing.report import Report
from ferrum.services.coding.testing.reporter.discovery import find_test_files
from ferrum.services.coding.testing.targets import as_argument, file_of, parse_targets


class Tests(Protocol):
    """One way to run tests and read their results."""

    def command(self, framework: str) -> list[str]:
        """The command as a person would type it."""
        ...

    def job(self) -> dict[str, Any]:
        """Fields of the runner's request."""
        ...

    def read(self, job: runner_pb2.RunCommandResponse) -> Report: ...


def detect_tests(request: pb.RunTestsRequest, workspace: Path) -> Tests:
    """The request's command, else the repository's, else the one that its files call for."""
    targets = parse_targets(request.paths, workspace)
    command, report = list(request.command), request.report
    if not command:
        saved = RepositorySettings.load(workspace)
        command, report = list(saved.test_command), report or saved.test_report
    limit = request.per_test_timeout_seconds
    if command:
        known = None if report else _python_command(command, targets, limit)
        argv = [*command, *map(as_argument, targets)]
        return known or JUnitTests(argv=argv, workspace=workspace, report=report)
    if report:
        raise InvalidArgumentError(f"a report needs the command that writes it; {SAY_HOW}")
    if not _has_python_tests(targets, workspace) and (node := node_tests(targets, workspace)):
        return node
    return PythonTests(targets=targets, per_test_timeout_seconds=limit)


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
                "unittest takes no arguments here; name its files, folders or ids in `paths`"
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
