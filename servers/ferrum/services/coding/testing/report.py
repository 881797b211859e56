"""What a test command said of itself, in the same form for every framework."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Protocol

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.services.coding.testing.targets import file_of

FAILING = (pb.TEST_OUTCOME_FAILED, pb.TEST_OUTCOME_ERROR)
NO_SUCH_TEST = "there is no such test"


@dataclass
class Report:
    framework: str
    results: list[pb.TestResult] = field(default_factory=list)
    broken: str = ""
    """Why the results can't be relied on, whatever they are."""
    incomplete: str = ""
    """What is missing from the results. A failure among them would explain that."""
    hung: bool = False
    """A test wouldn't stop at its time limit, and took the run with it."""
    patches: list[str] = field(default_factory=list)
    advice: str = ""
    """What the user can do about a failure that isn't the code's."""
    silent: bool = False
    """No test runner was heard from."""
    any_exit_code: bool = False
    """The command's exit code is accounted for, as by a failing test that wasn't asked for."""


class Tests(Protocol):
    """One way to run tests and read their results."""

    def command(self, framework: str) -> list[str]:
        """The command as a person would type it."""
        ...

    def job(self) -> dict[str, Any]:
        """Fields of the runner's request."""
        ...

    def read(self, job: runner_pb2.RunCommandResponse) -> Report: ...


def narrowed(report: Report, targets: Sequence[str]) -> Report:
    """Only what `targets` select, as a runner may have run more. A missing id is an error."""
    if not targets or "." in targets:
        return report
    wanted = {*targets}
    # The error of a whole file stands for any test in it.
    files = {*map(file_of, targets)}
    results = [one for one in report.results if one.id in files or wanted & _selectors(one.id)]
    found = {name for one in results for name in _selectors(one.id)}
    unloaded = {one.id for one in results}
    for id in () if report.broken else targets:
        if "::" in id and id not in found and file_of(id) not in unloaded:
            message, outcome = NO_SUCH_TEST, pb.TEST_OUTCOME_ERROR
            results.append(pb.TestResult(id=id, path=file_of(id), outcome=outcome, message=message))
    dropped = any(one.outcome in FAILING for one in report.results)
    return replace(report, results=results, any_exit_code=dropped)


def _selectors(id: str) -> set[str]:
    """Its folders, its file, its suites and itself."""
    path, *names = id.split("::")
    folders = accumulate(path.split("/"), "{}/{}".format)
    return {*folders, *accumulate([path, *names], "{}::{}".format)}


def printable(text: str) -> str:
    """Text that a message can hold, which a lone surrogate can't be part of."""
    return text.encode(errors="replace").decode()
