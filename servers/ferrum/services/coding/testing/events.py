"""Ferrum's reporters: their files, which are laid into a job, and the log that they write."""

import json
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.services.coding.testing import reporter
from ferrum.services.coding.testing.report import Report, printable
from ferrum.services.coding.testing.targets import file_of

LOG = "events.jsonl"

_FRAMEWORKS = ("pytest", "unittest", "node", "jest", "vitest", "mocha", "go")
_OUTCOMES = {
    "skipped": pb.TEST_OUTCOME_SKIPPED,
    "passed": pb.TEST_OUTCOME_PASSED,
    "failed": pb.TEST_OUTCOME_FAILED,
    "error": pb.TEST_OUTCOME_ERROR,
}
_BEST_FIRST = tuple(_OUTCOMES.values())


def reporter_inputs(folder: str, entry: str, request: Mapping[str, object]) -> dict[str, bytes]:
    """The files by which `python FOLDER` calls `entry`, such as `driver.main`."""
    module, function = entry.split(".")
    main = f"from ferrum_reporter.{module} import {function}\n{function}()\n"
    return {
        **{f"{folder}/ferrum_reporter/{name}": text for name, text in _reporter_files().items()},
        f"{folder}/__main__.py": main.encode(),
        f"{folder}/.gitignore": b"*\n",
        f"{folder}/request.json": json.dumps(request).encode(),
        # An empty log takes the place of any that the tree has.
        f"{folder}/{LOG}": b"",
    }


def artifact(job: runner_pb2.RunCommandResponse, path: str) -> runner_pb2.Artifact:
    return next((one for one in job.artifacts if one.path == path), runner_pb2.Artifact())


def read_log(
    job: runner_pb2.RunCommandResponse, folder: str, framework: str, hung_at: str | None = None
) -> Report:
    log, run = artifact(job, f"{folder}/{LOG}"), _Run(framework)
    if log.too_large:
        too_many = "the results pass max_artifacts, by default 12 MiB; run fewer tests at once"
        return Report(framework, broken=too_many)
    try:
        for line in log.content.split(b"\n")[:-1]:
            run.take(json.loads(line))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return Report(run.framework, broken="the tests damaged the file of their results")
    return run.report(job, hung_at)


class _Run:
    """The state of a run, as its events tell it."""

    def __init__(self, framework: str) -> None:
        self.framework = framework
        self._results: dict[str, pb.TestResult] = {}
        self._unfinished: dict[str, None] = {}
        self._collected = 0
        self._started = self._ended = 0
        self._advice = ""
        self._patches: set[str] = set()

    def take(self, event: dict[str, Any]) -> None:
        id = printable(event.get("id", ""))
        match event["event"]:
            case "start":
                self._started += 1
                if event["framework"] in _FRAMEWORKS:
                    self.framework = event["framework"]
            case "advice":
                self._advice = printable(event["text"])[:500]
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
                self._ended += 1

    def report(self, job: runner_pb2.RunCommandResponse, hung_at: str | None) -> Report:
        report = Report(self.framework, hung=hung_at is not None, advice=self._advice)
        timed_out = report.hung or job.status == runner_pb2.JOB_STATUS_TIMED_OUT
        if self._ended < max(self._started, 1):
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
        outcome=_OUTCOMES[event["outcome"]],
        message=printable(event.get("message", "")),
        detail=printable(event.get("detail", "")),
        seconds=event.get("seconds", 0),
        timed_out=event.get("timed_out", False),
    )


@cache
def _reporter_files() -> dict[str, bytes]:
    files = resources.files(reporter).iterdir()
    return {file.name: file.read_bytes() for file in files if file.name.endswith(".py")}
