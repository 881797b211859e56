"""Any command that writes JUnit XML."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.engines import junit
from ferrum.engines.junit import ReportError
from ferrum.services.coding.testing.report import FAILING, Report

SAY_HOW = "set `command` and `report`, or test_command and test_report in ferrum.toml"

_MAX_NAME = 1000
_MAX_MESSAGE = 500
_MAX_DETAIL = 3000
_OUTCOMES = {
    "error": pb.TEST_OUTCOME_ERROR,
    "failure": pb.TEST_OUTCOME_FAILED,
    "skipped": pb.TEST_OUTCOME_SKIPPED,
    "passed": pb.TEST_OUTCOME_PASSED,
}
_NODE_TEST_FILE = re.compile(r"(^|/)(test-[^/]*|[^/]*[-_.](test|spec)|test)\.[cm]?[jt]s$")


@dataclass(frozen=True, kw_only=True)
class JUnitTests:
    argv: list[str]
    workspace: Path
    report: str = ""
    """Left empty, every JUnit file that the command writes is read."""
    environment: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, bytes] = field(default_factory=dict)

    def command(self, framework: str) -> list[str]:
        return self.argv

    def job(self) -> dict[str, Any]:
        return {
            "argv": self.argv,
            "inputs": dict(self.inputs),
            "artifacts": [self.report or "**/*.xml"],
            "environment": {"PYTHONPATH": "src:.", **self.environment},
        }

    def read(self, job: runner_pb2.RunCommandResponse) -> Report:
        report = Report("junit")
        files = [
            file
            for file in job.artifacts
            if self.report or file.too_large or b"<testsuite" in file.content.replace(b"\0", b"")
        ]
        if not files:
            report.broken = (
                f"the command wrote no JUnit report that matches {self.report or '**/*.xml'}; "
                "set `report` to a path in the workspace at which it writes one"
            )
        for file in files:
            try:
                if file.too_large:
                    raise ReportError("passes the policy's max_artifacts, by default 12 MiB")
                _add(report, junit.parse(file.content), _Places(self.workspace, job.working_folder))
            except ReportError as error:
                report.broken = f"the report {file.path} {error}"
        return report


@dataclass(frozen=True)
class _Places:
    workspace: Path
    seen_at: str

    def relative(self, text: str) -> str:
        return re.sub(rf"(?<![\w.-])(file://)?{re.escape(self.seen_at)}/", "", text)

    def is_file(self, path: str) -> bool:
        inside = not os.path.isabs(path) and ".." not in path.split("/")
        return inside and os.path.isfile(self.workspace / path)

    def locate(self, file: str, classname: str) -> tuple[str, list[str]]:
        """A test's file, if the report tells, and the names between that and the test's own."""
        parts = classname.split(".") if classname else []
        for end in range(min(len(parts), 20), 0, -1):
            if self.is_file(module := "/".join(parts[:end]) + ".py"):
                return module, parts[end:]
        if self.is_file(self.relative(classname)):
            return self.relative(classname), []
        path = self.relative(file)
        return path if self.is_file(path) else "", [classname] if classname else []


def _add(report: Report, root: ElementTree.Element, places: _Places) -> None:
    results = [_result(case, file, places) for case, file in junit.cases(root)]
    report.results += results
    suites = [element for element in root.iter() if element.tag in junit.SUITES]
    if not any(result.outcome in FAILING for result in results) and any(map(_has_failed, suites)):
        report.incomplete = "the report counts a failure that none of its tests shows"


def _has_failed(suite: ElementTree.Element) -> bool:
    counted = any(suite.get(count, "").strip("0 ") for count in ("failures", "errors"))
    return counted or any(child.tag in ("failure", "error") for child in suite)


def _result(case: ElementTree.Element, file: str, places: _Places) -> pb.TestResult:
    name = places.relative(case.get("name", ""))[:_MAX_NAME]
    path, scopes = places.locate(file, case.get("classname", "")[:_MAX_NAME])
    outcome = junit.outcome(case)
    result = pb.TestResult(
        id="::".join(filter(None, [path, *scopes, name])),
        path=path,
        outcome=_OUTCOMES[outcome],
        seconds=_seconds(case.get("time", "")),
    )
    if (note := case.find(outcome)) is not None:
        detail = places.relative(note.text or "").strip()
        message = places.relative(note.get("message", "")) or detail.partition("\n")[0]
        result.detail = detail[:_MAX_DETAIL]
        result.message = " ".join(message[:_MAX_MESSAGE].split())
    if name.endswith(("js", "ts")) and places.is_file(name):
        # Node reports a file in which no test ran as one test, named for the file, that passed.
        result.id = result.path = name
        if result.outcome == pb.TEST_OUTCOME_PASSED:
            expected = _NODE_TEST_FILE.search(name)
            result.outcome = pb.TEST_OUTCOME_ERROR if expected else pb.TEST_OUTCOME_SKIPPED
            result.message = "no test ran in this file"
    return result


def _seconds(text: str) -> float:
    return float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text) else 0
