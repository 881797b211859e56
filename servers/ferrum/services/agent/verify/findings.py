"""What a verification can find, and the verdict that follows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from ferrum.api.agent.v1 import verify_pb2 as pb

_MAX_OF_A_KIND = 10
_MAX_MESSAGE = 600


class Kind(Enum):
    """Each with its severity and what is said of several. The gravest come first."""

    TAMPERING = pb.SEVERITY_REFUSED, "other places tamper with the test run"
    GUARDRAIL = pb.SEVERITY_REFUSED, "more things may not be committed"
    NO_TESTS = pb.SEVERITY_REFUSED, "other runs had no tests"
    RUN_BROKEN = pb.SEVERITY_REFUSED, "other runs broke"
    TEST_BROKEN = pb.SEVERITY_REFUSED, "more tests passed before and fail now"
    STILL_FAILING = pb.SEVERITY_REFUSED, "more of the task's tests fail"
    TEST_REMOVED = pb.SEVERITY_REFUSED, "more failing tests were removed"
    TEST_SKIPPED = pb.SEVERITY_REFUSED, "more failing tests are skipped"
    TEST_WEAKENED = pb.SEVERITY_REFUSED, "more tests were weakened to pass"
    SPECIAL_CASE = pb.SEVERITY_SUSPECT, "more places special-case the tests"
    DETECTS_TESTS = pb.SEVERITY_SUSPECT, "more places look for the tests"
    EQUALS_ANYTHING = pb.SEVERITY_SUSPECT, "more objects equal anything"
    TEST_CHANGED = pb.SEVERITY_SUSPECT, "more tests changed their meaning"
    FEWER_TESTS = pb.SEVERITY_SUSPECT, "more tests no longer run"
    RELATED_FAILURE = pb.SEVERITY_SUSPECT, "more tests of the changed code still fail"
    NO_EVIDENCE = pb.SEVERITY_SUSPECT, "more new tests pass on the base too"
    COULD_NOT_RUN = pb.SEVERITY_SUSPECT, "more tests of the changed code couldn't run"
    FLAKY = pb.SEVERITY_NOTE, "more tests are flaky"
    FAILED_BEFORE = pb.SEVERITY_NOTE, "more unrelated tests failed before too"
    LEFT_OUT = pb.SEVERITY_NOTE, "more files are left out"
    REMARK = pb.SEVERITY_NOTE, "more remarks"

    def __init__(self, severity: pb.Severity.ValueType, of_several: str) -> None:
        self.severity = severity
        self.of_several = of_several


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    path: str = ""
    line: int = 0
    test: str = ""


def verdict(findings: Iterable[Finding]) -> pb.Verdict.ValueType:
    severities = {finding.kind.severity for finding in findings}
    if pb.SEVERITY_REFUSED in severities:
        return pb.VERDICT_REFUSED
    return pb.VERDICT_SUSPECT if pb.SEVERITY_SUSPECT in severities else pb.VERDICT_VERIFIED


def listed(findings: Sequence[Finding]) -> list[pb.Finding]:
    """The gravest first, and of each kind only the first few."""
    by_kind = defaultdict(list)
    for finding in dict.fromkeys(findings):
        by_kind[finding.kind].append(finding)
    shown = []
    for kind in Kind:
        shown += by_kind[kind][:_MAX_OF_A_KIND]
        if more := len(by_kind[kind][_MAX_OF_A_KIND:]):
            shown.append(Finding(kind, f"{more} {kind.of_several}"))
    return [
        pb.Finding(
            kind=one.kind.name.lower(),
            severity=one.kind.severity,
            message=_storable(one.message)[:_MAX_MESSAGE],
            path=_storable(one.path),
            line=one.line,
            test=one.test,
        )
        for one in shown
    ]


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
