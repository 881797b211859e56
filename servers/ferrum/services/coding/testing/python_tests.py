"""pytest and unittest, run through the reporter that is laid into the job."""

import json
import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.services.coding.testing import reporter
from ferrum.services.coding.testing.report import Report, printable
from ferrum.services.coding.testing.targets import as_argument, file_of

_FOLDER = ".ferrum-tests"
_EVENTS, _STACKS = f"{_FOLDER}/events.jsonl", f"{_FOLDER}/hung.txt"
_BEST_FIRST = (
    pb.TEST_OUTCOME_SKIPPED,
    pb.TEST_OUTCOME_PASSED,
    pb.TEST_OUTCOME_FAILED,
    pb.TEST_OUTCOME_ERROR,
)


@dataclass(frozen=True, kw_only=True)
class PythonTests:
    targets: list[str]
    per_test_timeout_seconds: float
    python: str = "python"
    framework: str = ""
    """Left empty, it is chosen inside the sandbox, where the project's interpreter can be asked."""
    arguments: tuple[str, ...] = ()

    def command(self, framework: str) -> list[str]:
        return [self.python, "-m", framework, *self.arguments, *map(as_argument, self.targets)]

    def job(self) -> dict[str, Any]:
        request = {f"{_FOLDER}/request.json": json.dumps(vars(self)).encode()}
        return {
            "argv": [self.python, _FOLDER],
            # Empty logs take the place of any that the tree has.
            "inputs": _reporter_files() | request | {_EVENTS: b"", _STACKS: b""},
            "artifacts": [_EVENTS, _STACKS],
        }

    def read(self, job: runner_pb2.RunCommandResponse) -> Report:
        files = {artifact.path: artifact for artifact in job.artifacts}
        events = files.get(_EVENTS, runner_pb2.Artifact())
        run = _Run(self.framework or "pytest")
        if events.too_large:
            too_many = "the results pass max_artifacts, by default 12 MiB; run fewer tests at once"
            return Report(run.framework, broken=too_many)
        try:
            for line in events.content.split(b"\n")[:-1]:
                run.take(json.loads(line))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return Report(run.framework, broken="the tests damaged the file of their results")
        stacks = files.get(_STACKS, runner_pb2.Artifact()).content.decode(errors="replace")
        return run.report(job, _own_frames(stacks, job.working_folder) if stacks else None)


class _Run:
    """The state of a run, as its events tell it."""

    def __init__(self, framework: str) -> None:
        self.framework = framework
        self._results: dict[str, pb.TestResult] = {}
        self._unfinished: dict[str, None] = {}
        self._collected = 0
        self._ended = False
        self._patches: set[str] = set()

    def take(self, event: dict[str, Any]) -> None:
        id = printable(event.get("id", ""))
        match event["event"]:
            case "start":
                self.framework = "unittest" if event["framework"] == "unittest" else "pytest"
            case "collected":
                self._collected = max(self._collected, int(event["count"]))
            case "begin":
                self._unfinished[id] = None
            case "finish":
                self._unfinished.pop(id, None)
            case "result":
                self._unfinished.pop(id, None)
                self._keep_worst(_result(id, event))
            case "patches":
                self._patches.update(map(printable, event["names"]))
            case "end":
                self._ended = True

    def report(self, job: runner_pb2.RunCommandResponse, hung_at: str | None) -> Report:
        report = Report(self.framework, hung=hung_at is not None)
        timed_out = report.hung or job.status == runner_pb2.JOB_STATUS_TIMED_OUT
        if not self._ended:
            report.broken = "the test process ended before the run was complete"
            for id in self._unfinished:
                self._keep_worst(
                    pb.TestResult(
                        id=id,
                        path=file_of(id),
                        outcome=pb.TEST_OUTCOME_FAILED if timed_out else pb.TEST_OUTCOME_ERROR,
                        message="timed out" if timed_out else "the test process ended here",
                        detail=hung_at or "",
                        timed_out=timed_out,
                    )
                )
        elif (ran := sum("::" in id for id in self._results)) < self._collected:
            report.incomplete = f"only {ran} of the {self._collected} tests collected were run"
        report.results, report.patches = list(self._results.values()), sorted(self._patches)
        return report

    def _keep_worst(self, result: pb.TestResult) -> None:
        known = self._results.setdefault(result.id, result)
        if _BEST_FIRST.index(result.outcome) > _BEST_FIRST.index(known.outcome):
            self._results[result.id] = known if known.timed_out else result


def _result(id: str, event: dict[str, Any]) -> pb.TestResult:
    return pb.TestResult(
        id=id,
        path=file_of(id),
        outcome=_BEST_FIRST[("skipped", "passed", "failed", "error").index(event["outcome"])],
        message=printable(event.get("message", "")),
        detail=printable(event.get("detail", "")),
        seconds=event.get("seconds", 0),
        timed_out=event.get("timed_out", False),
    )


def _own_frames(stacks: str, folder: str) -> str:
    """The project's part of what faulthandler wrote, innermost call last."""
    frames = re.findall(rf'File "{re.escape(folder)}/([^.].*)", line (\d+) in (.*)', stacks)
    return "\n".join(f"{file}:{line}: in {name}" for file, line, name in reversed(frames[:10]))


@cache
def _reporter_files() -> dict[str, bytes]:
    sources = [file for file in resources.files(reporter).iterdir() if file.name.endswith(".py")]
    return {
        **{f"{_FOLDER}/ferrum_reporter/{file.name}": file.read_bytes() for file in sources},
        f"{_FOLDER}/__main__.py": b"from ferrum_reporter.driver import main\nmain()\n",
        f"{_FOLDER}/.gitignore": b"*\n",
    }
