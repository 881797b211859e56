"""Which command runs a workspace's tests."""

import json
import os
import re
from pathlib import Path
from typing import Any, Protocol

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.core.settings import RepositorySettings
from ferrum.core.text import read_document
from ferrum.services.coding.testing.junit import JUnitTests
from ferrum.services.coding.testing.python_tests import PythonTests
from ferrum.services.coding.testing.report import Report
from ferrum.services.coding.testing.reporter.discovery import find_test_files
from ferrum.services.coding.testing.targets import as_argument, file_of, parse_targets

_REPORT = ".ferrum-junit.xml"
_NODE_REPORTERS = (
    f"--test-reporter=junit --test-reporter-destination={_REPORT} "
    "--test-reporter=spec --test-reporter-destination=stdout"
)
_NODE_LOADER = re.compile(r"(?<= )(?:(?:--import|--require|-r|--loader)[ =]\S+|--experimental-\S+)")
_REPORT_OPTIONS = {
    "vitest": ["--run", "--reporter=default", "--reporter=junit", f"--outputFile.junit={_REPORT}"],
    "mocha": ["--reporter=xunit", f"--reporter-option=output={_REPORT}"],
}
_SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_SAY_HOW = "set `command` and `report`, or test_command and test_report in ferrum.toml"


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
        raise InvalidArgumentError(f"a report needs the command that writes it; {_SAY_HOW}")
    if not _has_python_tests(targets, workspace) and (node := _node_tests(targets, workspace)):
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


def _node_tests(targets: list[str], workspace: Path) -> JUnitTests | None:
    files = list(dict.fromkeys(as_argument(file_of(target)) for target in targets))
    script = _test_script(workspace)
    if not script and not any(file.endswith(_SCRIPT_SUFFIXES) for file in files):
        return None
    if not script or re.search(r"\b(node|tsx)\b.* --test(?!\S)", script):
        # The script names its own files, so only its loaders are kept when others are wanted.
        program = "tsx" if script.startswith("tsx ") else "node"
        loaders = " ".join(_NODE_LOADER.findall(script)).split()
        argv = [program, *loaders, "--test", *files] if files else ["npm", "test", "--silent"]
        environment = {"NODE_OPTIONS": _NODE_REPORTERS}
        return JUnitTests(argv=argv, workspace=workspace, report=_REPORT, environment=environment)
    for tool, options in _REPORT_OPTIONS.items():
        if re.search(rf"\b{tool}\b[^&|;]*$", script):
            argv = ["npm", "test", "--silent", "--", *options, *files]
            return JUnitTests(argv=argv, workspace=workspace, report=_REPORT)
    raise PreconditionError(
        f"Ferrum can't get a JUnit report from the test script {script[:200]!r}; {_SAY_HOW}"
    )


def _test_script(workspace: Path) -> str:
    file = workspace / "package.json"
    if not file.exists() or not file.resolve().is_relative_to(workspace):
        return ""
    try:
        package = json.loads(read_document(file))
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{file} is not valid JSON: {error}") from error
    match package:
        case {"scripts": {"test": str(script)}} if "no test specified" not in script:
            return script
    return ""
